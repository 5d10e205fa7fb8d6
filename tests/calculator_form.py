"""Someone who fills in a calculator's form in a browser, and reads what the page then shows."""

import pandas as pd

_ENTER = """cells => {
    for (const control of document.querySelectorAll("input, select")) {
        const cell = cells[control.name] ?? "";
        control.value = cell;
        if (control.value !== cell) throw Error(`${control.name} does not offer ${cell}`);
    }
    document.querySelector("input, select").dispatchEvent(new Event("input", {bubbles: true}));
}"""
_FIGURES = """() => Object.fromEntries([...document.querySelectorAll("[data-column]")]
    .filter(figure => figure.checkVisibility())
    .map(figure => [figure.dataset.column, Number(figure.value)]))"""
_CALCULATE = f"""rows => rows.map(cells => {{
    ({_ENTER})(cells);
    document.querySelector("[type=submit]").click();
    return ({_FIGURES})();
}})"""
_DRIVERS = """() => Object.fromEntries([...document.querySelectorAll(".result")].map(card => [
    card.querySelector("h3").textContent,
    [...card.querySelectorAll("li")].map(line => ({
        predictor: line.firstChild.dataset.predictor,
        difference: Number(line.firstChild.value),
        shown: line.firstChild.textContent,
        words: line.lastChild.textContent,
    })),
]))"""
_MESSAGES = """() => Object.fromEntries([...document.querySelectorAll("[aria-invalid=true]")].map(
    control => [
        control.name,
        document.getElementById(control.getAttribute("aria-describedby")).innerText,
    ]))"""


class Form:
    """Cells are text, by column, as in a CSV file. A column that is left out is blank."""

    def __init__(self, page):
        self.page = page

    def open(self, path):
        self.page.goto(path.as_uri())
        return self

    def enter(self, cells):
        self.page.evaluate(_ENTER, cells)

    def figures(self):
        return self.page.evaluate(_FIGURES)

    def predict(self, table):
        """Enter each row and press Calculate. A figure that is not shown is blank."""
        rows = [row.dropna().to_dict() for _, row in table.iterrows()]
        return pd.DataFrame(self.page.evaluate(_CALCULATE, rows), index=table.index)

    def drivers(self):
        return self.page.evaluate(_DRIVERS)

    def refusals(self):
        return self.page.evaluate(_MESSAGES)

    def text(self, selector="body"):
        return " ".join(self.page.locator(selector).inner_text().split())
