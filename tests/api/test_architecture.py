"""The layout. The direction of imports is checked by `lint-imports`, from the contracts in pyproject.toml."""

import ast
import tomllib

import memplan
from places import ROOT

LIBRARY = ROOT / "planner" / "memplan"
PACKAGES = {path.parent.name for path in LIBRARY.glob("*/__init__.py")}


def test_no_package_has_the_name_of_an_export():
    assert PACKAGES.isdisjoint(memplan.__all__)


def test_every_module_is_in_a_package_that_has_a_layer():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = {name for row in contracts[0]["layers"] for name in row.split(" | ")}
    assert {f"memplan.{name}" for name in PACKAGES} <= layers
    for package in (LIBRARY, ROOT / "viz" / "memplan_viz"):
        assert [path.name for path in package.glob("*.py")] == ["__init__.py"]


def test_no_test_file_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            assert not any(name.startswith("test_") for name in names), path
