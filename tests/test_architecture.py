import ast

import memplan
from places import ROOT

LIBRARY = ROOT / "planner" / "memplan"


def imported_by(folder):
    nodes = (node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    return {
        f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".")
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


def test_the_verifier_uses_none_of_the_planner():
    ours = {name.split(".")[1] for name in imported_by(LIBRARY / "verifier") if name.startswith("memplan.")}
    assert ours <= {"_native", "bulk", "errors", "model", "paths", "verifier"}


def test_the_library_knows_neither_the_views_nor_the_command():
    assert not [name for name in imported_by(LIBRARY) if name.startswith(("memplan_viz", "memplan_cli"))]


def test_no_module_has_the_name_of_an_export():
    assert not {path.stem for path in LIBRARY.rglob("*")}.intersection(memplan.__all__)
