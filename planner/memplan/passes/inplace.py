"""A result takes over the bytes of an operand that dies at its writer. lifetimes/inplace.py chooses which."""

from memplan.model.registry import ALWAYS, LAYOUT, Pass

PASS = Pass(
    name="inplace",
    help="Let results overwrite inputs that allow it.",
    changes=LAYOUT,
    default=ALWAYS,
    applies_to=lambda graph: any(register.may_overwrite for register in graph.registers),
)
