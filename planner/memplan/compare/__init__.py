"""Plan x Plan -> what differs, and why an arena grew."""

from memplan.compare.changes import Change
from memplan.compare.comparison import Comparison, MemoryChange, compare_plans
from memplan.compare.footprint import Buffer

__all__ = ["Buffer", "Change", "Comparison", "MemoryChange", "compare_plans"]
