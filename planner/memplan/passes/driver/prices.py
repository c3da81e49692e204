"""What the passes between two plans cost, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from memplan.model.plans import Plan
from memplan.model.registry import ORDER, TASKS, all_passes
from memplan.passes.costs import task_costs

_EAGER = "eager PyTorch runs the operators as the program gives them"


def describe_price(before: Plan, after: Plan, records: Sequence[Mapping[str, Any]]) -> str:
    taken = [record for record in records if record["changed"]]
    if not taken:
        return _why_no_gain(after, records[0])
    parts = [
        *dict.fromkeys(filter(None, (record.get("costs") or all_passes()[record["pass"]].price for record in taken)))
    ]
    if after.summary.arena_bytes == before.summary.arena_bytes:
        parts.insert(0, "no bytes saved")
    if extra := sum(record.get("extra_cost", 0) for record in taken):
        parts.append(f"{extra / (sum(task_costs(before.graph)) or extra):+.1%} computation")
    if added := len(after.ctrl_registers) - len(before.ctrl_registers):
        parts.append(f"{added:+,} wait{'' if abs(added) == 1 else 's'} between tasks")
    for record in (record for record in taken if "time_after" in record):
        parts.append(f"time per iteration from {_time(record['time_before'])} to {_time(record['time_after'])}")
    return ", ".join(parts) or "free"


def _time(amount: float) -> str:
    return f"{amount:,.0f}" if 1e5 <= amount < 1e18 else f"{amount:,.6g}"


def _why_no_gain(plan: Plan, record: Mapping[str, Any]) -> str:
    if not record.get("tried", True):
        return "not tried, for lack of time"
    step, tasks, obstacle = all_passes()[record["pass"]], plan.graph.tasks, record.get("obstacle")
    if not obstacle and step.changes in (ORDER, TASKS) and tasks and all(task.effects for task in tasks):
        is_eager = plan.options.target == "torch"
        obstacle = _EAGER if is_eager else "nothing may move, because of control flow or side effects"
    obstacle = obstacle or step.obstacle(plan)
    return f"no gain: {obstacle}" if obstacle else "no gain"
