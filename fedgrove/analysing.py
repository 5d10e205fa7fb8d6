"""The Python call that runs a study's analyses."""

import tempfile
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from fedgrove.api import Table, as_source
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import Synopsis, load_synopsis
from fedgrove_simulation import simulate as simulation
from fedgrove_simulation.protocol_forecast import shortfalls, widenings

_TEXT_COLUMNS = (
    *("analysis", "task", "term", "other_term", "effect", "subgroup", "group", "site"),
    *("level", "reference", "variable", "note"),
)


@dataclass(frozen=True, repr=False)
class Analyses:
    """What `analyse` returns. Each table is the file of its name, or None if there is none."""

    analyses: pd.DataFrame
    """Who is in each analysis, or why it has no result."""
    coefficients: pd.DataFrame
    """Each term of each analysis."""
    table1: pd.DataFrame
    """Table 1, by arm."""
    findings: dict[str, str]
    """By analysis, its main finding in words, which is also how this is shown."""
    tests: pd.DataFrame | None
    """Joint tests of categories, splines and interactions."""
    covariance: pd.DataFrame | None
    """The covariance of each pair of terms."""
    effects: pd.DataFrame | None
    """Standardised contrasts between arms."""
    subgroups: pd.DataFrame | None
    """The same within subgroups."""
    arms: pd.DataFrame | None
    """Each arm's standardised risk, rate or mean."""
    curves: pd.DataFrame | None
    """Each arm's risk over time."""
    site_effects: pd.DataFrame | None
    """The effect at each site."""
    heterogeneity: pd.DataFrame | None
    """How much the sites' effects differ."""

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {finding}" for name, finding in self.findings.items())


def analyse(
    study: Study,
    table: Table,
    out: str | PathLike[str] | None = None,
    *,
    synopsis: Synopsis | str | PathLike[str] | None = None,
    seed: int = 0,
) -> Analyses:
    """The `Analyses` of the study's protocol, simulated on a table with a site column.

    The run folder, with its report, is kept only if `out` names it. With an earlier `synopsis` the
    run costs ε = 1 unless the study sets another, and it warns where that is too little.
    """
    if isinstance(synopsis, str | PathLike):
        synopsis = load_synopsis(Path(synopsis))
    sites = read_sites(as_source(table), study)
    plan = simulation.protocol_plan(study, sites, synopsis, seed)
    for warning in shortfalls(plan, widenings(plan, synopsis)) if synopsis else ():
        warnings.warn(warning, stacklevel=2)
    with tempfile.TemporaryDirectory(prefix="fedgrove-") as scratch:
        folder = Path(scratch if out is None else out)
        summary = simulation.analyse(plan, sites, folder, synopsis, seed)
        names = Analyses.__dataclass_fields__.keys() - {"findings"}
        frames = {name: _frame(folder / "coordinator" / f"{name}.csv") for name in names}
    return Analyses(findings=summary.findings, **frames)  # type: ignore[arg-type]


def _frame(file: Path) -> pd.DataFrame | None:
    if not file.exists():
        return None
    text = dict.fromkeys(_TEXT_COLUMNS, str)
    lines = pd.read_csv(file, dtype=text, keep_default_na=False, na_values=[""])
    return lines.fillna(dict.fromkeys(lines.columns.intersection([*_TEXT_COLUMNS]), ""))
