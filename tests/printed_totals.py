"""Checks that a reader could make on a coordinator's page, with nothing but what it prints."""

import re
from collections import Counter

from printed_model import Page

NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?"
TOTALS = ("Records", "With it known")


def first_number(cell):
    """Return a cell's leading figure, or its upper limit, or None if it is withheld."""
    match = re.match(f"<?({NUMBER})", cell)
    return float(match[1].replace(",", "")) if match else None


class Reader:
    """`check` returns the contradictions in a page. `compared` counts what it looked at."""

    def __init__(self, report):
        self.html = report.read_text("utf-8")
        self.page = Page(self.html)
        self.text = self.page.text.replace("−", "-").replace("\N{NO-BREAK SPACE}", " ")
        self.compared = Counter()
        self.faults = []

    def rows(self, caption=""):
        for title, rows in self.page.tables.items():
            if re.match(caption, title):
                for row in rows:
                    yield {
                        key: text.replace("\N{NO-BREAK SPACE}", " ") for key, text in row.items()
                    }

    def expect(self, kind, holds, *evidence):
        self.compared[kind] += 1
        if not holds:
            self.faults.append((kind, *evidence))

    def at_most(self, kind, part, total):
        """A total that is itself only a limit is taken at that limit."""
        least, most = first_number(part), first_number(total)
        if least is not None and most is not None:
            self.expect(kind, least <= most, part, total)

    def check(self):
        self._events_and_sites()
        self._table_1()
        self._flow()
        self._scores()
        self._calibration()
        self._judged_sites()
        self._checklist()
        return self.faults

    def _events_and_sites(self):
        headcount = re.search(f"The sites h[eo]ld (?:about )?({NUMBER})", self.text)
        for row in self.rows():
            total = next((row[name] for name in TOTALS if name in row), "")
            if row.get("Score") != "Deviance explained":
                self.at_most("events", row.get("Events", ""), total)
            self.at_most("known at a site", row.get("With a known outcome", ""), total)
            if headcount:
                self.at_most("records", total, headcount[1])
        for row in self.rows("Characteristics"):
            if headcount and row["Characteristic"] == "Number":
                agrees = first_number(row["Everyone"]) == first_number(headcount[1])
                self.expect("headcount", agrees, row, headcount[0])

    def _table_1(self):
        for title in self.page.tables:
            if not title.startswith("Characteristics"):
                continue
            numbers, *rows = self.rows(re.escape(title) + "$")
            columns = [
                name for name in numbers if name not in ("heading", "Characteristic", "Level")
            ]
            for row in (numbers, *rows):
                if row["Level"].startswith(("mean", "median")):
                    for column in columns:
                        decimals = {
                            len(n.partition(".")[2]) for n in re.findall(NUMBER, row[column])
                        }
                        self.expect("decimals", len(decimals) <= 1, row[column])
                    continue
                for column in columns:
                    self.at_most("level", row[column], numbers[column])
                    self.at_most("subgroup", row[column], row["Everyone"])

    def _flow(self):
        boxes = re.findall(
            f">(&lt;)?({NUMBER}) (were in|excluded|took|with outcomes|whose)", self.html
        )
        left = 0
        for is_limit, count, kind in boxes:
            count = 0 if is_limit else first_number(count)
            if kind == "were in":
                left = count
            elif kind in ("took", "whose"):
                self.expect("flow", count == left, boxes)
            else:
                left -= count
        for row in self.rows() if boxes else ():
            # Exact counts are beside a diagram whose own are rounded to tens.
            slack = 0 if "carry noise" in self.text or "Score" in row else 10
            for name in (*TOTALS, "With a known outcome"):
                if "Outcome" in row and name in row:
                    self.at_most("flow", row[name], f"{left + slack:.0f}")

    def _scores(self):
        scores = {}
        for row in self.rows(
            "(AUC|C|R²|Deviance explained) of the shared|Performance of the frozen"
        ):
            name = row.get("Score") or list(row)[-1]
            cell = row.get("Discrimination") or row[name]
            if row.get("Records") != "" and first_number(cell) is not None:
                scores.setdefault(name.lower(), {})[row["Outcome"].lower()] = cell
        text = self.text.lower()
        for name, cells in scores.items():
            said = "c statistic" if name == "c" else name
            values = {outcome: cell.split()[0] for outcome, cell in cells.items()}
            least, most = (pick(values.values(), key=float) for pick in (min, max))
            if len(cells) == 1:
                sentences = [f"its {said} for {key} was {cell}." for key, cell in cells.items()]
            elif least == most:
                sentences = [f"its {said} was {least} for"]
            else:
                sentences = [
                    f"its {said} ran from {least}, for {low}, to {most}, for {high}."
                    for low in values
                    for high in values
                    if (values[low], values[high]) == (least, most)
                ]
            self.expect("score", any(sentence in text for sentence in sentences), sentences)

    def _calibration(self):
        columns = {"slope": "Calibration slope", "observed ÷ expected": "Observed ÷ expected"}
        pattern = rf"too (\w+) for ([^(]+) \((slope|observed . \w+) ({NUMBER})"
        for word, outcome, name, value in re.findall(pattern, self.text):
            cells = [
                row.get(
                    columns.get(name, "Observed - predicted"),
                    row.get(f"{columns.get(name)} events"),
                )
                for row in self.rows("Calibration")
                for title in [row.get("Outcome") or f"{row['heading']} by {row['Time']}"]
                if title.lower().startswith(outcome.lower())
            ]
            is_below = float(value) < (name in columns)
            agrees = float(value) in [first_number(cell) for cell in cells if cell]
            self.expect(
                "calibration", agrees and is_below == (word in ("high", "extreme")), outcome, cells
            )

    def _judged_sites(self):
        sentence = re.search(
            r"(?:All|Both|None of the|(\d+|none) of the) ?(\d*) sites"
            r"(?: could be judged|, and calibration)",
            self.text,
        )
        if not sentence:
            return
        total = int(sentence[2] or 2)
        judged = {"All": total, "Bot": 2, "Non": 0, "non": 0}.get(sentence[0][:3])
        judged = int(sentence[1]) if judged is None else judged
        rows = self.rows("(AUC|C|R²|Deviance explained) at each site, for")
        shown = {row["Site"] for row in rows if not re.match("Random|Prediction", row["Site"])}
        self.expect("sites judged", len(shown) == judged <= total, sentence[0], shown)
        for row in self.rows("Performance at each site,"):
            self.at_most("sites judged", row["Sites shown"], str(total))
            self.at_most("sites judged", row["Sites pooled"], str(total))
        differences = [*self.rows("Figures that differ.*, at each site$")]
        conclusion = re.search('(?s)<h2 id="sites">.*?</div>', self.html)[0]
        for subject in ("Discrimination", "Calibration"):
            differing = {
                row["Site"]
                for row in differences
                if row["Figure"].startswith("Observed") == (subject == "Calibration")
            }
            named = re.findall(rf"<b>{subject} [^<]*? at (.*?)\.</b>", conclusion)
            said = {name for names in named for name in re.split(", | and ", names)}
            agrees = said in (differing, {f"{len(differing)} sites"})
            self.expect("sites that differ", agrees, said, differing)

    def _checklist(self):
        items = {row["Item"]: row for row in self.rows("The items of TRIPOD")}
        met = {
            key
            for key, row in items.items()
            if row["In this report"] not in ("No", "Does not apply")
        }
        in_full = {key for key in met if items[key]["The authors must supply"] == "Nothing"}
        if not items:
            return
        claim = f"meets {len(in_full)} of the checklist's entries, and {len(met - in_full)} more"
        self.expect("checklist", claim in self.text, claim)
        at_sites = [*self.rows(".* at each site, for|Each site in the funnel")]
        is_pooled = any(self.rows("Performance at each site,"))
        self.expect("checklist", ("12d" in met) == is_pooled, "12d")
        self.expect("checklist", "23b" not in in_full or (is_pooled and len(at_sites) > 1), "23b")
        self.expect("checklist", ("12e" in met) == (self.compared["score"] > 0), "12e")
        has_subgroups = any(self.rows("Discrimination .* in each subgroup"))
        self.expect("checklist", "23a" not in in_full or has_subgroups, "23a")
