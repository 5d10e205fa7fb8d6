"""The Python call that runs a study's analyses."""

import warnings
from dataclasses import dataclass

import pandas as pd

from fedgrove.arguments import FilePath, Table, as_source, as_study, run_folder
from fedgrove.describing import AnySynopsis, as_synopsis
from fedgrove.frames import read_frame
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study.definition import Study
from fedgrove_simulation import simulate as simulation
from fedgrove_simulation.protocol_forecast import shortfalls, widenings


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
    study: Study | FilePath,
    table: Table,
    out: FilePath | None = None,
    *,
    synopsis: AnySynopsis | None = None,
    seed: int = 0,
) -> Analyses:
    """The `Analyses` of the study's protocol, simulated on a table with a site column.

    The run folder, with its report, is kept only if `out` names it. With an earlier `synopsis` the
    run costs ε = 1 unless the study sets another, and it warns where that is too little.
    """
    study = as_study(study)
    synopsis = None if synopsis is None else as_synopsis(synopsis)
    sites = read_sites(as_source(table), study)
    plan = simulation.protocol_plan(study, sites, synopsis, seed)
    for warning in shortfalls(plan, widenings(plan, synopsis)) if synopsis else ():
        warnings.warn(warning, stacklevel=2)
    with run_folder(out) as folder:
        summary = simulation.analyse(plan, sites, folder, synopsis, seed)
        names = Analyses.__dataclass_fields__.keys() - {"findings"}
        frames = {name: read_frame(folder / "coordinator" / f"{name}.csv") for name in names}
    return Analyses(findings=summary.findings, **frames)  # type: ignore[arg-type]
