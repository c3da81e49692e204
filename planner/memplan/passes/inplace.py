"""A result takes over the bytes of an operand that dies at its writer. lifetimes/inplace.py chooses which."""

from memplan.model.registry import ALWAYS, LAYOUT, Pass

PASS = Pass(
    name="inplace",
    help="Let an operator write its result over an input that nothing needs afterwards, and let the parts of a split "
    "or a concatenation lie inside the whole.",
    changes=LAYOUT,
    default=ALWAYS,
    applies_to=lambda graph: graph._states("may_overwrite") or graph._states("copy_of"),
)
