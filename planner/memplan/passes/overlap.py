"""A result lies partly over an operand that dies at its writer. lifetimes/overlap.py finds the candidates."""

from typing import TYPE_CHECKING

from memplan.model.registry import LAYOUT, Pass

if TYPE_CHECKING:
    from memplan.model.plans import Plan


def _obstacle(plan: "Plan") -> str | None:
    if not PASS.applies_to(plan.graph):
        return "no result in this input may overlap its operand"
    return "it needs --mode offsets" if plan.options.mode == "blocks" else None


PASS: Pass = Pass(
    name="overlap",
    help="Let a result lie partly over an input that nothing needs afterwards. This is safe only with the kernels for "
    "which it was planned.",
    changes=LAYOUT,
    price="the plan is safe only with certain kernels",
    applies_to=lambda graph: graph._states("may_overlap"),
    obstacle=_obstacle,
    affects_order=True,
)
