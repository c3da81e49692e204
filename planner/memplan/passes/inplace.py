"""A result takes over the bytes of an operand that dies at its writer. lifetimes/inplace.py chooses which."""

from memplan.model.registry import ALWAYS, LAYOUT, Pass

PASS = Pass(
    name="inplace",
    help="Let results overwrite inputs that allow it, and copies lie on their source.",
    changes=LAYOUT,
    default=ALWAYS,
    applies_to=lambda graph: graph._states("may_overwrite") or graph._states("copy_of"),
)
