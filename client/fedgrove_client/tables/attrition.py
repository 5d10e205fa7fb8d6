"""A site's attrition table: from all that its source holds to the people with an outcome."""

import numpy as np

from fedgrove_client.tables.rows import Rows
from fedgrove_shared.stages.describe.flow import count_flow, left_out_by_rule
from fedgrove_shared.stages.site_data import Screened
from fedgrove_shared.study.definition import Study


def attrition(study: Study, rows: Rows) -> list[tuple[str, int]]:
    """Give each step in words, with the people who are left after it. The counts are exact.

    A step whose words start with "rows" or "records" counts those, since it comes before they
    are taken as people. The study's rules give the flow that a run's report shows.
    """
    people = rows.persons(study)
    flow = count_flow(study, Screened(people, rows.exclusions, rows.outside)).exact().tolist()
    rules = left_out_by_rule(study, flow)
    if study.omop and not rows.outside:
        # This site gave an ordinary table, which starts with the people who entered.
        rules = rules[len(study.omop.entry_rules) :]

    steps = list(rows.attrition_steps)
    left = int(sum(flow))
    steps.append(("people in the database" if rows.outside else "people in the table", left))
    for rule, left_out in rules:
        left -= int(left_out)
        steps.append((rule, left))
    steps.append(("has an outcome", len(np.unique(people[rows.has_outcome]))))
    return steps
