"""A plan as C macros, for runtimes of people's own making."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from memplan.formats import Format
from memplan.lifetimes.edges import runtime_edges
from memplan.lifetimes.storages import map_storages
from memplan.model.graph import Register
from memplan.model.plans import Plan
from memplan.model.registry import MODEL, ORDER, TASKS, all_passes, flag_of
from memplan.model.wording import memory_words

_LONGEST_NAME = 80


def write_header(plan: Plan, path: Path) -> bytes:
    """The file's name prefixes every macro."""
    prefix = _identifier(path.name.split(".")[0]).upper().lstrip("_0123456789") or "MEMPLAN"
    lines = [
        "/* Made by memplan, and verified. Offsets are bytes from the start of the arena. */",
        f"/* It is safe only under {plan.graph.execution} execution, with the tasks in the order of {prefix}_TASKS. */",
        *_rewrite_lines(plan),
        *_head_lines(plan, prefix),
        *(f"/* {_comment(note)} */" for note in (*plan.graph.notes, *(f"Check that {a}." for a in plan.assumptions))),
        f"#ifndef {prefix}_H",
        f"#define {prefix}_H",
        *_memory_lines(plan, prefix),
        *_id_lines(plan, prefix),
        *_task_lines(plan, prefix),
        *_wait_lines(plan, prefix),
        "",
        "#endif",
    ]
    return "\n".join([*lines, ""]).encode("ascii")


def _rewrite_lines(plan: Plan) -> Iterator[str]:
    changed = [record.get("pass") for record in plan.passes if isinstance(record, Mapping) and record.get("changed")]
    passes = [one for one in all_passes().values() if one.changes in (ORDER, TASKS, MODEL) and one.name in changed]
    if flags := [flag_of(one.name) for one in passes]:
        yield (
            f"/* {', '.join(flags)} changed the tasks or their order. "
            "These offsets are unsafe for the original program. */"
        )
    if any(one.changes == MODEL for one in passes):
        yield "/* They are for the model that the same command writes with -o tiled.tflite. */"


def _head_lines(plan: Plan, prefix: str) -> Iterator[str]:
    runtime, origin = plan.runtime, plan.graph.origin
    if origin and origin.format_id == "tflite" and runtime.target != "custom":
        whole = "is larger" if runtime.tail_bytes is None else f"takes {runtime.total_bytes} bytes"
        yield f"/* {prefix}_ARENA_BYTES is the head alone. TFLite Micro's whole tensor_arena {whole}. */"


def _memory_lines(plan: Plan, prefix: str) -> Iterator[str]:
    registers = [register for register in plan.graph.registers if register.id in plan.placements]
    names = _distinct(register.name or register.id for register in registers)
    for (name, memory), word in zip(plan.memories.items(), _distinct(plan.memories), strict=True):
        arena = f"{prefix}_ARENA" if len(plan.memories) == 1 else f"{prefix}_ARENA_{word}"
        yield f"\n/* In {_comment(memory_words(name, plan.memories))} */"
        yield f"#define {arena}_BYTES {memory.bytes}"
        yield f"#define {arena}_ALIGNMENT {memory.alignment}"
        for register, macro in zip(registers, names, strict=True):
            if register.memory == name:
                offset = plan.placements[register.id].offset
                yield f"#define {prefix}_OFFSET_{macro} {offset} /* {_comment(_description(register))} */"
                yield f"#define {prefix}_BYTES_{macro} {register.bytes}"
                if register.register_num > 1:
                    yield f"#define {prefix}_COPIES_{macro} {register.register_num}"


def _description(register: Register) -> str:
    return register.id + (f", a view of {register.view_of}: no data is moved" if register.view_of else "")


def _id_lines(plan: Plan, prefix: str) -> Iterator[str]:
    """A converter's names can be hundreds of characters long, where an id is short."""
    registers = [register for register in plan.graph.registers if register.id in plan.placements]
    yield "\n/* The same registers by id */"
    for register, word in zip(registers, _id_words([register.id for register in registers]), strict=True):
        yield f"#define {prefix}_ID_OFFSET_{word} {plan.placements[register.id].offset}"
        yield f"#define {prefix}_ID_BYTES_{word} {register.bytes}"
        if register.register_num > 1:
            yield f"#define {prefix}_ID_COPIES_{word} {register.register_num}"


def _task_lines(plan: Plan, prefix: str) -> Iterator[str]:
    tasks = plan.graph.tasks
    yield "\n/* X(position, chain) for each task */"
    rows = (f"X({index}, {task.chain_id}) /* {_comment(task.id)} */" for index, task in enumerate(tasks))
    yield _list_macro(f"{prefix}_TASKS", rows)
    yield "\n/* X(position, chain, name) for each task. Call your kernels from this, and they follow any new order. */"
    named = enumerate(zip(tasks, _id_words([task.id for task in tasks]), strict=True))
    yield _list_macro(f"{prefix}_NAMED_TASKS", (f"X({at}, {task.chain_id}, {word})" for at, (task, word) in named))


def _wait_lines(plan: Plan, prefix: str) -> Iterator[str]:
    yield "\n/* X(from, to): the task at `to` must wait until `from` has finished, mostly to read its result. */"
    if plan.graph.execution == "sequential":
        yield "/* Each chain runs its own tasks in order, so only the waits between chains are listed. */"
    elif plan.graph.execution == "pipelined":
        yield "/* These hold within one iteration. Pipelined execution has further rules between iterations. */"
    yield _list_macro(f"{prefix}_EDGES", (f"X({source}, {target})" for source, target in _edges(plan)))
    yield "\n/* X(from, to, lag): the task at `to`, in iteration i + lag, must wait until `from` has finished i. */"
    yield f"/* These are the waits that the plan adds. They come on top of those in {prefix}_EDGES. */"
    position = {task.id: index for index, task in enumerate(plan.graph.tasks)}
    waits = (f"X({position[ctrl.source]}, {position[ctrl.target]}, {ctrl.lag})" for ctrl in plan.ctrl_registers)
    yield _list_macro(f"{prefix}_CTRL_REGISTERS", waits)


def _edges(plan: Plan) -> list[tuple[int, int]]:
    """Those within one iteration that the order of a chain does not already give."""
    chains, is_ordered = [task.chain_id for task in plan.graph.tasks], plan.graph.execution == "sequential"
    edges = runtime_edges(map_storages(plan.graph))
    within = edges[(edges < len(chains)).all(axis=1)].tolist()
    return sorted({(one, other) for one, other in within if not (is_ordered and chains[one] == chains[other])})


def _list_macro(name: str, rows: Iterable[str]) -> str:
    return " \\\n  ".join([f"#define {name}(X)", *rows])


def _id_words(ids: Sequence[str]) -> list[str]:
    """Ids that reduce to one word are numbered in sorted order, so that a new order of tasks cannot swap them."""
    in_order = sorted(ids, key=lambda name: (name != _identifier(name), name))
    words = dict(zip(in_order, _distinct(in_order), strict=True))
    return [words[name] or "_" for name in ids]


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name[-_LONGEST_NAME:]).strip("_")


def _distinct(names: Iterable[str]) -> list[str]:
    """A name that is already taken gets a number after two underscores, which no other name has."""
    uses: dict[str, int] = {}
    words = []
    for word in map(_identifier, names):
        uses[word] = uses.get(word, 0) + 1
        words.append(word if uses[word] == 1 else f"{word}__{uses[word]}")
    return words


def _comment(text: str) -> str:
    """Nothing that could end the comment, open another, or join lines."""
    return re.sub(r"[^ -~]|[*?\\]", "_", text[:300])


FORMAT = Format(id="c-header", title="a C header", suffixes=(".h",), write=write_header)
