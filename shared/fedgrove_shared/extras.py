"""The optional packages. Each is installed by an extra named after the method that needs it."""

from importlib.util import find_spec

from fedgrove_shared.errors import UserError

PACKAGES = {"transformer": "torch", "xgboost": "xgboost"}


def has_extra(method: str) -> bool:
    """Return whether a method's extra is installed, or it needs none."""
    return method not in PACKAGES or find_spec(PACKAGES[method]) is not None


def require_extra(method: str, needed_by: str | None = None) -> None:
    if not has_extra(method):
        raise UserError(
            f"{needed_by or method} needs the optional package {PACKAGES[method]}. "
            f'Install it with: pip install "fedgrove[{method}]"'
        )
