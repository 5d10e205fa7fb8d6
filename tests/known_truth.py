"""Simulated studies whose true risks are known, and the scores of a model on fresh rows of them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

import fedgrove
from fedgrove_client.model.site_model import SiteModel
from fedgrove_client.tables.reader import read_rows, read_sites
from fedgrove_shared.metrics.discrimination import auc
from fedgrove_shared.stages.leaf import fit_alone
from fedgrove_shared.study.definition import Study

FRESH_ROWS = 6000


@dataclass(frozen=True)
class Kind:
    sizes: tuple[int, ...]
    numbers: int = 4
    flags: int = 6
    prevalences: tuple[float, ...] = (0.3,)
    signal: float = 1.3
    """The standard deviation of the true log-odds."""
    active: float = 0.6
    """The share of the features that matter."""
    copies: int = 1
    site_spread: float = 0.0
    """Of the sites' intercepts, their case mix and, halved, their effects."""
    node_spread: float = 0.0
    """Of the effects in each environment and each subgroup."""
    flag_shares: tuple[float, float] = (0.05, 0.5)
    """The range of the flags' prevalences, roughly."""
    selective: bool = False
    """If so, only people whose first two numbers are high have their outcomes recorded."""
    bends: Callable | None = field(default=None, compare=False)


def _thresholds_and_interactions(x):
    steps = 1.2 * (x[:, 0] > 0.8) + 0.9 * (x[:, 1] < -1) + 0.3 * x[:, 2] ** 2
    return steps + 1.0 * (x[:, 0] > 0) * (x[:, 3] > 0) + 0.4 * x[:, 1] * x[:, 4]


def _steps_in_pairs(x):
    steps = 1.0 * (x[:, 5] > 1.2) + 0.8 * (np.abs(x[:, 6]) > 1.5)
    return steps + 1.2 * (x[:, 7] > 0.5) * (x[:, 10] > 0) + 0.9 * (x[:, 8] < -0.5) * (x[:, 9] > 0.3)


def _curves_and_products(x):
    curves = 0.6 * np.maximum(x[:, 0] - 0.5, 0) + 0.5 * np.sin(2 * x[:, 1]) + 0.8 * (x[:, 4] > 1)
    return curves + 0.5 * x[:, 2] * x[:, 3] + 0.35 * x[:, 5] * x[:, 20]


KINDS = {
    "small": Kind((150, 120, 80, 50)),
    "tiny": Kind((50,) * 3, prevalences=(0.5,)),
    "rare": Kind((300, 300, 300), prevalences=(0.0135,), signal=1.0),
    "wide": Kind((300,) * 4, 0, 100, tuple(np.linspace(0.03, 0.15, 8)), 1.2, 0.2),
    "repeated": Kind((250, 200, 150, 100), copies=3),
    "pure noise": Kind((150,) * 3, 0, 200, (0.5,), signal=0),
    "unlike sites": Kind((2000, 800, 300, 150, 60, 40), site_spread=0.7),
    "strong": Kind((500,) * 4, prevalences=(0.1, 0.4), signal=2.5),
    "large, rare": Kind((4000,) * 10, 10, 6, (0.02,), 0.6, bends=_thresholds_and_interactions),
    "large, steps": Kind((3000,) * 10, 10, 6, (0.03,), 0.8, bends=_steps_in_pairs),
    "large, products": Kind((5000,) * 10, 20, 10, (0.015,), 0.8, 0.3, bends=_curves_and_products),
    "unlike groups": Kind((1000,) * 20, node_spread=0.5),
    "like groups": Kind((1000,) * 20),
    "rare flags": Kind((1000,) * 3, 2, 10, (0.3, 0.01), flag_shares=(0.01, 0.03)),
    "selected labels": Kind((800,) * 4, selective=True),
}


class World:
    """One study of a kind. Every outcome shares most of its effects with the others."""

    def __init__(self, kind, seed, noise=True):
        self.kind, self._random = kind, np.random.default_rng([seed, len(kind.sizes), kind.flags])
        random, width, tasks = self._random, kind.numbers + kind.flags, len(kind.prevalences)
        self.sites = [f"site-{place:02}" for place in range(len(kind.sizes))]
        self.outcomes = [f"y{task}" for task in range(tasks)]
        self._names = [f"x{column:03}" for column in range(width)]
        self._shares = random.uniform(*kind.flag_shares, kind.flags)
        active = random.permutation(width) < kind.active * width
        effects = active[:, None] * (
            random.normal(size=(width, 1)) + 0.6 * random.normal(size=(width, tasks))
        )
        self._effects = effects / np.linalg.norm(effects, axis=0) * kind.signal
        each = (len(self.sites), width, tasks)
        self._mix = random.normal(0, kind.site_spread / 2, each[:2])
        self._own = random.normal(0, kind.site_spread / 2 / width**0.5, each)
        self._nodes = random.normal(0, kind.node_spread / width**0.5, (4 + 2, width, tasks))
        self._levels = random.normal(0, kind.site_spread, (len(self.sites), tasks))
        linear = np.vstack(
            [
                self._draw(site, size * 20_000 // sum(kind.sizes))[1]
                for site, size in enumerate(kind.sizes)
            ]
        )
        self._levels += [
            brentq(lambda a, own=own, p=p: expit(a + own).mean() - p, -20, 20)
            for own, p in zip(linear.T, kind.prevalences, strict=True)
        ]
        number, flag = {"type": "number", "range": [-8, 12]}, {"type": "binary"}
        fields = {
            "name": "known truth",
            "columns": {"id": "id", "site": "site"}
            | ({"group": "person"} if kind.copies > 1 else {}),
            "features": {
                n: number if i < kind.numbers else flag for i, n in enumerate(self._names)
            },
            "outcomes": dict.fromkeys(self.outcomes, flag),
            "privacy": {"noise": noise},
        }
        if len(self.sites) >= 8:
            fields["environments"] = {f"region-{e}": self.sites[e::4] for e in range(4)}
            fields["population"] = {"first flag": {"column": self._names[kind.numbers]}}
        self.study = Study.model_validate(fields)
        self.table = self._table(kind.sizes, kind.copies)[0]
        if kind.selective:
            self.table.loc[self.table.x000 + self.table.x001 < 0.5, self.outcomes] = np.nan
        self.fresh, self.risks = self._table(
            [FRESH_ROWS * 2 // len(self.sites)] * len(self.sites), 1
        )
        # Fresh rows weigh as their site does in the study.
        self.weights = np.repeat(kind.sizes, len(self.fresh) // len(self.sites)) / np.mean(
            kind.sizes
        )

    def _draw(self, site, rows):
        kind, random = self.kind, self._random
        latent = 0.4 * random.normal(size=(rows, 1)) + self._mix[site]
        latent = latent + 0.92 * random.normal(size=latent.shape)
        flags = expit(1.7 * latent[:, kind.numbers :]) < self._shares
        values = np.hstack([latent[:, : kind.numbers], flags])
        x = np.hstack(
            [
                latent[:, : kind.numbers],
                (flags - self._shares) / np.sqrt(self._shares * (1 - self._shares)),
            ]
        )
        linear = x @ (self._effects + self._own[site] + self._nodes[site % 4]) + self._levels[site]
        linear += np.where(flags[:, :1], x @ self._nodes[4], x @ self._nodes[5])
        return values, linear + (kind.bends(x)[:, None] if kind.bends else 0)

    def _table(self, sizes, copies):
        values, linear = map(
            np.vstack, zip(*(self._draw(*pair) for pair in enumerate(sizes)), strict=True)
        )
        table, risks = pd.DataFrame(values, columns=self._names), expit(linear)
        labels = pd.DataFrame(
            (self._random.random(risks.shape) < risks) * 1.0, columns=self.outcomes
        )
        keys = pd.DataFrame({"site": np.repeat(self.sites, sizes), "person": table.index})
        table = pd.concat([pd.concat([keys, table, labels], axis=1)] * copies, ignore_index=True)
        return table.assign(id=table.index), risks


def true_auc(risks, predicted, weights=1.0):
    """Each fresh row counts as a positive and as a negative, in proportion to its true risk."""
    truth = np.repeat([1.0, 0.0], len(risks))
    return float(auc(truth, np.tile(predicted, 2), np.r_[risks * weights, (1 - risks) * weights]))


def true_slope(risks, predicted, weights):
    """The calibration slope, over endless outcomes drawn at the true risks."""
    linear = logit(predicted.clip(1e-9, 1 - 1e-9))
    x = np.column_stack([np.ones(len(risks)), linear - linear.mean()])

    def loss(line):
        own = x @ line
        return weights @ (np.logaddexp(0, own) - risks * own), (weights * (expit(own) - risks)) @ x

    return minimize(loss, [linear.mean(), 1], jac=True).x[1]


def judge(world, folder, seed=0):
    """Run the study, and score what its users receive."""
    run = fedgrove.simulate(world.study, world.table, folder, seed=seed)
    study, shared, risks, weights = (
        world.study,
        run.coordinator_model.stored,
        world.risks,
        world.weights,
    )
    values, tasks = read_rows(world.fresh, study).values, range(len(world.outcomes))
    own, public, alone = np.zeros((3, *risks.shape))
    encoder = shared.alone_encoder
    aucs, covered, helped = [], [], []
    for site, rows in read_sites(world.table, study).items():
        here = (world.fresh["site"] == site).to_numpy()
        nodes = [site in study.environments[name] for name in shared.environments]
        own[here] = run.models[site].predict(world.fresh[here])
        public[here] = SiteModel.public(
            shared, nodes.index(True) if any(nodes) else None
        ).task_means(values[here])
        alone[here] = fit_alone(
            encoder, rows.for_methods(study, None).labelled, study
        ).scorer.scores(values[here])
        by_task = np.array(
            [[true_auc(risks[here, t], it[here, t]) for t in tasks] for it in (own, alone, risks)]
        )
        aucs.append(by_task.mean(axis=1))
        summary = json.loads((folder / "sites" / site / "summary.json").read_text())
        if found := summary["benefit"]["overall"]:
            # The overall gain is over the pairs of all tasks, so a rare outcome counts for little.
            pairs = world.table.loc[world.table["site"] == site, world.outcomes].var()
            true_gain = np.average(by_task[0] - by_task[1], weights=pairs)
            covered.append(found["gain"]["low"] <= true_gain <= found["gain"]["high"])
            helped.append(found["gain"]["low"] > 0)
    errors = []
    for task, reported in enumerate(
        json.loads((folder / "coordinator/run.json").read_text())["performance"].values()
    ):
        true, said = risks[:, task], public[:, task]
        truths = {
            "auc": true_auc(true, said, weights),
            "brier": np.average((true - said) ** 2 + true * (1 - true), weights=weights),
        }
        covered += [
            one["low"] <= truth <= one["high"]
            for name, truth in truths.items()
            if (one := reported[name])
        ]
        errors += [reported["auc"]["value"] - truths["auc"]] if reported["auc"] else []
    aucs = np.array(aucs)
    gains = aucs[:, 0] - aucs[:, 1]
    return {
        **dict(zip(("AUC", "alone", "true risks"), aucs.mean(axis=0), strict=True)),
        "gain at the largest site": gains[0],
        "gain at the smallest": gains[-1],
        "risk over cases": (weights @ own).sum() / (weights @ risks).sum(),
        "slope": np.mean([true_slope(risks[:, t], own[:, t], weights) for t in tasks]),
        "error in reported AUC": np.mean(errors) if errors else np.nan,
        "told it helped": np.mean(helped) if helped else np.nan,
        "converged": run.summary.converged,
        "covered": sum(covered),
        "intervals": len(covered),
    }
