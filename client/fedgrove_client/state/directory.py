"""A site's folder: its keys, its coordinator, and the plans that its operator has approved."""

import os
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from filelock import FileLock

from fedgrove_client.guard.sent_log import SENT_FILE, Sent, read_sent
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_shared.errors import UserError
from fedgrove_shared.files import storage
from fedgrove_shared.privacy.secure_aggregation import derive_key, public_key_text
from fedgrove_shared.protocol.enrolment import Invite, Proposal, SiteKeys, check_site_name
from fedgrove_shared.protocol.messages import PROTOCOL_VERSION
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.transport.fleet import Offers

if TYPE_CHECKING:
    from fedgrove_client.tables.rows import Rows

REQUEST_FILE = "request.json"
LOG_FILE = "site.log"
_INVITE_FILE = "coordinator.json"
_SECRETS_FILE = "keys/secrets.json"
_OFFERS_FILE = "offered.json"
_SCALAR_BITS = 255  # so that the key is below the order of P-256


class Secrets(Schema):
    name: str
    seed: str
    """Every private key of the site comes from these 32 random bytes."""

    def _derived(self, purpose: bytes) -> bytes:
        return derive_key(bytes.fromhex(self.seed), purpose)

    @property
    def node_key(self) -> ec.EllipticCurvePrivateKey:
        scalar = int.from_bytes(self._derived(b"node key")) % 2**_SCALAR_BITS + 1
        return ec.derive_private_key(scalar, ec.SECP256R1())

    @property
    def masking_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self._derived(b"masking key"))

    @property
    def method_secret(self) -> bytes:
        """It seeds a method's shuffles, and never the noise. Its label is that of release 0.1.0."""
        return self._derived(b"noise secret")

    @property
    def public(self) -> SiteKeys:
        node_key = self.node_key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        masking_key = public_key_text(self.masking_key)
        return SiteKeys(name=self.name, masking_key=masking_key, node_key=node_key.decode())


class Approval(Schema):
    proposal: Proposal
    table: Path
    mapping: SiteMapping
    """This is the mapping as it was approved. Editing its file later changes nothing."""
    approved: datetime
    withdrawn: datetime | None = None
    cohort: str | None = None
    """This names the people whose budget the run spends."""
    model_only: bool = False
    """The site sends no sum, and only receives the finished model."""
    row_limit: int | None = added_key(None)
    """The public number of rows from which the time of each reply is set. A run in which the site
    sends exact sums has none."""
    standing: str | None = added_key(None)
    """This names the standing approval that gave it, if the operator did not."""

    @property
    def is_old(self) -> bool:
        """Tell whether it was given under release 0.1.0, which kept no budget."""
        return self.cohort is None

    @property
    def is_outdated(self) -> bool:
        """Tell whether it was given under another release's terms, and so allows nothing."""
        return self.is_old or self.proposal.protocol != PROTOCOL_VERSION

    @property
    def release(self) -> str:
        return self.proposal.version.partition("+")[0]


class SiteDirectory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.secrets_file = folder / _SECRETS_FILE
        self.offers_file = folder / _OFFERS_FILE
        self.ledger_folder = folder / "ledger"
        self.standing_folder = folder / "standing"
        self.lock = FileLock(folder / "ledger.lock")
        """This is held to answer, approve or withdraw, so that none sees another half done."""
        if not self.is_at(folder):
            raise UserError(f"{folder} is not a site's folder. Make one with `fedgrove site join`.")

    @staticmethod
    def is_at(folder: Path) -> bool:
        return (folder / _SECRETS_FILE).exists()

    @classmethod
    def create(cls, folder: Path, name: str, invite: Invite) -> Self:
        try:
            secrets = Secrets(name=check_site_name(name), seed=os.urandom(32).hex())
        except ValueError as error:
            raise UserError(str(error)) from None
        # Besides the keys, the log and the results describe patients.
        with storage.new_folder(folder, private=True) as draft:
            (draft / "keys").mkdir(mode=0o700)
            storage.save(draft / _SECRETS_FILE, secrets, private=True, durable=True)
            storage.save(draft / REQUEST_FILE, secrets.public, durable=True)
            cls(draft).accept(invite)
        return cls(folder)

    @classmethod
    def join(cls, folder: Path, name: str, invite: Invite) -> Self:
        """Create the folder, or use it again if it was made in just this way."""
        if cls.is_at(folder):
            directory = cls(folder)
            if (directory.secrets.name, directory.invite) == (name, invite):
                return directory
        return cls.create(folder, name, invite)

    @cached_property
    def secrets(self) -> Secrets:
        return storage.load(self.secrets_file, Secrets)

    @property
    def invite(self) -> Invite:
        return storage.load(self.folder / _INVITE_FILE, Invite)

    def accept(self, invite: Invite) -> None:
        storage.save(self.folder / _INVITE_FILE, invite, durable=True)

    @property
    def offers(self) -> Offers:
        """Give the coordinator's latest offers. They allow nothing until they are approved."""
        try:
            return storage.load(self.offers_file, Offers)
        except UserError:  # only a copy, so it is fetched again
            return Offers()

    def keep(self, offers: Offers) -> None:
        storage.save(self.offers_file, offers)

    def unapproved(self) -> dict[str, Proposal]:
        """Give the offered plans that await a decision, being neither approved nor declined."""
        return {
            plan.run: plan
            for plan in self.offers.plans
            if not (self.approval_file(plan.run).exists() or self.is_declined(plan.run))
        }

    def declined_file(self, run: str) -> Path:
        return self.folder / "declined" / run

    def is_declined(self, run: str) -> bool:
        """A later approval overrules a refusal."""
        return self.declined_file(run).exists() and not self.approval_file(run).exists()

    def approval_file(self, run: str) -> Path:
        return self.folder / "approved" / f"{run}.json"

    def approval(self, run: str) -> Approval:
        if not (path := self.approval_file(run)).exists():
            raise UserError(f"No run {run!r} is approved at this site.")
        try:
            return storage.load(path, Approval)
        except UserError as error:
            raise UserError(
                f"{error} Restore it from a backup. Or delete it, and approve the plan again if "
                "its run is unfinished: the ledger keeps what the run has spent."
            ) from None

    def approvals(self) -> dict[str, Approval]:
        """Give the approvals by run, oldest first."""
        approvals = (self.approval(path.stem) for path in self.folder.glob("approved/*.json"))
        ordered = sorted(approvals, key=lambda entry: (entry.approved, entry.proposal.proposed))
        return {entry.proposal.run: entry for entry in ordered}

    def record(self, approval: Approval) -> None:
        storage.save(self.approval_file(approval.proposal.run), approval, durable=True)

    def rows_for(self, approval: Approval) -> "Rows":
        # Imported here, since pandas takes longer to load than most site commands take to run.
        from fedgrove_client.tables import spill
        from fedgrove_client.tables.reader import read_for_approval

        with spill.inside(self.folder):
            return read_for_approval(approval.table, approval.proposal.study, approval.mapping)

    def snapshot_file(self, run: str) -> Path:
        return self.folder / "snapshots" / f"{run}.npz"

    def standing_rows_file(self, name: str) -> Path:
        return self.standing_folder / "rows" / f"{name}.npz"

    def approved_rows_file(self, approval: Approval) -> Path:
        """Give the copy of the rows that a run is answered from."""
        if approval.standing:
            return self.standing_rows_file(approval.standing)
        return self.snapshot_file(approval.proposal.run)

    def delivery_file(self, run: str) -> Path:
        return self.folder / "runs" / run / "delivery"

    def unwritten(self, run: str) -> str | None:
        """Say what to do, if the run's model came and its results are not on disk."""
        if not self.delivery_file(run).exists():
            return None
        return (
            f"the model arrived, but this site's results could not be written. {LOG_FILE} has the "
            f"cause. Once that is settled, run `fedgrove site refit {self.folder} {run}`."
        )

    def sent_in(self, run: str) -> list[Sent]:
        path = self.results(run) / SENT_FILE
        return read_sent(path) if path.exists() else []

    def results(self, run: str) -> Path:
        return self.folder / "runs" / run / "sites" / storage.path_name(self.secrets.name)
