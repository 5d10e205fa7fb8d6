"""A reader who has only a report and its files, and follows its words.

People and predictions are in the report's words. Nothing of fedgrove's is imported.
"""

import csv
import math
import re
from html import unescape
from html.parser import HTMLParser
from itertools import product

import numpy as np
from scipy.special import expit, softmax

BLANK = "(blank)"


class Page(HTMLParser):
    """`tables` is by caption: a list of rows, each a dict by column, with its "heading"."""

    def __init__(self, html):
        super().__init__()
        self.tables, self.text, self._open, self._caption = {}, "", None, ""
        self.feed(re.sub(r"<a class=.file.*?</a>|<b>Table \d+\.</b>", "", html))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        if tag in ("tr", "th", "td"):
            self._close()
        if tag == "table":
            self._rows = self.tables.setdefault(self._caption, [])
            self._columns, self._line, self._heading = [], -1, ""
        elif tag == "tr":
            self._place = 0
        elif tag in ("th", "td", "figcaption"):
            self._open = [dict(attributes).get("scope", tag), ""]

    def handle_endtag(self, tag):
        if tag in ("table", "figcaption"):
            self._close()

    def handle_data(self, data):
        self.text += data
        if self._open:
            self._open[1] += data

    def _close(self):
        if not self._open:
            return
        (kind, text), self._open = self._open, None
        text = " ".join(text.split()).replace("−", "-")
        if kind == "figcaption":
            self._caption = text
        elif kind == "col":
            self._columns.append(text)
        elif kind == "rowgroup":
            self._heading = text
        elif self._place < len(self._columns) and (self._place or kind == "row"):
            self._line += not self._place
            if self._line == len(self._rows):  # a wide table comes in parts
                self._rows.append({"heading": self._heading})
            self._rows[self._line][self._columns[self._place]] = text
            self._place += 1

    def table(self, start):
        return next((rows for name, rows in self.tables.items() if name.startswith(start)), [])


def filed_tables(html, folder):
    """The tables of which the page has only a caption and a link, as `Page.tables` has the rest."""
    tables = {}
    for caption, path in re.findall(
        r'table filed">.*?</b> (.*?) <a class="file" href="(.*?)"', html
    ):
        with (folder / path).open(encoding="utf-8-sig", newline="") as file:
            tables[unescape(caption)] = [
                {column: cell.replace("−", "-") for column, cell in row.items()}
                for row in csv.DictReader(file)
            ]
    return tables


def grouped(rows, column="Predictor"):
    found = {}
    for row in rows:
        found.setdefault(row[column], []).append(row)
    return found


def read_off(rows, column, value):
    """A level is text, a number is a float, and a blank is None."""
    listed = {row["Value"]: float(row[column]) for row in rows}
    blank = listed.pop(BLANK, 0)
    if value is None:
        return blank
    if isinstance(value, str):
        return listed[value if value in listed else "(any other level)"]
    if all(label.startswith("at ") for label in listed):
        return np.interp(value, [float(label[3:]) for label in listed], [*listed.values()])
    for label, weight in listed.items():
        low, high = re.fullmatch(r"(?:over ([^,]+))?(?:, )?(?:up to (.+))?", label).groups()
        if float(low or "-inf") < value <= float(high or "inf"):
            return weight
    raise LookupError(value)


def holds(words, value):
    if value is None or isinstance(value, str) or words == BLANK:
        return words == (BLANK if value is None else value)
    band = re.fullmatch(r"(?:([\d.]+) (?:to |.*and over))?(?:under (\S+).*)?", words)
    return float(band[1] or "-inf") <= value < float(band[2] or "inf")


def is_in(group, person, environment):
    if group == "Everyone" or group.startswith("The site is in "):
        return group in ("Everyone", f"The site is in {environment}")
    conditions = (condition.split(" is ") for condition in group.split("; "))
    return all(
        any(holds(words, person[name]) for words in values.split(" or "))
        for name, values in conditions
    )


def worked_out(formula, linear):
    """A printed formula, read as arithmetic."""

    def interpolate(x, *points):
        return np.interp(x, *zip(*points, strict=True))

    source = re.sub(r"L\[(.*?)\]", lambda task: f"({float(linear[task[1]])})", formula)
    functions = {"exp": math.exp, "ln": math.log, "interpolate": interpolate}
    return eval(source.translate(str.maketrans("−×÷", "-*/")), functions)


class Reader:
    def __init__(self, folder, arrays=None):
        """Only a network needs `arrays`, those of the file that the page names."""
        html = (folder / "report.html").read_text("utf-8")
        self.page, self.arrays = Page(html), arrays
        self.page.tables |= filed_tables(html, folder)
        tasks = self.page.table("The linear predictors")
        self.tasks = {row["Linear predictor"]: row for row in tasks}
        self.weights = grouped(self.page.table("Weights for everyone"))
        self.formulas = dict(re.findall(r"<code>(\S+) = ([^<]*L\[[^<]*)</code>", html))

    def linear(self, person, environment=None):
        constants = self.page.tables["Constants"]
        constants = [row for row in constants if is_in(row["Group"], person, environment)]
        if self.page.table("The network's inputs"):
            slopes = [float(row["Calibration slope"]) for row in self.tasks.values()]
            rest = slopes * self._network(person)
        else:
            rest = [self._terms(task, person, environment) for task in self.tasks]
        return {
            task: own + sum(float(row[task]) for row in constants)
            for task, own in zip(self.tasks, rest, strict=True)
        }

    def predictions(self, person, environment=None):
        linear, found = self.linear(person, environment), {}
        for name in self._outcomes("Yes or no"):
            found[name] = expit(linear[name])
        for kind, predict in (
            ("Ordered levels", self._levels),
            ("Numbers", self._number),
            ("Time to an event", self._risks),
        ):
            for name in self._outcomes(kind):
                found |= predict(name, linear)
        by_name = {row["Name"]: linear[task] for task, row in self.tasks.items()}
        for column, formula in self.formulas.items():
            found[column] = worked_out(unescape(formula), by_name)
        return found

    def risk_by(self, name, linear, time):
        rows = self.page.tables[f"The multipliers and the baseline hazard of {name}"]
        start, share, risk = 0, 1, 0
        for task, own in grouped(rows, "Linear predictor").items():
            times = [start, *(float([*row.values()][1]) for row in own)]
            multiplier = np.interp(time, times, [0, *(float(row["Multiplier"]) for row in own)])
            hazard = math.log(1 + math.exp(linear[task])) * multiplier
            risk += share * (1 - math.exp(-hazard))
            if rival := own[-1].get("Competing multiplier"):
                interval = task.removeprefix(name)
                [competing] = (
                    linear[other] for other in linear if other.endswith(f" before {name}{interval}")
                )
                hazard += math.log(1 + math.exp(competing)) * float(rival)
            start, share = times[-1], share * math.exp(-hazard)
        return risk

    def _outcomes(self, kind):
        found = re.search(rf"{kind} \((.*?)\)\. T", self.page.text)
        return found[1].split("; ") if found else []

    def _terms(self, task, person, environment):
        def shape(words):
            name, number = re.fullmatch(r"(.*?)(?: \(shape( \d+)\))?", words).groups("")
            return read_off(self.weights[name], f"Shape{number}", person[name])

        def columns(rows):
            for column in rows[0] if rows else ():
                name, _, group = column.partition(": ")
                if name == task and is_in(group or "Everyone", person, environment):
                    yield column

        total = 0
        for rows in map(self.page.table, ("Weights for everyone", "Adjustments to the weights")):
            for (name, own), column in product(grouped(rows).items(), columns(rows)):
                total += read_off(own, column, person[name])
        for rows in map(
            self.page.table, ("Weights of the products", "Adjustments to the products")
        ):
            for row, column in product(rows, columns(rows)):
                total += float(row[column]) * math.prod(map(shape, row["Product"].split(" × ")))
        return total

    def _levels(self, name, linear):
        rows = [row for row in self.page.table("Offsets") if row["heading"] == name]
        offsets = {row["Linear predictor"]: float(row["Offset"]) for row in rows[1:]}
        sums = [linear[task] + offset for task, offset in offsets.items()]
        ordered = [
            (min(sums[: place + 1]) + max(sums[place:])) / 2 - offset
            for place, offset in enumerate(offsets.values())
        ]
        reaching = [1, *expit(ordered), 0]
        return {
            f"{name}_{row['Level']}": reaching[place] - reaching[place + 1]
            for place, row in enumerate(rows)
        }

    def _number(self, name, linear):
        caption = next(own for own in self.page.tables if f"The interval of {name}," in own)
        limits = [*map(float, re.search(r"range is (\S+) to (\S+)", caption).groups())]
        means, *ends = np.array([[*row.values()][1:] for row in self.page.tables[caption]], float).T
        mean = np.clip(linear[name], *limits)
        low, high = (np.clip(mean + np.interp(mean, means, own), *limits) for own in ends)
        return {name: mean, f"{name}_low": low, f"{name}_high": high}

    def _risks(self, name, linear):
        horizons = re.search(rf"horizons of {name} are (.*?)\.(?: |$)", self.page.text)[1]
        return {
            f"{name}_{time}": self.risk_by(name, linear, float(time.split()[0]))
            for time in horizons.split(", ")
        }

    def _network(self, person):
        def stated(pattern):
            return float(re.search(pattern, self.page.text)[1].replace(",", ""))

        (flat,) = (own for own in self.arrays if own.shape == (stated(r"with (\S+) weights"),))
        part = {}
        for row in self.page.table("The network's weights"):
            shape = [*map(int, row["Shape"].split(" × "))]
            part[row["Array"]], flat = np.split(flat, [math.prod(shape)])
            part[row["Array"]] = part[row["Array"]].reshape(shape)
        state = np.zeros(
            (int(stated(r"(\d+) tokens")), int(stated(r"and (\d+) columns\. A token")))
        )
        for name, rows in grouped(self.page.table("The network's inputs")).items():
            for token, number in {(row["Token"], row["Input"]) for row in rows}:
                value = read_off([r for r in rows if r["Input"] == number], "Is", person[name])
                state[int(token) - 1] += value * part["embedding"][int(number) - 1]

        def z():
            own = state + part["identity"]
            return (own - own.mean(1, keepdims=True)) / np.sqrt(own.var(1, keepdims=True) + 1e-5)

        branch, heads = stated(r"to the state (\S+) ×"), int(stated(r"into (\d+) head"))
        for layer in range(int(stated(r"each of (\d+) layer"))):
            thirds = np.hsplit(z() @ part["attention_in"][layer], 3)
            by_head = zip(*(np.hsplit(own, heads) for own in thirds), strict=True)
            attended = [softmax(q @ k.T / q.shape[1] ** 0.5, axis=1) @ v for q, k, v in by_head]
            state += branch * np.hstack(attended) @ part["attention_out"][layer]
            hidden = np.maximum(0, z() @ part["feed_in"][layer] + part["feed_bias"][layer])
            state += branch * hidden @ part["feed_out"][layer]
        return state.sum(axis=0) / len(state) ** 0.5 @ part["M"] @ part["N"].T + part["bias"]
