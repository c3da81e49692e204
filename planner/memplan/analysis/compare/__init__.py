"""Two plans side by side: what differs, and why an arena grew."""

from memplan.analysis.compare.changes import Change
from memplan.analysis.compare.comparison import Comparison, MemoryChange, compare_plans

__all__ = ["Change", "Comparison", "MemoryChange", "compare_plans"]
