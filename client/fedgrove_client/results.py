"""The files with which a site ends a run."""

from pathlib import Path

from fedgrove_client.rows import Rows
from fedgrove_client.site_model import SiteModel
from fedgrove_shared.coordinator_model import CoordinatorModel
from fedgrove_shared.methods import method_named
from fedgrove_shared.site_data import SiteData
from fedgrove_shared.spreadsheet import write_csv


def write_results(
    folder: Path, site: str, shared: CoordinatorModel, rows: Rows, data: SiteData
) -> None:
    model = SiteModel.fit(site, shared, data)
    model.save(folder / "model")
    model.write_predictions(rows, folder / "predictions.csv")
    method = method_named(data.study.model.method).site
    for name, make_table in method.tables.items():
        if table := make_table(shared.parameters.unpack(method.parameters), data):
            write_csv(folder / name, {key: [row[key] for row in table] for key in table[0]})
