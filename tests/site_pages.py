"""Reading a site's report, and what must hold of any."""

import html
import re

import pandas as pd


def as_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", markup.replace("<wbr>", ""))).split())


def text_of(site):
    return as_text((site / "report.html").read_text(encoding="utf-8").split("</style>")[1])


def top_box(site):
    page = (site / "report.html").read_text(encoding="utf-8")
    return as_text(re.search('(?s)<div class="conclusion.*?</div>', page)[0])


def exhibit(site, name):
    return pd.read_csv(site / "report_files" / f"{name}.csv")


def assert_sound(site):
    """No part exceeds its total, and the top box agrees with the tables. Outcomes are yes or no."""
    box = top_box(site)
    tables = {path.stem: exhibit(site, path.stem) for path in site.glob("report_files/*.csv")}
    if "benefit" in tables:
        row = tables["benefit"].iloc[-1]
        gain = row[["Difference", "Difference (low)", "Difference (high)"]]
        assert "changed by {:+z.3f} ({:+z.3f} to {:+z.3f})".format(*gain).replace("-", "−") in box
        assert "help us? Yes" not in box or row["Our model"] - row["Alone"] > 0.019
    else:
        assert "We cannot measure it here" in box

    checked = pd.concat([tables["accuracy"], tables.get("groups")])
    assert (checked["With the outcome"] <= checked["With the outcome (of)"]).all()
    is_marked = "Predicted (warning)" in checked
    assert is_marked == bool(re.search("It is too (high|low) for", box))
    for _, rows in tables["groups"].groupby("Group") if "groups" in tables else ():
        counts = rows[["With the outcome", "With the outcome (of)"]]
        by_attribute = counts.groupby(rows["Group of patients"].str.split(":").str[0]).sum()
        assert (by_attribute <= counts.iloc[0]).all(axis=None)
