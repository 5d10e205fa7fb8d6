"""The codes that are all a site tells the coordinator when it does not answer."""

from enum import IntEnum


class Code(IntEnum):
    """This says why a site did not answer. The numbers are stable, so 105 and 106 stay unused."""

    INTERNAL = 100
    """Read the traceback in `site.log`."""
    NOT_APPROVED = 101
    """The plan may also have been withdrawn, or differ from the approved one. Run `site
    approve`."""
    UNDECLARED_REQUEST = 102
    """It may be malformed, or name sites that the plan does not allow. Ask the coordinator why."""
    TOO_MANY_REQUESTS = 103
    """Ask the coordinator why the request was sent."""
    BAD_TABLE = 104
    """Run `site approve` again, with the same table."""
    UNSAFE_VALUE = 107
    """This happens only with exact sums. Read `site.log`."""
    ANSWER_CHANGED = 108
    """Restore the stored reply, or ask to be dropped."""
    VERSION_MISMATCH = 109
    """Install the coordinator's version."""
    DAMAGED_ACCOUNT = 110
    """Follow the remedy in `site.log`."""
    FORFEITED = 111
    """The site sends no more sums in this run. Read `site.log`, and ask to be dropped."""

    @property
    def label(self) -> str:
        return f"FG{self.value}"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Code.INTERNAL: "the site met an unexpected error",
    Code.NOT_APPROVED: "the site's operator has not approved this plan",
    Code.UNDECLARED_REQUEST: "the request is not one that the approved method declares",
    Code.TOO_MANY_REQUESTS: "the run has finished, or used up its budget or rounds, at the site",
    Code.BAD_TABLE: "the site cannot read its approved rows",
    Code.UNSAFE_VALUE: "the site's answer was not finite or was too large for secure aggregation",
    Code.ANSWER_CHANGED: "the site cannot repeat the answer that it gave to this round before",
    Code.VERSION_MISMATCH: "the site runs another version of fedgrove",
    Code.DAMAGED_ACCOUNT: "the site's record of this run is damaged",
    Code.FORFEITED: "a request failed at the site, which forfeits the run's budget",
}


class RefusalError(Exception):
    """A site declines a request. The code leaves the site; the detail stays in its log."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(detail)
        self.code = code
