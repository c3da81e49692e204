"""A placement that a file came with."""

from dataclasses import dataclass

from memplan.model.faults import Fault
from memplan.model.plans import Plan


@dataclass(frozen=True)
class Stored:
    maker: str
    plan: Plan
    faults: tuple[Fault, ...] = ()  # in what the format records beyond our own model, such as block sizes
    assumptions: tuple[str, ...] = ()
