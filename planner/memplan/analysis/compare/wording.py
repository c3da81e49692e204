"""A comparison in words. Names are as the files give them, so whoever prints these must escape them."""

from collections.abc import Mapping, Sequence
from typing import Any

from memplan.analysis.compare.changes import Change
from memplan.analysis.compare.comparison import Comparison, KeptAlive, MemoryChange
from memplan.model.plans import Plan
from memplan.model.registry import all_passes
from memplan.util.errors import listed, quoted

_READERS_NAMED = 3
_KINDS = {
    "longer": "lives longer",
    "shorter": "dies sooner",
    "unshared": "shares less",
    "shared": "shares more",
    "unchanged": "now at the peak",
}


def signed(delta: int) -> str:
    return f"{delta:+,}" if delta else "0"


def percent(memory: MemoryChange) -> str:
    if not memory.old_bytes:
        return "new" if memory.delta else ""
    share = memory.delta / memory.old_bytes
    return "" if not share else f"{share:+.2%}" if abs(share) >= 0.00005 else f"{share * 100:+.1g}%"


def kind_text(change: Change) -> str:
    return _KINDS.get(change.kind, change.kind)


def describe_arena_change(memory: MemoryChange) -> str:
    verb = "grew" if memory.delta > 0 else "shrank"
    figures = f"{abs(memory.delta):,} B ({percent(memory)}), from {memory.old_bytes:,} to {memory.new_bytes:,} B"
    return f"Memory {listed([memory.memory])} {verb} by {figures}."


def describe_cause(memory: MemoryChange) -> str:
    """Why an arena grew."""
    live = memory.new_live_bytes - memory.old_live_bytes
    if memory.runtime_delta > max(live, 0):
        return f"The runtime needs {memory.runtime_delta:,} B more for its own records or for uncalled subgraphs."
    if live <= 0:
        return f"Only the packing changed: {memory.new_live_bytes:,} B are live at the peak, no more than before."
    packing = f", and the packing accounts for {signed(memory.packing_delta)} B" if memory.packing_delta else ""
    runtime = f" The runtime's own needs changed by {signed(memory.runtime_delta)} B." if memory.runtime_delta else ""
    peak = f"{live:,} B more are live at the peak{packing}.{runtime}"
    if not memory.layers:
        return f"No register at the peak is larger or lives longer, but they now meet: {peak}"
    readers = map(_why_alive, memory.kept_alive[:_READERS_NAMED])
    return " ".join([f"The growth starts at {_layers(memory.layers)}: {peak}", *readers])


def _why_alive(kept: KeptAlive) -> str:
    reading = "now reads it" if kept.is_new_reader else "now reads it later"
    return f"Register {quoted(kept.register)} is kept alive because layer {quoted(kept.reader)} {reading}."


def _layers(names: Sequence[str]) -> str:
    return f"{'layer' if len(names) == 1 else 'layers'} {listed(names, 3)}"


def settings_of(plan: Plan) -> dict[str, Any]:
    """All that shapes a plan beside its model. A capacity only says when the search may stop."""
    settings = dict.fromkeys(all_passes(), False) | {"target": None} | plan.options.as_given()
    del settings["capacity"]
    return settings | {"dims": dict(plan.graph.dims), "align": plan.graph.alignment, "execution": plan.graph.execution}


def describe_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A phrase for each that differs."""
    return [f"{key} was {quoted(old[key])}, now {quoted(new[key])}" for key in old if old[key] != new[key]]


def describe_changes(comparison: Comparison) -> list[str]:
    """A line for each memory that changed."""
    changed = [memory for memory in comparison.memories if memory.delta]
    if not changed:
        return ["No change." if comparison.same else "Registers changed, but no arena did."]
    return [describe_arena_change(m) + (f" {describe_cause(m)}" if m.delta > 0 else "") for m in changed]
