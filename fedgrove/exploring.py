"""The Python calls that read a synopsis. They need no site and no table, and cost no privacy."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedgrove.arguments import FilePath, as_study
from fedgrove.describing import AnySynopsis, as_synopsis
from fedgrove_server.explore import exploration, wording
from fedgrove_server.explore.inference import Line
from fedgrove_server.explore.page import write_answer
from fedgrove_server.reporting.table1 import TABLE_FILE
from fedgrove_server.synthesis.table import require_csv, synthetic_table
from fedgrove_shared.errors import UserError
from fedgrove_shared.files.spreadsheet import write_csv
from fedgrove_shared.study.definition import Study

_FIGURES = ("coefficient", "standard_error", "value", "low", "high", "p_value", "chi_square")
_FIGURES_OF_CURVES = ("time", "at_risk", "risk")


@dataclass(frozen=True, repr=False)
class Exploration:
    """What `explore` returns. A table that the question does not call for is None."""

    coefficients: pd.DataFrame | None
    """The lines of `coefficients.csv`."""
    tests: pd.DataFrame | None
    """The lines of `tests.csv`: joint tests of categories, splines and interactions."""
    effects: pd.DataFrame | None
    """The lines of `effects.csv`."""
    curves: pd.DataFrame | None
    """The lines of `curves.csv`."""
    table1: pd.DataFrame | None
    """The lines of `table1.csv`."""
    summary: str
    """What the command prints, which is also how this is shown."""

    def __repr__(self) -> str:
        return self.summary


def explore(
    synopsis: AnySynopsis,
    formula: str | None = None,
    out: FilePath | None = None,
    *,
    effect: str | None = None,
    by: str | None = None,
) -> Exploration:
    """An `Exploration`: the formula's regression, or with none, Table 1 and any survival curves.

    The folder of results, with its report, is written only if `out` names it.
    """
    for name, text in {"formula": formula, "effect": effect, "by": by}.items():
        if not isinstance(text, str | None):
            raise UserError(f"`{name}` must be text, not {type(text).__name__}.")
    answer = exploration.explore(as_synopsis(synopsis), formula, effect, by)
    if out is not None:
        write_answer(Path(out), answer)
    frames = {name: _frame(lines) for name, lines in answer.tables.items()}
    return Exploration(
        coefficients=frames.get(exploration.COEFFICIENTS_FILE),
        tests=frames.get(exploration.TESTS_FILE),
        effects=frames.get(exploration.EFFECTS_FILE),
        curves=frames.get(exploration.CURVES_FILE),
        table1=frames.get(TABLE_FILE),
        summary="\n".join(wording.summary(answer)),
    )


def synthesise(
    synopsis: AnySynopsis,
    out: FilePath | None = None,
    *,
    rows: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Made-up people, as a DataFrame whose `attrs` hold `notes` on how to read it.

    Intervals computed from them are too narrow. Those from a synopsis with exact sums carry no
    guarantee of privacy. A CSV file is written only if `out` names it.
    """
    if out is not None:
        require_csv(Path(out), overwrite)
    if not isinstance(rows, int | None):
        raise UserError(f"`rows` must be a whole number, not {type(rows).__name__}.")
    table = synthetic_table(as_synopsis(synopsis), rows, seed)
    for warning in table.warnings:
        warnings.warn(warning, stacklevel=2)
    if out is not None:
        write_csv(Path(out), table.columns)
    frame = pd.DataFrame(table.columns)
    frame.attrs["notes"] = table.notes
    return frame


def forecast(
    synopsis: AnySynopsis,
    study: Study | FilePath | None = None,
    *,
    rehearsals: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """What noise will cost a training run of `study`, or of the synopsis's own, as a DataFrame.

    It has a row for each outcome's score, and for each of a regression's standard errors, with
    medians over the rehearsals. `cost` is the score that was lost, or how many times as large the
    error became. `lost` counts the rehearsals in which noise left a term with no estimate.
    """
    from fedgrove_simulation import forecast as rehearsal

    study = None if study is None else as_study(study)
    return rehearsal.forecast(as_synopsis(synopsis), study, rehearsals, seed).table


def _frame(lines: list[Line]) -> pd.DataFrame:
    """Return the lines, with NaN for an empty figure even in a column that has no other."""
    frame = pd.DataFrame(lines)
    figures = (*_FIGURES, *_FIGURES_OF_CURVES)
    names = [name for name in frame.columns if name in figures or name.endswith("_ratio")]
    return frame.astype(dict.fromkeys(names, float))
