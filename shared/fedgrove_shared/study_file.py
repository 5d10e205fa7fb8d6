"""Reading a study file."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from fedgrove_shared.errors import UserError
from fedgrove_shared.study import Study


def load_study(path: Path) -> Study:
    try:
        return Study.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, ValidationError) as error:
        raise UserError(f"{path}: {error}") from None
