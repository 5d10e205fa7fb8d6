"""Write the pages in generated/ from the code's own declarations and descriptions.

    python docs/reference/generate.py

It stops at a command, key or call that has no description.
"""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

import fedgrove
from fedgrove import estimators
from fedgrove.cli import app
from fedgrove_client.guard.sent_log import Sent, SentSum
from fedgrove_client.report.checks import Check
from fedgrove_client.report.page import SiteSummary
from fedgrove_client.tables.mapping import SiteMapping
from fedgrove_client.tables.readers.omop.source import OmopSource
from fedgrove_server.aggregation.federation import Round
from fedgrove_server.run_files import DescriptionSummary, ProtocolSummary, RunRecord, RunSummary
from fedgrove_shared import limits, variables
from fedgrove_shared.methods import METHODS
from fedgrove_shared.methods.transformer.settings import PAPER
from fedgrove_shared.outcomes.count import CountOutcome
from fedgrove_shared.outcomes.survival import SurvivalOutcome
from fedgrove_shared.protocol.codes import Code
from fedgrove_shared.study import definition, omop
from fedgrove_shared.validation_files import ValidationSummary
from fedgrove_simulation.baselines import BASELINES
from fedgrove_simulation.comparison.models import VARIANTS

FOLDER = Path(__file__).parent / "generated"
NOTICE = "<!-- Written by docs/reference/generate.py. Edit the descriptions in the code. -->"
BOUNDS = {"ge": "at least", "gt": "above", "le": "at most"}

Blocks = Iterator[str]


def described(name: str, text: str | None) -> str:
    if not text:
        raise SystemExit(f"The reference needs a description of {name}.")
    return inspect.cleandoc(text)


@cache
def attribute_docstrings(owner: type | ModuleType) -> dict[str, str]:
    """The string under each assignment, which Python itself does not keep."""
    body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    found = {}
    for line, below in pairwise(body[0].body if isinstance(owner, type) else body):
        match line, below:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = text
    return found


def meaning(owner: type | ModuleType, name: str) -> str:
    ancestors = getattr(owner, "__mro__", [owner])
    ours = (own for own in ancestors if inspect.getmodule(own).__name__.startswith("fedgrove"))
    texts = filter(None, (attribute_docstrings(own).get(name) for own in ours))
    return described(f"{owner.__name__}.{name}", next(texts, None))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def literal(value: object) -> str:
    return f"`{json.dumps(value)}`"


def allowed(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return f"One of {', '.join(map(literal, get_args(field.annotation)))}."
    bounds = {  # a later rule narrows an earlier one
        name: f"{words} {getattr(rule, name):,}".removesuffix(".0")
        for rule in field.metadata
        for name, words in BOUNDS.items()
        if hasattr(rule, name)
    }
    return f"{', and '.join(bounds.values()).capitalize()}." if bounds else ""


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, (), {}) or isinstance(value, BaseModel) else literal(value)


def keys(schema: type[BaseModel], without: Iterable[str] = ()) -> str:
    """Of a file that a user writes."""
    rows = (
        (f"`{field.alias or name}`", default(field), f"{meaning(schema, name)} {allowed(field)}")
        for name, field in schema.model_fields.items()
        if name not in without
    )
    return table(("Key", "Default", "Meaning"), rows)


def fields(schema: type[BaseModel], without: Iterable[str] = ()) -> str:
    """Of a file that fedgrove writes."""
    names = (name for name in schema.model_fields if name not in without)
    return table(("Key", "Meaning"), ((f"`{name}`", meaning(schema, name)) for name in names))


def parameter_row(command: str, parameter: Any) -> tuple[str, str, str]:
    if parameter.param_type_name == "argument":
        name = f"`{parameter.human_readable_name.strip('[].').upper()}`"
    else:
        name = ", ".join(f"`{word}`" for word in parameter.opts + parameter.secondary_opts)
    text = described(f"{command} {name}", parameter.help)
    if choices := getattr(parameter.type, "choices", None):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    value = getattr(parameter.default, "value", parameter.default)
    shown = "" if value is None or value is False else f"`{value}`"
    return name, "Required" if parameter.required else shown, text


def commands(command: Any = None, words: tuple[str, ...] = ("fedgrove",)) -> Blocks:
    command, name = command or get_command(app), " ".join(words)
    yield f"{'#' * len(words)} `{name}`" if words[1:] else "# Commands"
    yield described(name, command.help)
    if command.params:
        rows = (parameter_row(name, parameter) for parameter in command.params)
        yield table(("Argument", "Default", "Meaning"), rows)
    if example := (command.epilog or "").partition("Example: ")[2]:
        yield f"```sh\n{example}\n```"
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*words, word))


def study_file() -> Blocks:
    yield "# Study file"
    yield "[Write a study file](../../guides/study.md) has an example. An unknown key is a mistake."
    yield keys(definition.Study)
    yield "## Variables"
    yield "Each entry of `[features]`, `[inputs]` and `[outcomes]` has a `type`. A column may add:"
    yield keys(variables.Variable)
    kinds = (variables.Number, variables.Binary, variables.Category, variables.Ordinal)
    for kind in (*kinds, variables.Date, CountOutcome, SurvivalOutcome):
        (name,) = get_args(kind.model_fields["type"].annotation)
        yield f'### `type = "{name}"`'
        yield described(kind.__name__, kind.__doc__)
        if kind.model_fields.keys() - (common := {"type", *variables.Variable.model_fields}):
            yield keys(kind, without=common)
    for heading, schema in {
        "## `[columns]`": definition.ColumnRoles,
        "## Each entry of `[population]`": definition.Attribute,
        "## `[cohort]`": definition.Cohort,
        "## `[model]`": definition.ModelChoice,
        "## `[privacy]`": definition.Privacy,
        "## `[report]`": definition.Report,
        "## `[synopsis]`": definition.SynopsisChoice,
        "## `[omop]`": omop.Omop,
        "### `index`": omop.IndexEvent,
        "### Each entry of `[omop.features]`": omop.OmopFeature,
        "### Each entry of `[omop.outcomes]`": omop.OmopOutcome,
    }.items():
        yield from (heading, keys(schema))


def methods() -> Blocks:
    yield "# Methods and baselines"
    yield table(
        ("Method", "Model", "Outcomes", "Runs with noise"),
        (
            (f"`{name}`", own.summary, ", ".join(own.outcome_types), "yes" if own.private else "no")
            for name, own in METHODS.items()
        ),
    )
    yield "A method's settings go in the study file, in a table named as `[model.joint]` is."
    for settings in dict.fromkeys(own.settings_type for own in METHODS.values()):
        names = [name for name, own in METHODS.items() if own.settings_type is settings]
        yield from (f"## {' and '.join(f'`{name}`' for name in names)}", keys(settings))
        if "transformer" in names:
            yield f"The `paper` preset has {assignments(PAPER)}."
    yield "## Variants"
    yield "`compare` and `experiment` also know these names."
    rows = ((f"`{name}`", f"`{of}`", assignments(own)) for name, (of, own) in VARIANTS.items())
    yield table(("Name", "Method", "Settings"), rows)
    yield "## Baselines"
    yield "These exist only in `compare` and `experiment`, and have no privacy."
    yield table(
        ("Name", "Model", "Outcomes", "Pools the rows", "Needs"),
        (
            (
                f"`{name}`",
                own.summary,
                ", ".join(own.outcome_types),
                "yes" if own.pooled else "no",
                own.extra and f"`fedgrove[{own.extra}]`",
            )
            for name, own in BASELINES.items()
        ),
    )


def assignments(settings: dict[str, Any]) -> str:
    return ", ".join(f"`{key} = {json.dumps(value)}`" for key, value in settings.items())


def mapping() -> Blocks:
    yield "# Mapping"
    yield (
        "The mapping for `ward.csv` is `ward.mapping.toml`. Columns go by the study's names for "
        "them. [Prepare a table](../../guides/data.md) has examples."
    )
    yield from (keys(SiteMapping), "## An `.omop` file", keys(OmopSource))


def call(level: str, name: str, function: Any) -> Blocks:
    parameters = [
        own.replace(annotation=own.empty)
        for own in inspect.signature(function).parameters.values()
        if own.name != "self"
    ]
    yield f"{level} `{name}`"
    yield f"```python\n{name}{inspect.Signature(parameters)}\n```"
    yield described(name, function.__doc__)


def members(owner: type) -> Blocks:
    for name in vars(owner).get("__dataclass_fields__", ()):
        if not name.startswith("_"):
            yield from (f"### `{owner.__name__}.{name}`", meaning(owner, name))
    for name, member in vars(owner).items():
        title = f"{owner.__name__}.{name}"
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield from (f"### `{title}`", described(title, member.__doc__))
        elif inspect.isfunction(member):
            yield from call("###", title, member)


def python() -> Blocks:
    yield "# Python interface"
    yield (
        "These are in the package `fedgrove`, and [Work from Python](../../guides/python.md) shows "
        "them in use. `outcome` can be left out when the study leaves no choice."
    )
    public = [getattr(fedgrove, name) for name in fedgrove.__all__]
    for function in filter(inspect.isfunction, public):
        yield from call("##", function.__name__, function)
    frozen = (
        estimators.Classifier,
        estimators.Regressor,
        estimators.CountRegressor,
        estimators.SurvivalEstimator,
    )
    for owner in (*filter(inspect.isclass, public), *frozen):
        yield from (f"## `{owner.__name__}`", described(owner.__name__, owner.__doc__))
        if owner is not fedgrove.Study:  # its keys have their own page
            yield from members(owner)


def json_files() -> Blocks:
    yield "# JSON files"
    yield (
        "A figure is `{value, low, high}`, with a 95% interval, or null where it is "
        "[withheld](../../explanation/statistics.md). [Files](../files.md) describes the others."
    )
    yield from ("## `run.json`", fields(RunRecord))
    yield from ("A training run adds:", fields(RunSummary, without=RunRecord.model_fields))
    yield from ("`describe` adds:", fields(DescriptionSummary, without=RunRecord.model_fields))
    yield from ("Each entry of `history` has:", fields(Round))
    yield from ("`analyse` adds:", fields(ProtocolSummary, without=RunRecord.model_fields))
    yield from ("## `validation.json`", fields(ValidationSummary))
    yield from ("## `summary.json`", fields(SiteSummary))
    yield from ("Each entry of `own_model` and `as_delivered` has:", fields(Check))
    yield from ("## `sent.jsonl`", "A line for each message that left a site.", fields(Sent))
    yield from ("Each entry of `sums` has:", fields(SentSum))


def codes() -> Blocks:
    yield "# Codes and limits"
    yield "## Codes"
    yield "A site that declines a request sends only one of these, and keeps the detail in its log."
    rows = ((code.label, code.meaning, meaning(Code, code.name)) for code in Code)
    yield table(("Code", "Meaning", "For the site's operator"), rows)
    yield "Logs from release 0.1.0 may also hold FG105, a changed table, and FG106, a held run."
    yield "## Limits"
    largest = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    yield table(("At most", "Of"), ((f"{n:,}", meaning(limits, of)) for of, n in largest.items()))


PAGES = {
    "commands.md": commands,
    "study-file.md": study_file,
    "methods.md": methods,
    "mapping.md": mapping,
    "python.md": python,
    "json.md": json_files,
    "codes.md": codes,
}


def pages() -> dict[Path, str]:
    return {FOLDER / name: "\n\n".join([NOTICE, *page()]) + "\n" for name, page in PAGES.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
