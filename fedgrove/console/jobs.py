"""What a console does for a form. A job has a thread, so it outlives its page and blocks none."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

from fedgrove.console.forms import Form
from fedgrove_shared.errors import UserError
from fedgrove_shared.service.text import Finding

log = logging.getLogger("fedgrove.console")

_JOBS_KEPT = 200


@dataclass(frozen=True)
class Done:
    """This says which page follows a job, and what that page tells of it."""

    page: str
    message: str = ""
    is_failure: bool = False
    file: str = ""
    """The job made a file, which is at this path of the console."""

    @classmethod
    def checked(cls, page: str, findings: Iterable[Finding]) -> Self:
        findings = [*findings]
        failures = sum(finding.level == "FAIL" for finding in findings)
        title = f"{failures} of the checks failed." if failures else "No check failed."
        marks = {"ok": "", "note": "Note: ", "FAIL": "Failed: "}
        lines = (marks[finding.level] + finding.text for finding in findings)
        return cls(page, "\n".join([title, *lines]), is_failure=failures > 0)


@dataclass
class Job:
    title: str
    path: str
    """This is where the form was sent."""
    typed: Form
    """After a failure these fill the form again. The files are not kept."""
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    began: float = field(default_factory=time.monotonic)
    step: str = ""
    warnings: list[str] = field(default_factory=list)
    outcome: Done | None = None
    outlived_its_form: bool = False
    """The browser was sent to wait for it, and may have been closed since."""
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def seconds(self) -> int:
        return round(time.monotonic() - self.began)


class _Current(threading.local):
    job: Job | None = None


_current = _Current()


def begin_step(words: str) -> None:
    """Say, on the page that waits for this thread's job, what the job is doing now."""
    if _current.job:
        _current.job.step = words


def take_warnings() -> list[str]:
    """Give what this thread's job has been warned of so far, for a caller that will show it."""
    if _current.job is None:
        return []
    warnings = _current.job.warnings
    _current.job.warnings = []
    return warnings


class _Warnings(logging.Handler):
    """A command prints fedgrove's warnings. Here those of one job's thread go to that job."""

    def __init__(self, job: Job) -> None:
        super().__init__(logging.WARNING)
        self._job = job

    def emit(self, record: logging.LogRecord) -> None:
        if _current.job is self._job and not record.exc_info:
            self._job.warnings.append(record.getMessage())
        elif _current.job in (self._job, None):
            assert logging.lastResort
            logging.lastResort.handle(record)


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._last_to_end: Job | None = None

    def find(self, job_id: str | None) -> Job | None:
        return self._jobs.get(job_id or "")

    def unfinished(self) -> list[Job]:
        return [job for job in [*self._jobs.values()] if job.outcome is None]

    def unseen_failure(self) -> Job | None:
        """Give the last job to end, if it failed at a time when no one may have been looking."""
        job = self._last_to_end
        has_failed = job and job.outcome and job.outcome.is_failure
        return job if job and has_failed and job.outlived_its_form else None

    def start(self, job: Job, work: Callable[[], Done], back: str) -> None:
        """Start a job. If it fails, the page `back` says why."""
        self._keep(job)
        threading.Thread(target=self._run, args=(job, work, back), daemon=True).start()

    def refuse(self, job: Job, reason: str, back: str) -> None:
        job.outcome = Done(back, reason, is_failure=True)
        job.ended.set()
        self._keep(job)

    def _keep(self, job: Job) -> None:
        ended = [other.id for other in self._jobs.values() if other.outcome]
        for job_id in ended[:-_JOBS_KEPT]:
            del self._jobs[job_id]
        self._jobs[job.id] = job

    def _run(self, job: Job, work: Callable[[], Done], back: str) -> None:
        _current.job = job
        logger = logging.getLogger("fedgrove")
        logger.addHandler(warnings := _Warnings(job))
        try:
            outcome = work()
        except Exception as error:  # noqa: BLE001
            outcome = Done(back, in_words(error), is_failure=True)
        finally:
            logger.removeHandler(warnings)
        self._last_to_end = job
        job.outcome = outcome
        job.ended.set()


def in_words(error: Exception) -> str:
    """Say what went wrong. A fault of fedgrove's own is also logged, with its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    log.error("The console met an unexpected error.", exc_info=error)
    return (
        f"fedgrove met an unexpected error ({type(error).__name__}). The window in which the "
        "console was started has the detail."
    )
