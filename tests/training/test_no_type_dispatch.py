"""`training/` is told what to do by `api/`, and never tests the class of a glie object."""

import ast
import builtins
from pathlib import Path

import pytest

import glie

PACKAGE = Path(glie.__file__).parent / "training"
SOURCE_PATHS = sorted(PACKAGE.rglob("*.py"))


def find_type_dispatch(source):
    """Return the lines that test for a class other than a built-in one, or probe an attribute."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.MatchClass):
            classes = node.cls
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            classes = node.args[1]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("hasattr", "getattr"):
            lines.append(node.lineno)
            continue
        else:
            continue
        names = {name.id for name in ast.walk(classes) if isinstance(name, ast.Name)}
        if not names <= vars(builtins).keys():
            lines.append(node.lineno)
    return lines


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("isinstance(x, MDP)", [1]),
        ("isinstance(x, tuple | mdp.MDP)", [1]),
        ("hasattr(x, 'q')", [1]),
        ("match x:\n case Run(): pass", [2]),
        ("isinstance(x, tuple | KeyboardInterrupt)", []),
    ],
)
def test_checker_finds_type_dispatch(source, expected):
    assert find_type_dispatch(source) == expected


def test_training_has_no_type_dispatch():
    assert len(SOURCE_PATHS) > 10
    violations = {
        path.name: lines for path in SOURCE_PATHS if (lines := find_type_dispatch(path.read_text()))
    }
    assert violations == {}


def test_training_imports_nothing_specific_to_tiles():
    imports = [
        ast.unparse(node)
        for path in SOURCE_PATHS
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert [line for line in imports if "tile" in line.lower() or "tiling" in line.lower()] == []
