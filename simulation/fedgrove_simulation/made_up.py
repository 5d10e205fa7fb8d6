"""Sites of people who are drawn from a synopsis, on whom a run can be rehearsed."""

import pandas as pd

from fedgrove_client.tables.reader import read_sites
from fedgrove_client.tables.rows import Rows
from fedgrove_server.synthesis.table import synthetic_table
from fedgrove_shared.study.definition import Study
from fedgrove_shared.synopsis.stored import Synopsis


def made_up_sites(
    synopsis: Synopsis, study: Study, people: int, seed: int
) -> tuple[Study, dict[str, Rows]]:
    """Return the study as it reads the made-up table, and each site's rows."""
    table = synthetic_table(synopsis, people, seed)
    # Derived variables are in the table as they were drawn, so no input is needed.
    declared = study.model_dump(exclude={"inputs", "derived", "omop", "cohort"})
    declared["columns"] = {"site": table.site_column}
    declared["environments"] = table.environments if study.environments else {}
    rehearsed = Study.model_validate(declared)
    return rehearsed, read_sites(pd.DataFrame(table.columns), rehearsed)
