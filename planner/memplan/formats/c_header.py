"""A plan as C macros, for runtimes of people's own making."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from memplan.formats import Format
from memplan.model.plans import Plan
from memplan.model.registry import ORDER, TASKS, all_passes, flag_of
from memplan.model.wording import memory_words

_LONGEST_NAME = 80


def write_header(plan: Plan, path: Path) -> bytes:
    """The file's name prefixes every macro."""
    prefix = _identifier(path.name.split(".")[0]).upper().lstrip("_0123456789") or "MEMPLAN"
    lines = [
        "/* Made by memplan, and verified. Offsets are bytes from the start of the arena. */",
        f"/* It is safe only under {plan.graph.execution} execution, with the tasks in the order of {prefix}_TASKS. */",
        *_rewrite_lines(plan),
        *(f"/* {_comment(note)} */" for note in (*plan.graph.notes, *(f"Check that {a}." for a in plan.assumptions))),
        f"#ifndef {prefix}_H",
        f"#define {prefix}_H",
        *_memory_lines(plan, prefix),
        *_task_lines(plan, prefix),
        "",
        "#endif",
    ]
    return "\n".join([*lines, ""]).encode("ascii")


def _rewrite_lines(plan: Plan) -> Iterator[str]:
    changed = [record.get("pass") for record in plan.passes if isinstance(record, Mapping) and record.get("changed")]
    if flags := [flag_of(p.name) for p in all_passes().values() if p.changes in (ORDER, TASKS) and p.name in changed]:
        yield (
            f"/* {', '.join(flags)} changed the tasks or their order. "
            "These offsets are unsafe for the original program. */"
        )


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
                yield f"#define {prefix}_OFFSET_{macro} {offset} /* {_comment(register.id)} */"
                yield f"#define {prefix}_BYTES_{macro} {register.bytes}"
                if register.register_num > 1:
                    yield f"#define {prefix}_COPIES_{macro} {register.register_num}"


def _task_lines(plan: Plan, prefix: str) -> Iterator[str]:
    tasks = plan.graph.tasks
    position = {task.id: index for index, task in enumerate(tasks)}
    yield "\n/* X(position, chain) for each task */"
    rows = (f"X({index}, {task.chain_id}) /* {_comment(task.id)} */" for index, task in enumerate(tasks))
    yield " \\\n  ".join([f"#define {prefix}_TASKS(X)", *rows])
    yield "\n/* X(from, to, lag): the task at `to`, in iteration i + lag, must wait until `from` has finished i */"
    waits = (f"X({position[ctrl.source]}, {position[ctrl.target]}, {ctrl.lag})" for ctrl in plan.ctrl_registers)
    yield " \\\n  ".join([f"#define {prefix}_CTRL_REGISTERS(X)", *waits])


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
