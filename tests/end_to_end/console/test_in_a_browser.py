"""The consoles as real processes, over TLS, in Chromium: by keyboard, at 390 px, under axe."""

import numpy as np
import pandas as pd
import pytest

import console_study
from console_browser import AXE, Inspector
from consortium import wait_until
from fedgrove_client.tables.mapping import load_mapping
from fedgrove_client.tables.reader import read_rows
from fedgrove_shared.service.process import is_served
from fedgrove_shared.study_file import load_study


def test_a_coordinator_and_three_sites_go_from_empty_folders_to_reports(tmp_path, browser, inspect):
    if browser is None:
        pytest.skip("Chromium is not installed")
    tables = console_study.study_tables()
    with console_study.consoles(tmp_path, browser, inspect) as study:
        hub = study.hub
        north = study.north
        console_study.enrol(study)
        console_study.propose(study)
        console_study.approve_in_local_terms(study, tables["north"])
        hub.sees("Yet to approve: east, south.", "run-part-approved")
        for name in ("east", "south"):
            console_study.approve(study, name, tables[name])
        console_study.finish(study)

        # The form's mapping is the ordinary file, and gives back the table in the study's terms.
        mapping = load_mapping(north.downloads("The mapping file", tmp_path))
        definition = load_study(tmp_path / "hub" / "draft" / "study.toml")
        mapped = read_rows(tmp_path / "north-patients.csv", definition, mapping)
        original = read_rows(tables["north"], definition)
        np.testing.assert_allclose(mapped.values, original.values)
        np.testing.assert_array_equal(mapped.outcomes, original.outcomes)

        own = pd.read_csv(north.downloads("Download your patients’ predictions", tmp_path))
        today = console_study.in_local_terms(tables["north"]).drop(columns="Swab").head(5)
        today.to_csv(tmp_path / "today.csv", index=False)
        north.chooses("A table of patients", tmp_path / "today.csv")
        north.presses("Predict")
        predicted = pd.read_csv(north.downloads("Download today-predictions.csv", tmp_path))
        pd.testing.assert_frame_equal(predicted, own.head(5))

        north.presses("Open your report")
        north.sees("Written by fedgrove")
        north.page.get_by_role("button", name="Calculate").click()
        north.sees("no patient's predictions")
        hub.presses("Open the report")
        hub.sees("Written by fedgrove")

        for person in study.people.values():
            assert person.errors == []
            assert all(url.startswith(person.address) for url in person.requests)

        # A console that is killed takes its serving with it, and its open page says so.
        study.processes["east"].process.kill()
        wait_until(lambda: not is_served(tmp_path / "east"), "the site to stop serving")
        study.east.sees_title("Console stopped")
        study.east.sees("The console has stopped", "stopped")

    assert not any(b"Traceback" in path.read_bytes() for path in tmp_path.glob("*.err"))


def test_the_inspection_finds_a_field_with_no_label_and_a_page_that_is_too_wide(browser):
    if browser is None or not AXE.exists():
        pytest.skip("Chromium or axe is not installed")
    with pytest.raises(AssertionError, match=r"wider than the window.*label: "):
        Inspector(browser)("faulty", '<input style="min-width: 400px">')
