"""Every kind of report, simulated and deployed: on a phone, in the dark, by keyboard, on paper."""

import csv
import re
import shutil
import sys
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import pypdfium2
import pytest
from playwright.sync_api import sync_playwright

import fedgrove
import site_pages
from cohorts import mixed_study, mixed_table, small_study, small_table
from consortium import Consortium
from fedgrove_shared.reporting.exhibits import EXHIBITS_FOLDER
from printed_totals import Reader

AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")
LONG = "Universitätsklinikum_" + "Wiederaufnahme" * 5
KINDS = ("site", "coordinator", "describe", "validate")
EACH_WAY = [f"{how} {kind}" for how in ("simulated", "deployed") for kind in KINDS]
POINTS_IN_A_MILLIMETRE = 72 / 25.4


def changed(study, **fields):
    return fedgrove.Study.model_validate(study.model_dump() | fields)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """Three types of outcome, a name wider than a phone, and more sites than fit across A4."""
    out, study = tmp_path_factory.mktemp("simulated"), mixed_study(noise=False)
    features = {name: study.features[name].model_dump() for name in ("age", "sex", "cough")}
    features["cough"]["label"] = LONG
    study = changed(
        study,
        name=LONG,
        features=features,
        outcomes={name: study.outcomes[name].model_dump() for name in ("ill", "score", "relapse")},
        environments={LONG: ["a", "b"], "south": ["c", "d"]},
        population={"sex": {"column": "sex"}},
        cohort={"where": "age >= 20"},
        model={"joint": {"interactions": False}},
    )
    table = mixed_table((400, 80, 80, 80, 50, 50, 5)).replace({"site": {"e": LONG}})
    run, by_site = fedgrove.simulate(study, table, out / "train"), {"by_site": True}
    fedgrove.describe(changed(study, report=by_site), table, out / "describe")
    study = changed(study, report=by_site)
    fedgrove.validate(run, table, out / "validate", study=study, against="age")
    folders = ("train/sites/a", "train/coordinator", "describe/coordinator", "validate")
    analyses = [
        {"name": LONG[:80], "formula": "ill ~ cough * sex + spline(age, 2)", "effect": "cough"},
        {"name": "relapse", "formula": "relapse ~ cough", "effect": "cough"},
        {"name": "<no one>", "formula": "score ~ sex", "where": "age > 100"},
    ]
    fedgrove.analyse(changed(study, analysis=analyses), table, out / "analyse")
    reports = {kind: out / folder for kind, folder in zip(KINDS, folders, strict=True)}
    return reports | {"analyse": out / "analyse/coordinator"}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """With noise and masks, between enrolled sites that approve each plan."""
    out, study = tmp_path_factory.mktemp("deployed"), small_study(method="logistic")
    features = study.model_dump()["features"]
    features["age"] |= {"label": "Age", "unit": "years"}
    outcomes = {"ill": {"type": "binary", "label": "Illness"}}
    study = changed(study, features=features, outcomes=outcomes)
    tables = dict(list(small_table((700, 600, 30)).groupby("site")))
    with Consortium(out, tables, cap=12) as sites:

        def finished(*options):
            run = sites.propose(study, options=options)
            sites.finish_by_files(run, out / f"box-{run.name}")
            return run

        trained = finished()
        later = finished("--describe"), finished("--validate", trained.results / "model")
        folders = sites.results("c", trained), *(run.results for run in (trained, *later))
    return dict(zip(KINDS, folders, strict=True))


@pytest.fixture(scope="module", params=[*EACH_WAY, "simulated analyse"])
def report(request):
    how, kind = request.param.split()
    return request.getfixturevalue(how)[kind] / "report.html"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        with playwright.chromium.launch(executable_path=program, args=flags) as chromium:
            yield chromium


@pytest.fixture(scope="module")
def opened(browser, report):
    """The report is loaded once, and shown at any width and in either theme, all unfolded."""

    def show(width=1100, theme="light"):
        page.set_viewport_size({"width": width, "height": 200})
        page.emulate_media(color_scheme=theme)
        return page

    with browser.new_page() as page:
        page.goto(report.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
        yield show


def test_every_table_is_a_csv_file_and_every_figure_an_svg_file(report):
    html, folder = report.read_text("utf-8"), report.parent / EXHIBITS_FOLDER
    exhibits = re.findall("<figure.*?</figure>", html, re.DOTALL)
    assert exhibits
    assert not re.search("<(table|svg|img)", re.sub("(?s)<figure.*?</figure>", "", html))
    linked = []
    for exhibit in exhibits:
        files = re.findall(f'href="{EXHIBITS_FOLDER}/([^"]+)"', exhibit)
        kinds = ["csv"] * exhibit.startswith('<figure class="table') + ["svg"] * ("<svg" in exhibit)
        assert [name[-3:] for name in files] == kinds
        linked += files
        if "csv" in kinds:
            with (folder / files[0]).open(encoding="utf-8-sig", newline="") as file:
                heading, *lines = csv.reader(file)
            first = exhibit.split("</table>")[0]
            if "<table" in exhibit:
                assert len(lines) == len(re.findall("<tr[^>]*><th scope=row[ >]", first))
            else:  # Its rows are only in the file.
                assert re.search(f"Its ({len(lines):,} rows are|one row is) in", exhibit)
            assert {len(line) for line in lines} == {len(heading)}
        if "<svg" in exhibit:
            root = ElementTree.parse(folder / files[-1]).getroot()
            assert root.tag == "{http://www.w3.org/2000/svg}svg"
            drawn = (folder / files[-1]).read_text("utf-8")
            assert "var(" not in drawn
            assert all(mark in drawn for mark in re.findall("<(?:circle|polyline)[^>]*>", exhibit))
    assert sorted(linked) == sorted(path.name for path in folder.iterdir())


def test_each_section_opens_with_its_conclusion_and_each_link_has_its_place(report):
    html = report.read_text("utf-8")
    openings = re.findall(r'(?s)</h2>\s*<div class="conclusion[^>]*>(.*?)</div>', html)
    assert len(openings) == html.count("<h2") > 1
    assert all(len(re.sub("<[^>]*>", "", own).split()) > 3 for own in openings)
    places = re.findall(r' id="([^"]+)"', html)
    assert len(places) == len(set(places))
    assert set(re.findall('href="#([^"]+)"', html)) <= set(places)
    assert not re.findall(r"[a-z)]\.[A-Z][a-z ]", html.split("<body>")[1]), "sentences run together"


@pytest.mark.parametrize("way", [way for way in EACH_WAY if not way.endswith("site")])
def test_no_part_exceeds_its_total_and_each_headline_is_in_its_table(request, way):
    how, kind = way.split()
    reader = Reader(request.getfixturevalue(how)[kind] / "report.html")
    assert reader.check() == []
    assert reader.compared["events"]


def test_the_console_has_no_message(opened):
    page = opened()
    assert page.console_messages() == []
    page.evaluate("""document.createElement("p").innerHTML = '<svg><circle r="nan"/></svg>'""")
    assert page.console_messages(), "a broken figure would have gone unnoticed"


@pytest.mark.parametrize("width", [390, 800])
def test_nothing_overflows(opened, width):
    """Nor is anything hidden by scrolling sideways, and no text in a figure is shrunk or cut."""
    faults = opened(width).evaluate("""() => {
        const edge = document.documentElement.clientWidth, faults = [];
        if (document.documentElement.scrollWidth > edge) faults.push("the page");
        for (const it of document.querySelectorAll("main *:not(svg *), header *, footer *")) {
            if (it.closest("thead")?.clientWidth === 1) continue;
            const spills = it.clientWidth && it.scrollWidth > it.clientWidth + 1;
            if (spills || it.getBoundingClientRect().right > edge) faults.push(it.outerHTML);
        }
        for (const it of document.querySelectorAll(".panels text")) {
            const own = it.getBoundingClientRect(), svg = it.closest("svg");
            const frame = svg.getBoundingClientRect();
            const scale = frame.width / svg.width.baseVal.value;
            if (own.left < frame.left - 1 || own.right > frame.right + 1 || scale < 0.95)
                faults.push(it.outerHTML);
        }
        return faults.map(fault => fault.slice(0, 200));
    }""")
    assert faults == []


def test_on_a_phone_every_result_is_shown_with_its_heading(opened):
    unnamed = opened(390).evaluate("""() => [...document.querySelectorAll("tbody td:not(.strip)")]
        .filter(cell => {
            const heading = cell.closest("table").tHead.rows[0].cells[cell.cellIndex];
            const above = heading.parentNode.parentNode.clientWidth > 1;
            const own = getComputedStyle(cell, "::before").content !== "none";
            return cell.textContent.trim() && !(cell.clientWidth && (above || own));
        }).map(cell => cell.outerHTML)""")
    assert unnamed == []


def test_the_dark_theme_has_light_text_and_figures_on_a_dark_page(opened):
    def brightness(theme):
        return opened(theme=theme).evaluate("""() => {
            const of = (it, part) => getComputedStyle(it)[part].match(/[\\d.]+/g).slice(0, 3)
                .reduce((sum, channel) => sum + channel / 765, 0);
            const marks = document.querySelectorAll("svg text:not(.numeral *), svg .dot");
            const ink = [of(document.body, "color"), ...[...marks].map(it => of(it, "fill"))];
            return [of(document.body, "backgroundColor"), Math.min(...ink), Math.max(...ink)];
        }""")

    (paper, _, palest), (night, dimmest, _) = brightness("light"), brightness("dark")
    assert night < 0.15 < 0.5 < dimmest
    assert palest < 0.4 < 0.9 < paper


def test_the_keyboard_reaches_every_link_and_the_menu_goes_to_each_section(opened):
    page, reached = opened(390), []
    stops = page.evaluate("""() => {
        const stops = [...document.querySelectorAll("a, summary, input, select, button")];
        window.reached = [];
        addEventListener("focusin", ({target}) => {
            const isMarked = getComputedStyle(target).outlineStyle !== "none";
            window.reached.push(isMarked ? stops.indexOf(target) : "unmarked");
        });
        return stops.length;
    }""")
    for _ in range(stops):
        page.keyboard.press("Tab")
    assert page.evaluate("reached") == list(range(stops))
    for place in range(page.locator("nav a").count()):
        page.evaluate("place => document.links[place].focus({preventScroll: true})", place)
        page.keyboard.press("Enter")
        reached.append(page.evaluate("document.querySelector(':target').id"))
    assert reached == page.evaluate("[...document.querySelectorAll('h2')].map(it => it.id)")


@pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed: `make test` fetches it")
@pytest.mark.parametrize(("theme", "width"), [("light", 1100), ("dark", 390)])
def test_axe_finds_nothing_serious(opened, theme, width):
    page = opened(width, theme)
    page.evaluate(AXE.read_text("utf-8"))
    found = page.evaluate("""async () => {
        const {passes, violations} = await axe.run({resultTypes: ["violations"]});
        const serious = violations.filter(it => ["serious", "critical"].includes(it.impact));
        return [passes.map(it => it.id), serious.map(it => [it.id, it.nodes[0].html])];
    }""")
    assert "color-contrast" in found[0]
    assert found[1] == []


def test_paper_holds_every_row_of_every_table_at_8_points(opened):
    def squeezed(text):
        """PDFium has a code of its own for a hyphen that ends a line."""
        return "".join(unicodedata.normalize("NFKC", text).split()).replace("\ufffe", "-")

    page, printed = opened(theme="dark"), ""
    rows = page.evaluate("""[...document.querySelectorAll("tbody tr")].map(it => it.textContent)""")
    for sheet in pypdfium2.PdfDocument(page.pdf(prefer_css_page_size=True)):
        width, height = (side / POINTS_IN_A_MILLIMETRE for side in sheet.get_size())
        assert (round(width), round(height)) == (210, 297)
        printed += squeezed(sheet.get_textpage().get_text_range())
        for text in sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_TEXT]):
            a, b, *_ = text.get_matrix().get()
            assert text.get_font_size() * (a * a + b * b) ** 0.5 >= 8
            assert text.get_bounds()[2] < (210 - 14.5) * POINTS_IN_A_MILLIMETRE
    place = 0
    for row in map(squeezed, rows):
        place = printed.find(row, place)
        assert place >= 0, row
        place += len(row)


def test_no_two_links_to_files_have_the_same_name(opened):
    names = opened().locator("a.file").all_inner_texts()
    assert len(names) == len(set(names)) > 0


def test_a_long_table_keeps_its_headings_in_view(opened):
    in_view = opened().evaluate("""() => {
        const tables = [...document.querySelectorAll("table")];
        const longest = tables.reduce((a, b) => a.clientHeight > b.clientHeight ? a : b);
        scrollTo(0, scrollY + longest.getBoundingClientRect().top + 30);
        return longest.tHead.getBoundingClientRect().top;
    }""")
    assert abs(in_view) < 2


def test_a_deployed_sites_top_box_agrees_with_its_tables(deployed):
    site = deployed["site"]
    site_pages.assert_sound(site)
    assert site_pages.exhibit(site, "accuracy").Outcome.tolist() == ["Illness"]
    assert "Age, per 10 years" in site_pages.exhibit(site, "coefficients").Predictor.tolist()
    assert site_pages.exhibit(site, "effects_ill").iloc[:, 0].str.match(r"Age: \d+ years").any()
