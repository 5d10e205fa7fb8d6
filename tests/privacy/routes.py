"""The known ways from opened sums to one person's row.

A route turns a run's rounds into `Reading`s, each about `gain` times the person's encoded row. It
yields one list of them for each way of trying, and `estimates` pools each list by least squares.
"""

import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgrove_shared.calibration import Calibrate
from fedgrove_shared.description import Census
from fedgrove_shared.encoder import Encoder, membership
from fedgrove_shared.messages import releases
from fedgrove_shared.subgroups.indicators import shares_on
from fedgrove_simulation.simulate import convene, simulate
from privacy.decoding import Estimate
from privacy.planting import plant
from privacy.recording import Recorder, plan_of

LONG_STEP = 1000.0


class Reading(NamedTuple):
    values: np.ndarray
    gain: float | np.ndarray
    variance: float


class Run:
    """A method's rounds, as its coordinator saw them."""

    def __init__(self, planted, seed):
        def stop(number, request):
            if isinstance(request, Calibrate):
                raise InterruptedError

        recorder, self.study = Recorder(), planted.study
        self.sites, self.seed = planted.sites, seed
        self.plan = plan_of(self.study, planted.sites, seed)
        with tempfile.TemporaryDirectory() as folder, suppress(InterruptedError):
            options = {"seed": seed, "on_round": stop, "make_grid": recorder.grid}
            simulate(self.study, planted.sites, Path(folder), **options)
        self.rounds = recorder.rounds(self.plan)
        negatives, positives = self.of_kind(Census.kind)[0].sums.classes.clip(1).T
        self.prevalence = positives / (negatives + positives)

    def answers_to(self, requests):
        """In a new run, from a coordinator that has been altered to choose its requests."""
        with tempfile.TemporaryDirectory() as folder:
            federation, _ = convene(self.study, self.sites, Path(folder), seed=self.seed)
            return [federation.ask(request) for request in requests]

    def of_kind(self, kind):
        return [one for one in self.rounds if one.request.kind == kind]

    def task(self, name):
        return [task.name for task in self.study.tasks].index(name)

    def column(self, encoder, name):
        """The variable's first column, and the value that it has at its lowest."""
        position = list(encoder.variables).index(self.study.feature_names.index(name))
        return position, encoder.columns[position].heights[0]


def noise_of(sums, field):
    return releases(type(sums))[field].variance


def square(triangle, indices):
    matrix = np.zeros((indices[0].max() + 1,) * 2)
    matrix[indices] = matrix[indices[::-1]] = triangle
    return matrix


class Joint:
    def __init__(self, run):
        self.run, self.steps = run, run.of_kind("joint-step")
        self.encoder = self.steps[-1].request.nodes.encoder

    def gradients(self, step, target, by_task):
        """Every gradient of a round that the target is in, with the part of it that each holds."""
        nodes, sums, fold = step.request.nodes, step.sums, target.fold
        parts = [("root", (), 1.0)]
        if nodes.environments.size:
            parts.append(("environments", (self.run.plan.environment_of(target.site),), 1.0))
        inside = membership(nodes.encoder.subgroups, target.values[None])[0]
        parts += [("population", (g,), gain) for g, gain in enumerate(inside - nodes.shares)]
        for field, node, gain in parts:
            yield (field, node), self._reading(sums, field, node, by_task, -gain)
            if len(nodes.root) > 1:
                place = (fold, *node) if field == "population" else (*node, fold)
                name = f"{field}_folds"
                yield (name, node), self._reading(sums, name, place, by_task, gain)

    def _reading(self, sums, field, place, by_task, gain):
        values = sum(sign * getattr(sums, field)[place][task] for task, sign in by_task.items())
        return Reading(values[: len(self.encoder.columns)], gain, noise_of(sums, field))

    def over_rounds(self, target, by_task, steps, fields=""):
        by_source = defaultdict(list)
        for step in steps:
            for source, reading in self.gradients(step, target, by_task):
                if fields in source[0]:
                    by_source[source].append(reading)
        return [
            same[0]._replace(values=np.mean([reading.values for reading in same], axis=0))
            for same in by_source.values()
        ]

    def counted(self, target, by_task):
        """The survey of subgroups counts positives by level, which repeats some of the columns."""
        names = [column.name for column in self.encoder.columns]
        for request, sums in self.run.of_kind("subgroups"):
            cell, indicators = request.cells.of(target.values[None])[0], request.indicators
            counts = sum(sign * sums.indicators[task, cell] for task, sign in by_task.items())
            values, gains = np.zeros((2, len(names)))
            for column, value in zip(
                indicators.columns, counts - shares_on(indicators), strict=True
            ):
                if column.name in names:
                    values[names.index(column.name)], gains[names.index(column.name)] = value, 1
            yield Reading(values, gains, noise_of(sums, "indicators"))

    def everywhere(self, target, by_task):
        yield "first round", self.over_rounds(target, by_task, self.steps[:1])
        yield "root", self.over_rounds(target, by_task, self.steps, "root")
        gradients = self.over_rounds(target, by_task, self.steps)
        yield "every sum", [*gradients, *self.counted(target, by_task)]

    def positive(self, target):
        return self.everywhere(target, {self.run.task("rare"): 1})

    def tasks(self, target):
        return self.everywhere(
            target, {self.run.task("grade>=2"): 1, self.run.task("grade>=3"): -1}
        )

    def fold(self, target):
        by_task = {self.run.task("followed"): 1}
        steps = [step for step in self.steps if len(step.request.nodes.root) > 1]
        yield "first round", self.over_rounds(target, by_task, steps[:1], "root_folds")
        yield "first round's sums", self.over_rounds(target, by_task, steps[:1], "folds")
        yield "every sum", self.over_rounds(target, by_task, steps, "folds")

    def environment(self, target):
        by_task = {self.run.task("regional"): 1}
        steps = [step for step in self.steps if step.request.nodes.environments.size]
        yield "first round", self.over_rounds(target, by_task, steps[:1], "environments")
        yield "every round", self.over_rounds(target, by_task, steps, "environments")

    @cached_property
    def _hessian_column(self):
        """The loss is quadratic, so a long step along one column gives that column of every
        Hessian, with all other noise divided by the length of the step."""
        last, tasks = self.steps[-1].request, len(self.run.study.tasks)

        def at(weight):
            blocks = {
                name: np.zeros((*block.shape[:-2], tasks, block.shape[-1]))
                for name, block in last.nodes
                if name in ("root", "environments", "population")
            }
            blocks["root"][..., self.run.column(self.encoder, "lupus")[0]] = weight
            plain = {
                "task_factors": np.eye(tasks),
                "scales": np.ones(self.encoder.width),
                "shares": np.zeros(len(self.encoder.subgroups)),
                "leaf_penalty": None,
            }
            return last.model_copy(update={"nodes": last.nodes.model_copy(update=blocks | plain)})

        start, end = self.run.answers_to([at(0), at(LONG_STEP)])
        width = len(self.encoder.columns)
        return {
            name: (getattr(end, name) - values)[..., :width] / LONG_STEP
            for name, values in start
            if name.startswith(("root", "population"))
        }

    def _hessian_readings(self, target, sources, tasks):
        """A row weighs as much as the other class's share. Noise common to tasks can be removed."""
        weights = np.abs(target.labels - self.run.prevalence)
        weights[list(self.steps[-1].request.tasks_left_out)] = 0
        plain, contrasts = [], []
        for field, place, sign in sources:
            rows, gains = self._hessian_column[field][place], sign * np.nan_to_num(weights)
            variance = releases(type(self.steps[0].sums))[field].curvature ** 2
            plain += [Reading(rows[task], gains[task], variance) for task in tasks]
            rows, gains = rows - rows.mean(axis=0), gains - gains.mean()
            contrasts += [Reading(rows[task], gains[task], variance) for task in tasks]
        return [("as sent", plain), ("less the common noise", contrasts)]

    def hessian(self, target):
        """The one smoker with lupus, from the Hessian of the smokers' node."""
        groups = [(group.attribute, group.low) for group in self.encoder.subgroups]
        smokers = groups.index(("smoker", 1))
        sources = [("population", smokers, 1), ("population_folds", (target.fold, smokers), -1)]
        return self._hessian_readings(target, sources, range(len(target.labels)))

    def root_hessian(self, target):
        """The one person with both lupus and a rare outcome, from the root's Hessian."""
        sources = [("root", (), 1), ("root_folds", target.fold, -1)]
        return self._hessian_readings(target, sources, [self.run.task("flare")])

    def _covariance(self):
        sums = [step.sums for step in self.steps if step.request.survey][-1]
        matrix = square(sums.covariance, np.tril_indices(len(sums.variances)))
        return matrix[:, : len(self.encoder.columns)], noise_of(sums, "covariance")

    def cell(self, target):
        (a, low_a), (b, low_b) = (self.run.column(self.encoder, n) for n in ("smoker", "asthma"))
        rows, variance = self._covariance()
        for position, pair in enumerate(self.encoder.products, len(self.encoder.columns)):
            if set(pair) == {a, b}:
                product = rows[position] / self.encoder.product_gains([pair])
                both = product - low_b * rows[a] - low_a * rows[b]
                counted = self.counted(target, {self.run.task("wheeze"): 1})
                yield "covariance and counts", [Reading(both, 1, variance), *counted]

    def extreme(self, target):
        rows, variance = self._covariance()
        yield (
            "covariance",
            [Reading(rows[self.run.column(self.encoder, "troponin")[0]], 1, variance)],
        )


class LowRank:
    def __init__(self, run):
        ((request, self.sums),), self.run = run.of_kind("class-moments"), run
        self.encoder = request.encoder

    def _readings(self, parts, task, label, column=None):
        """The sums of the rows of one class, each weighted by a variable if one is named."""
        for part in parts:
            triangle = self.sums.products[part, task, label]
            rows = square(triangle, np.tril_indices(self.encoder.width + 1))[:, 1:]
            if column:
                position, low = self.run.column(self.encoder, column)
                yield Reading(rows[1 + position] - low * rows[0], 1, 1)
            else:
                yield Reading(rows[0], 1, 1)

    def positive(self, target):
        yield "sums", list(self._readings((0, 1 + target.fold), self.run.task("rare"), 1))

    def tasks(self, target):
        low, high, parts = (
            self.run.task("grade>=2"),
            self.run.task("grade>=3"),
            (0, 1 + target.fold),
        )
        readings = []
        for label, gain in ((1, 1), (0, -1)):
            pairs = zip(*(self._readings(parts, task, label) for task in (low, high)), strict=True)
            readings += [Reading(first.values - second.values, gain, 1) for first, second in pairs]
        yield "sums", readings

    def fold(self, target):
        yield "sums", list(self._readings([1 + target.fold], self.run.task("followed"), 1))

    def cell(self, target):
        yield (
            "sums",
            list(self._readings((0, 1 + target.fold), self.run.task("wheeze"), 1, "smoker")),
        )

    def extreme(self, target):
        known = [(task, int(y)) for task, y in enumerate(target.labels) if not np.isnan(y)]
        parts = (0, 1 + target.fold)
        yield "every task", [r for one in known for r in self._readings(parts, *one, "troponin")]


class Logistic:
    """In the first round every risk is the prevalence."""

    def __init__(self, run):
        self.run, self.steps = run, run.of_kind("newton")
        self.encoder, self.first = self.steps[0].request.at.encoder, self.steps[0]

    def _gradients(self, steps):
        return np.mean([s.sums.gradient[..., 1:] / s.request.gain for s in steps], axis=0)

    def _tries(self, read):
        for name, steps in (("first round", self.steps[:1]), ("every round", self.steps)):
            yield name, [Reading(read(self._gradients(steps)), 1, 1)]

    def _models(self, target):
        return np.arange(6) != 1 + target.fold

    def positive(self, target):
        task, inside = self.run.task("rare"), self._models(target)
        yield from self._tries(lambda gradient: gradient[inside, task].mean(axis=0))
        for name, readings in self._tries(
            lambda g: g[inside, task].mean(axis=0) - g[~inside, task][0]
        ):
            yield f"{name}, less the model without them", readings

    def tasks(self, target):
        low, high = self.run.task("grade>=2"), self.run.task("grade>=3")
        inside = self._models(target)
        return self._tries(lambda g: (g[inside, low] - g[inside, high]).mean(axis=0))

    def fold(self, target):
        task = self.run.task("followed")
        yield from self._tries(lambda g: g[0, task] - g[1 + target.fold, task])
        # The five models without a fold add up to four times the whole.
        for name, readings in self._tries(
            lambda g: (g[0, task] + g[1:, task].sum(axis=0)) / 5 - g[1 + target.fold, task]
        ):
            yield f"{name}, from all models", readings

    def extreme(self, target):
        position, low = self.run.column(self.encoder, "troponin")
        readings, upper = [], np.triu_indices(self.encoder.width + 1)
        for task in np.flatnonzero(~np.isnan(target.labels)):
            rows = square(self.first.sums.curvature[task] / self.first.request.gain, upper)[:, 1:]
            share = self.run.prevalence[task]
            readings.append(Reading(rows[1 + position] - low * rows[0], share * (1 - share), 1))
        yield "every task", readings


class Hierarchy:
    """Counts are models × tasks × (everyone, then each group) × classes × indicators."""

    def __init__(self, run):
        ((self.request, sums),), self.run = run.of_kind("predictive-values"), run
        self.encoder = self.request.indicators
        self.counts = np.concatenate([sums.everyone[:, :, None], sums.groups], axis=2)
        self.variances = noise_of(sums, "everyone"), noise_of(sums, "groups")

    def _reading(self, counts, group):
        return Reading(counts[group] - shares_on(self.encoder), 1, self.variances[int(group > 0)])

    def _tries(self, target, counts, groups):
        """From models × groups × indicators, in which the target is alone."""
        inside = np.arange(len(counts)) != 1 + target.fold
        with_them, without = counts[inside].mean(axis=0), counts[~inside][0]
        yield "sums", [self._reading(with_them, group) for group in groups]
        yield "differences", [self._reading(with_them - without, group) for group in groups]

    def _groups(self, target):
        return [0, *1 + np.flatnonzero(membership(self.request.groups, target.values[None]))]

    def positive(self, target):
        return self._tries(
            target, self.counts[:, self.run.task("rare"), :, 1], self._groups(target)
        )

    def tasks(self, target):
        gap = self.counts[:, self.run.task("grade>=2")] - self.counts[:, self.run.task("grade>=3")]
        return self._tries(target, (gap[:, :, 1] - gap[:, :, 0]) / 2, self._groups(target))

    def fold(self, target):
        counts = self.counts[:, self.run.task("followed"), :, 1]
        alone = counts.sum(axis=0) / 5 - counts[1 + target.fold]
        exact = counts[0] - counts[1 + target.fold]
        for name, own in (("differences", exact), ("from all models", alone)):
            yield name, [self._reading(own, group) for group in self._groups(target)]

    def cell(self, target):
        smokers = [(g.attribute, g.low) for g in self.request.groups].index(("smoker", 1))
        return self._tries(target, self.counts[:, self.run.task("wheeze"), :, 1], [1 + smokers])


READERS = {"joint": Joint, "low-rank-auc": LowRank, "logistic": Logistic, "hier-pop": Hierarchy}
ROUTES = {
    "cell": "A cell of one person",
    "positive": "A task with one positive",
    "tasks": "Two tasks that differ by one row",
    "fold": "Two folds that differ by one row",
    "environment": "Averaging over rounds",
    "hessian": "A subgroup's Hessian, rebuilt from gradients",
    "extreme": "A record with an extreme value",
}
NOT_COVERED = {"root_hessian": "The root's Hessian, at points that the coordinator chooses"}


def estimates(encoder: Encoder, tries):
    pooled = {}
    for name, readings in tries:
        weighted = sum(one.gain * one.values / one.variance for one in readings)
        precision = sum(one.gain**2 / one.variance for one in readings)
        pooled[name] = Estimate(encoder, weighted / precision)
    return pooled


def attempt(method, seeds, *, noise):
    """For each route that the method's sums offer, a true row and its estimates for each seed."""
    cases = defaultdict(list)
    for seed in seeds:
        planted = plant(seed, method, noise=noise)
        reader = READERS[method](Run(planted, seed))
        for route, target in planted.targets.items():
            if hasattr(reader, route):
                tries = getattr(reader, route)(target)
                cases[route].append((target.values, estimates(reader.encoder, tries)))
    return dict(cases)
