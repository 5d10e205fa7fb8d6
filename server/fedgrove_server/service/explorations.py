"""Questions to a run's synopsis, each kept with its answer among the run's results."""

from itertools import count
from pathlib import Path

from fedgrove_server.state.runs import StoredRun
from fedgrove_shared.files import storage
from fedgrove_shared.schema import Schema

EXPLORED_FOLDER = "explored"
_QUESTION_FILE = "question.json"


class Question(Schema):
    formula: str | None = None
    effect: str | None = None
    by: str | None = None


def synopsis_of(run: StoredRun) -> Path | None:
    folder = run.results / "synopsis"
    return folder if folder.is_dir() else None


def ask(run: StoredRun, question: Question) -> Path:
    """Return the new folder that holds the answer."""
    # Imported here, since they take longer to load than a page takes to show.
    from fedgrove_server.explore.exploration import explore
    from fedgrove_server.explore.page import write_answer
    from fedgrove_shared.synopsis.stored import load_synopsis

    synopsis = load_synopsis(run.results / "synopsis")
    answer = explore(synopsis, question.formula, question.effect, question.by)
    numbered = (run.results / EXPLORED_FOLDER / str(number) for number in count(1))
    folder = next(folder for folder in numbered if not folder.exists())
    write_answer(folder, answer)
    storage.save(folder / _QUESTION_FILE, question)
    return folder


def asked(run: StoredRun) -> dict[str, Question]:
    """Return the questions by the names of their folders, newest first."""
    paths = run.results.glob(f"{EXPLORED_FOLDER}/*/{_QUESTION_FILE}")
    newest_first = sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
    return {path.parent.name: storage.load(path, Question) for path in newest_first}
