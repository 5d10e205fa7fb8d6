"""Reports of tiny studies, and of those in which every name is markup, a path or a formula."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import fedgrove
from cohorts import mixed_study, mixed_table, small_study, small_table
from fedgrove_client.calculator.script import script
from fedgrove_server.reporting.participants import Count
from fedgrove_server.reporting.report import task_map

MARKUP = '"><script>x</script><img src=x>{{7*7}}$\\bad{$'
SITES = ["../x", MARKUP, "c", "tiny"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.scripts = []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += [(name, value or "") for name, value in attributes]

    def handle_data(self, data):
        if self.cdata_elem == "script":
            self.scripts.append(data)
        else:
            self.text += f" {data}"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A run in which every name that a user chooses is markup, a path or a formula."""
    fields = mixed_study().model_dump()
    features, outcomes = fields["features"], fields["outcomes"]
    features["ward"] |= {"levels": ("east", "west", MARKUP), "label": MARKUP}
    features["age"]["label"] = "=1+1"
    features["base"] = features.pop("cough")
    outcomes["../ill"] = outcomes.pop("ill") | {"label": MARKUP}
    outcomes["score"] |= {"label": MARKUP}
    outcomes["relapse"] |= {"label": MARKUP, "competing": MARKUP}
    fields["population"][MARKUP] = {"column": "ward"}
    fields |= {"name": MARKUP, "environments": {MARKUP: SITES[:2], "south": SITES[2:]}}
    table = mixed_table((900, 700, 700, 3))
    table = table.rename(columns={"ill": "../ill", "cough": "base", "died": MARKUP})
    table = table.replace(
        {"site": dict(zip("abcd", SITES, strict=True)), "ward": {"annex": MARKUP}}
    )
    table.loc[0, ["id", "ward"]] = "=1+1", MARKUP
    out = tmp_path_factory.mktemp("awkward") / "run"
    fedgrove.simulate(fedgrove.Study.model_validate(fields), table, out)
    return out, table


def test_names_stay_text_and_nothing_is_fetched(awkward):
    out, _ = awkward
    reports = list(out.rglob("report.html"))
    assert len(reports) == 1 + len(SITES)
    assert list(out.parent.iterdir()) == [out]
    assert {path.parent.parent.name for path in reports} == {"run", "sites"}
    for path in reports:
        page = Page(path)
        assert MARKUP in page.text
        assert not page.tags & {"img", "iframe", "object"}
        if path.parent.name == "coordinator":
            assert "script" not in page.tags
        else:
            model, code = page.scripts
            assert "<" not in model and code == script()
        links = [value for name, value in page.attributes if name in ("href", "src")]
        assert all(link.startswith(("#", "data:", "report_files/")) for link in links)
        assert not re.search(r"\b(nan|inf|None)\b", f"{page.text} {page.attributes}")


def test_names_stay_text_in_the_files_of_tables_and_figures(awkward):
    files = [*awkward[0].glob("**/report_files/*")]
    assert all(re.fullmatch(r"[a-z0-9_-]+\.(csv|svg)", path.name) for path in files)
    tables = (pd.read_csv(path, header=None) for path in files if path.suffix == ".csv")
    texts = {text for table in tables for text in table.to_numpy().flat if isinstance(text, str)}
    assert {"'=1+1", MARKUP} <= texts
    assert not any(text.startswith("=") for text in texts)
    drawings = [ElementTree.parse(path).getroot() for path in files if path.suffix == ".svg"]
    assert any(MARKUP in "".join(own.itertext()) for own in drawings)
    assert not any(own.findall(".//{*}script") for own in drawings)


def test_names_stay_text_in_plots_tables_and_file_names(awkward, command, tmp_path):
    out, table = awkward
    table[:1].to_csv(tmp_path / "one.csv", index=False)
    site, why = out / "sites/%2E.%2Fx", tmp_path / "why"
    command("explain", site, tmp_path / "one.csv", "--out", why, "--outcome", "../ill")
    assert len(list(why.glob("%2E.%2Fill_*.png"))) == 4
    values = pd.read_csv(why / "shap.csv")
    assert values.id[0] == pd.read_csv(site / "predictions.csv").id[0] == "'=1+1"
    assert {"base", "base_"} <= set(values)


def test_a_rare_level_is_hidden_and_named_as_suppressed(table, tmp_path):
    rare = table.assign(ward=["annex"] * 7 + ["east", "west", "west"] * 231)
    fedgrove.simulate(small_study(noise=False), rare, tmp_path)
    text = Page(tmp_path / "coordinator/report.html").text
    assert "ward east 230 west 460 annex <10 pulse" in text
    assert "no weight of its own for annex" in text
    assert "This study turned noise off" in text


@pytest.mark.parametrize("method", ["joint", "logistic", "low-rank-auc"])
def test_a_study_too_small_to_measure_says_so(tmp_path, method):
    table, out = small_table((5, 3), labelled=0.6), tmp_path / "run"
    if method == "logistic":  # it fits no term for a number that under ten people have
        table = small_table((8, 5), labelled=0.5)
    run = fedgrove.simulate(small_study(noise=False, method=method), table, out)
    assert run.summary.auc is None
    assert "ill <10 <10 too few" in Page(out / "coordinator/report.html").text
    assert "We cannot measure it here" in Page(out / "sites/b/report.html").text


def test_counts_are_rounded_and_small_ones_hidden_in_the_page_and_the_file():
    cells = [Count.of(found).cell(Count.of(5000)) for found in (-2, 9.9, 14, 1236)]
    assert [own.text for own in cells] == ["<10", "<10", "10 (<1%)", "1,240 (25%)"]
    assert [own.value for own in cells] == [None, None, 10, 1240]
    assert Count.of(31, noise=20).cell().text == "<80"


def test_the_task_map_does_not_depend_on_how_n_is_rotated():
    random = np.random.default_rng(0)
    factors = random.normal(size=(5, 3))
    factors[1] = 3 * factors[0]
    first, second = task_map(factors), task_map(factors @ np.linalg.qr(random.random((3, 3))).Q)
    np.testing.assert_allclose(first.places, second.places, atol=1e-9)
    np.testing.assert_allclose(first.places[0], first.places[1], atol=1e-9)
