"""Reading and writing a study file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedgrove_shared.files.toml_file import in_plain_words, read_toml, refusal
from fedgrove_shared.methods import METHODS
from fedgrove_shared.spelling import suggestion
from fedgrove_shared.study.definition import Study
from fedgrove_shared.study.derivation import ambiguous_lines

_VARIABLE_TABLES = ("features", "inputs", "outcomes")


def load_study(path: Path) -> Study:
    """Return the study, or a `UserError` that lists every problem with the file."""
    fields = read_toml(path)
    model_problems = list(_model_problems(fields.get("model")))
    try:
        study = Study.model_validate(fields)
    except ValidationError as error:
        problems = [*in_plain_words(error, Study), *_hidden_problems(fields, error)]
        raise refusal(path, problems + model_problems) from None
    if problems := ambiguous_lines(study.derived, study.cohort.where) + model_problems:
        raise refusal(path, problems)
    return study


def _model_problems(model: object) -> Iterator[str]:
    """The settings of every method count, since `--method` can choose any."""
    choices = f"Choose from: {', '.join(METHODS)}"
    for key, value in model.items() if isinstance(model, dict) else ():
        if key == "method":
            if isinstance(value, str) and value not in METHODS:
                yield f"[model] method: there is no method {value!r}. {choices}"
        elif key in METHODS:
            settings_type = METHODS[key].settings_type
            try:
                settings_type.model_validate(value)
            except ValidationError as error:
                yield from in_plain_words(error, settings_type, f"model.{key}")
        elif isinstance(value, dict):
            yield f"[model.{key}]: there is no method {key!r}. {choices}"
        else:
            hint = suggestion(key, ["method"]) or ". Put it under a method, such as [model.joint]"
            yield f"[model] {key}: is not a setting here{hint}"


def _hidden_problems(fields: dict[str, Any], error: ValidationError) -> list[str]:
    """Parts are checked against each other only once each is valid, so try the valid ones."""
    broken = {problem["loc"][:2] for problem in error.errors()}
    if () in broken:
        return []
    rest = {
        table: {key: entry for key, entry in value.items() if (table, key) not in broken}
        for table, value in fields.items()
        if isinstance(value, dict) and (table,) not in broken
    }
    for table, *names in broken:
        if table in _VARIABLE_TABLES and names:
            rest[str(table)][names[0]] = {"type": "binary"}
            rest.get("cohort", {}).get("only", {}).pop(names[0], None)
            rest.get("cohort", {}).pop("where", None)
            rest = {
                table: entries
                for table, entries in rest.items()
                if table not in ("derived", "omop")
            }
            attributes = rest.get("population", {}).items()
            rest["population"] = {k: v for k, v in attributes if v["column"] != names[0]}
    try:
        Study.model_validate({**rest, "name": "valid parts"})
    except ValidationError as later:
        if not any(problem["loc"] for problem in later.errors()):
            return in_plain_words(later, Study)
    return []


def study_text(study: Study, remarks: Mapping[str, str] | None = None) -> str:
    """Return the study as TOML, with a line for each variable, and any remark beside it."""
    import tomlkit  # slow to load, and most commands only read a study

    fields = study.model_dump(exclude_defaults=True)
    document = tomlkit.document()
    document["name"] = fields.pop("name")
    analyses = fields.pop("analysis", ())
    for name, entries in fields.items():
        document[name] = table = tomlkit.table()
        for key, value in entries.items():
            table[key] = entry = tomlkit.item(_on_one_line(value))
            if name in _VARIABLE_TABLES and (remark := (remarks or {}).get(key)):
                entry.comment(remark)
                entry.trivia.comment_ws = "  "
    if analyses:
        document["analysis"] = list(analyses)
    return document.as_string()


def _on_one_line(value: Any) -> Any:
    """Write it as a person would: `type` first, and whole numbers without a point."""
    import tomlkit

    if isinstance(value, dict):
        table = tomlkit.inline_table().add(tomlkit.ws(" "))
        for key in sorted(value, key=lambda key: key != "type"):
            table[key] = _on_one_line(value[key])
        return table.add(tomlkit.ws(" "))
    if isinstance(value, list | tuple):
        return [_on_one_line(entry) for entry in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return value
