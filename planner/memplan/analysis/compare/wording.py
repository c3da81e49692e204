"""A comparison in words. Names are as the files give them, so whoever prints these must escape them."""

from collections.abc import Collection, Mapping
from typing import Any

from memplan.analysis.compare.changes import Change
from memplan.analysis.compare.comparison import Comparison, KeptAlive, MemoryChange
from memplan.analysis.compare.names import ShownNames
from memplan.model.plans import Plan
from memplan.model.registry import all_passes
from memplan.model.wording import GRAPH_FILE, is_only_default, memory_words
from memplan.util.errors import listed, quoted

_READERS_NAMED = 3
_KINDS = {
    "longer": "longer lifetime",
    "shorter": "shorter lifetime",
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


def register_noun(comparison: Comparison) -> str:
    """A baseline does not record its model's format, so the other side may have to tell."""
    new = comparison._new_names.nouns
    return (comparison._old_names.nouns if new == GRAPH_FILE else new).register


def shown_names(comparison: Comparison, change: Change) -> tuple[str, str]:
    """Its layer and its register."""
    names = comparison._old_names if change.kind == "removed" else comparison._new_names
    return names.layer(change.layer), names.register(change.register)


def memories_of(comparison: Comparison) -> list[str]:
    return [memory.memory for memory in comparison.memories]


def memory_subject(memory: str, memories: Collection[str]) -> str:
    """For the start of a sentence."""
    words = memory_words(memory, memories)
    return words[0].upper() + words[1:]


def memory_cell(memory: str, memories: Collection[str]) -> str:
    return "" if is_only_default(memory, memories) else memory


def describe_arena_change(comparison: Comparison, memory: MemoryChange) -> str:
    verb = "grew" if memory.delta > 0 else "shrank"
    figures = f"{abs(memory.delta):,} B ({percent(memory)}), from {memory.old_bytes:,} to {memory.new_bytes:,} B"
    return f"{memory_subject(memory.memory, memories_of(comparison))} {verb} by {figures}."


def describe_cause(comparison: Comparison, memory: MemoryChange) -> str:
    """Why an arena grew."""
    live, noun, names = memory.new_live_bytes - memory.old_live_bytes, register_noun(comparison), comparison._new_names
    if memory.runtime_delta > max(live, 0):
        cause = _describe_runtime_growth(comparison, memory.runtime_delta, noun)
        if live <= 0:
            return f"{cause} No {noun} at the peak explains it, so there is no layer to name."
        start = f", starting at {_places(memory.layers, names)}" if memory.layers else ""
        return f"{cause} The {noun}s at the peak take {live:,} B more too{start}."
    if live <= 0:
        return f"Only the packing changed: {memory.new_live_bytes:,} B are live at the peak, no more than before."
    if memory.layers:
        start = f"The growth starts at {_places(memory.layers, names)}."
    else:
        start = f"No {noun} at the peak is larger or lives longer, but more of them are now live together."
    sentences = [start, f"At the peak, {live:,} B more are live."]
    if memory.packing_delta:
        sentences.append(f"The unused space between {noun}s changed by {signed(memory.packing_delta)} B.")
    if memory.runtime_delta:
        sentences.append(f"The runtime's own needs changed by {signed(memory.runtime_delta)} B.")
    return " ".join([*sentences, *(_why_alive(kept, noun, names) for kept in memory.kept_alive[:_READERS_NAMED])])


def _describe_runtime_growth(comparison: Comparison, delta: int, noun: str) -> str:
    old, new = comparison.old.runtime.tail_bytes, comparison.new.runtime.tail_bytes
    if old is not None and new is not None and 2 * (new - old) > delta:
        return (
            f"TFLite Micro's own records take {new - old:,} B more. It keeps one for every operator and tensor, so "
            "they grow when a model has more layers or more channels."
        )
    return (
        f"The runtime needs {delta:,} B more beside the {noun}s that memplan places, such as for its bookkeeping, or "
        "for a subgraph that the main graph never calls."
    )


def _why_alive(kept: KeptAlive, noun: str, names: ShownNames) -> str:
    register, reader = quoted(names.register(kept.register)), quoted(names.layer(kept.reader))
    reading = "now reads it" if kept.is_new_reader else "now reads it later"
    return f"{noun.capitalize()} {register} is kept alive because layer {reader} {reading}."


def _places(layers: Collection[str], names: ShownNames) -> str:
    noun = "the input" if all(map(names.is_input, layers)) else "layer"
    return f"{noun}{'s' * (len(layers) > 1)} {listed(map(names.layer, layers), 3)}"


def settings_of(plan: Plan) -> dict[str, Any]:
    """All that shapes a plan beside its model. A capacity only says when the search may stop."""
    settings = dict.fromkeys(all_passes(), False) | {"target": None} | plan.options.as_given()
    del settings["capacity"]
    return settings | {"dims": dict(plan.graph.dims), "align": plan.graph.alignment, "execution": plan.graph.execution}


def describe_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A phrase for each that differs."""
    return [f"{key} was {_setting(old[key])}, now {_setting(new[key])}" for key in old if old[key] != new[key]]


def _setting(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not set" if value in (None, {}) else quoted(value)


def describe_changes(comparison: Comparison) -> list[str]:
    """A line for each memory that changed."""
    changed = [memory for memory in comparison.memories if memory.delta]
    if not changed:
        noun = register_noun(comparison)
        return ["No change." if comparison.same else f"Some {noun}s changed, but the same number of bytes is needed."]
    causes = (f" {describe_cause(comparison, memory)}" if memory.delta > 0 else "" for memory in changed)
    return [describe_arena_change(comparison, memory) + cause for memory, cause in zip(changed, causes, strict=True)]
