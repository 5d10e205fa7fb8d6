"""Reading a TOML file that a person wrote, and saying all that is wrong with it at once."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedgrove_shared.errors import UserError
from fedgrove_shared.schema import R, Schema
from fedgrove_shared.spelling import suggestion

_PLAIN_WORDS = {
    "missing": "is missing",
    "float_parsing": "must be a number",
    "union_tag_not_found": "needs a type",
    "union_tag_invalid": "type is {tag!r}, and must be one of {expected_tags}",
    "too_short": "needs at least {min_length}, and has {actual_length}",
    "too_long": "takes at most {max_length}, and has {actual_length}",
    "tuple_type": "must be a list in [square brackets]",
    "string_too_short": "cannot be empty",
    "bool_parsing": "must be true or false",
    "string_type": 'must be text in "quotes"',
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "model_attributes_type": 'must be a table, such as {{ type = "binary" }}',
    "value_error": "{error}",
}
_PASTED = {
    "```": "a line of ```, which does not belong in the file",
    "“": 'curly quotes, where TOML needs straight "quotes"',
    "\u00a0": "a non-breaking space, as text copied from a page can",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = next((f" It has {words}." for sign, words in _PASTED.items() if sign in text), "")
        raise UserError(f"{path} is not valid TOML: {error}.{hint}") from None


def load_toml(path: Path, schema_type: type[R]) -> R:
    """Validators get the file's folder as their context, for the paths that it names."""
    try:
        return schema_type.model_validate(read_toml(path), context=path.parent)
    except ValidationError as error:
        raise refusal(path, in_plain_words(error, schema_type)) from None


def refusal(source: Path | str, problems: Sequence[str]) -> UserError:
    if len(problems) == 1:
        return UserError(f"{source}: {problems[0]}")
    return UserError("\n  ".join([f"{source} has {len(problems)} problems:", *problems]))


def in_plain_words(
    error: ValidationError, schema_type: type[Schema], table: str | None = None
) -> list[str]:
    """Return one line for each problem, as `[table] key: what is wrong`."""
    schema = schema_type.model_json_schema()
    parts = [schema, *schema.get("$defs", {}).values()]
    known_keys = {key for part in parts for key in part.get("properties", {})}
    tags = {part.get("properties", {}).get("type", {}).get("const") for part in parts}
    lines = []
    for problem in error.errors():
        # Pydantic puts a variable's type after its name, as if it were a key.
        path = [key for i, key in enumerate(problem["loc"]) if i != 2 or key not in tags]
        if problem["type"] == "extra_forbidden":
            key = str(path[-1])
            words = "is not a setting here" + suggestion(key, known_keys - {key})
        elif template := _PLAIN_WORDS.get(problem["type"]):
            words = template.format(**problem.get("ctx", {}))
        else:
            words = problem["msg"].replace("Input should", "must")
        place = _place([table, *path] if table else path)
        lines += [f"{place}: {line}" if place else line for line in words.splitlines()]
    return lines


def _place(path: Sequence[str | int]) -> str:
    keys = [f", entry {key + 1}" if isinstance(key, int) else f".{key}" for key in path]
    if len(path) > 1 and isinstance(path[1], str):
        return f"[{path[0]}] " + "".join(keys[1:])[1:]
    return "".join(keys)[1:]
