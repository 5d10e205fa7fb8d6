"""Simulated sites. Each answers through the same gate, and keeps the same log, as a real one."""

import json
import logging
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedgrove_client.guard.account import RunAccount
from fedgrove_client.guard.noise import seeded
from fedgrove_client.guard.sent_log import SENT_FILE, SentLog
from fedgrove_client.guard.validation import validate_request
from fedgrove_client.responder import open_envelope, respond
from fedgrove_client.site_run import Identity, SiteRun
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.secure_aggregation import derive_key, public_key_text
from fedgrove_shared.protocol.plan import (
    MIN_SITES_IN_SUM,
    Member,
    Plan,
    ValidationTarget,
    WorkflowName,
)
from fedgrove_shared.protocol.transport import Answer
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.site_data import SiteData
from fedgrove_shared.study.definition import Report, Study
from fedgrove_shared.workflows import WORKFLOWS
from fedgrove_simulation.memo import reusing_last

RUN = "simulation"

T = TypeVar("T")
LastStep = Callable[[str, CoordinatorModel, Rows, SiteData, bool], T]
"""A site does this with the finished model. It is an `OnDelivery` that is told the site's name."""


# Every site is sent the same bytes, so they are parsed and checked once for all.
_read = lru_cache(maxsize=1)(open_envelope)
_validate = reusing_last(validate_request)


class SimulatedSites:
    """These are some or all of a plan's sites, which keep their logs in a run folder."""

    def __init__(
        self, plan: Plan, rows: Mapping[str, Rows], folder: Path, seed: int, masked: bool = False
    ) -> None:
        """Masks cancel in every total, so they are left out unless asked for."""
        self._plan = plan
        self._rows = rows
        self._folder = folder
        self._seed = seed
        self._masked = masked
        self._runs: dict[str, SiteRun] = {}
        self.deliveries: list[tuple[str, CoordinatorModel, Rows, SiteData, bool]] = []
        """These are the deliveries whose last step is still to be taken."""

    def __contains__(self, site: str) -> bool:
        return site in self._rows

    @property
    def row_count(self) -> int:
        return sum(len(rows) for rows in self._rows.values())

    def respond(self, site: str, request: bytes) -> Answer:
        return respond(request, lambda _: self._run_at(site), read=_read)

    def finish(self, last_step: LastStep[T]) -> dict[str, T]:
        """It stands apart from `respond`, from which an error would leave only as a code."""
        results = {}
        while self.deliveries:
            site, model, rows, data, took_part = self.deliveries.pop(0)
            results[site] = last_step(site, model, rows, data, took_part)
        return results

    def _note_delivery(
        self, site: str, model: CoordinatorModel, rows: Rows, data: SiteData, took_part: bool
    ) -> None:
        self.deliveries.append((site, model, rows, data, took_part))

    def _run_at(self, site: str) -> SiteRun:
        if site not in self._runs:
            identity = simulated_identity(site, self._seed)
            self._runs[site] = SiteRun(
                identity,
                self._plan,
                RUN,
                self._rows[site],
                SentLog(site_folder(self._folder, site) / SENT_FILE, durable=False),
                RunAccount(None),
                partial(self._note_delivery, site),
                sampler=seeded(int.from_bytes(identity.secret)),
                masked=self._masked,
                validate=_validate,
            )
        return self._runs[site]


def simulated_plan(
    study: Study,
    sites: Collection[str],
    seed: int,
    workflow: WorkflowName = "train",
    frozen: ValidationTarget | None = None,
) -> Plan:
    if len(sites) < MIN_SITES_IN_SUM:
        raise UserError(f"A study needs at least two sites, and the data hold {len(sites)}.")
    if study.privacy.noise and WORKFLOWS[workflow].needs_exact_sums(study):
        logging.getLogger("fedgrove").warning(
            "%s has no privacy guarantee, so it is simulated with exact sums.", study.model.method
        )
        exact = study.privacy.model_copy(update={"noise": False})
        study = study.model_copy(update={"privacy": exact})
    roster = tuple(
        Member(name=site, masking_key=public_key_text(simulated_identity(site, seed).masking_key))
        for site in sorted(sites)
    )
    return Plan(study=study, roster=roster, workflow=workflow, frozen=frozen)


def without_refits(study: Study) -> Study:
    """Return the study for a run whose report no one reads, so that it leaves no site out in turn.

    With exact sums, `by_site` changes nothing in the model.
    """
    return study if study.privacy.noise else study.model_copy(update={"report": Report()})


def simulated_identity(name: str, seed: int) -> Identity:
    secret = derive_key(json.dumps([seed, name]).encode(), b"simulated site")
    key = X25519PrivateKey.from_private_bytes(derive_key(secret, b"masking key"))
    return Identity(name, key, secret)


def site_folder(run: Path, site: str) -> Path:
    return run / "sites" / storage.path_name(site)
