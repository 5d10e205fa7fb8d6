"""Count the hand-set numbers in `joint`, the regressions, the stages and the outcomes.

    python benchmarks/hand_set.py [CHECKOUT] [--list]

A named number is an upper-case constant whose definition holds a numeric literal, and it counts
once. An inline number is any other literal but 0, 1, 2 and ½, which are nearly always algebra.
Indices and axes are not counted. CHECKOUT may be that of an earlier release.
"""

import argparse
import ast
from collections.abc import Iterator
from pathlib import Path

PARTS = {
    "joint": ("methods/joint",),
    "regressions": ("methods/regression",),
    "stages": ("stages",),
    # Release 0.2.0 kept the measures of performance among the outcomes.
    "outcomes": ("outcomes", "metrics"),
}
APART = "stages/synopsis"
"""This stage trains no model, so it has a line of its own."""
ALGEBRA = (0, 1, 2, 0.5)


def literals(node: ast.AST) -> Iterator[ast.Constant]:
    """Yield the numbers in this node, other than indices and axes."""
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield node
    elif isinstance(node, ast.Subscript):
        yield from literals(node.value)
    elif not (isinstance(node, ast.keyword) and node.arg == "axis"):
        for child in ast.iter_child_nodes(node):
            yield from literals(child)


def numbers(file: Path) -> Iterator[tuple[str, int, object]]:
    """Yield each number's kind, its line, and its name or value."""
    for statement in ast.parse(file.read_text(encoding="utf-8")).body:
        targets = getattr(statement, "targets", [getattr(statement, "target", None)])
        names = [node.id for t in targets if t for node in ast.walk(t) if type(node) is ast.Name]
        values = list(literals(statement))
        if values and names and all(name.isupper() for name in names):
            yield from (("named", statement.lineno, name) for name in names)
        else:
            inline = (value for value in values if value.value not in ALGEBRA)
            yield from (("inline", value.lineno, value.value) for value in inline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", nargs="?", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--list", action="store_true", help="show each number too")
    options = parser.parse_args()
    package = options.checkout / "shared/fedgrove_shared"
    apart = set((package / APART).rglob("*.py"))
    files = {
        part: {file for folder in folders for file in (package / folder).rglob("*.py")} - apart
        for part, folders in PARTS.items()
    }
    files |= {"in all": set().union(*files.values()), APART: apart}
    for part, of_part in files.items():
        found = [(file, *number) for file in sorted(of_part) for number in numbers(file)]
        named = sum(kind == "named" for _, kind, _, _ in found)
        print(f"{part}: {len(found)}, of which {named} are named")
        if options.list and part in PARTS:
            for file, _, line, value in found:
                print(f"  {file.relative_to(package)}:{line} {value}")


if __name__ == "__main__":
    main()
