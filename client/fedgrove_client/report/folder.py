"""The files with which a site ends a run, or adapts the model of a run that it was not in."""

import logging
from pathlib import Path

from fedgrove_client.model.site_model import SiteModel, fit_site
from fedgrove_client.report.page import Review, SiteSummary, write_site_report
from fedgrove_client.tables.repeats import repeat_notes
from fedgrove_client.tables.rows import Rows
from fedgrove_shared.files import storage
from fedgrove_shared.files.spreadsheet import write_pieces, write_table
from fedgrove_shared.methods import method_named
from fedgrove_shared.stages.deliver.messages import CoordinatorModel
from fedgrove_shared.stages.site_data import SiteData

SUMMARY_FILE = "summary.json"

log = logging.getLogger("fedgrove")


def write_results(
    folder: Path,
    site: str,
    shared: CoordinatorModel,
    rows: Rows,
    data: SiteData,
    took_part: bool = True,
) -> SiteSummary:
    fitted = fit_site(shared, data, took_part=took_part)
    model = SiteModel.of(site, shared, fitted, data, rows.mapping)
    write_pieces(folder / "predictions.csv", model.predictions(rows))
    method = method_named(data.study.model.method).site
    parameters = shared.parameters.unpack(method.parameters)
    tables = {
        name: table for name, make in method.tables.items() if (table := make(parameters, data))
    }
    for name, table in tables.items():
        write_table(folder / name, table)
    review = Review(
        model, shared, fitted, data, repeat_notes(data.study, rows), took_part=took_part
    )
    review.model.save(folder / "model")
    for note in review.summary.notes:
        log.info("%s: %s", site, note)
    storage.save(folder / SUMMARY_FILE, review.summary)
    write_site_report(folder, review, tables)
    return review.summary
