"""Plans mixed graphs with mixed passes, and runs the original and the plan byte by byte.

python tests/support/mixed_seeds.py 100000 --jobs 2
"""

import argparse
import random
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from multiprocessing import Pool

import memplan
from arithmetic import wrong_values
from memplan.arena.devices import choose_device
from memplan.arena.pattern_run import run_patterns
from memplan.verifier import check_plan
from mixed_graphs import mixed_graph, mixed_options

EFFORT = 0.002
ORDERS = 4


def mixed_plan(seed, copies=False):
    document = mixed_graph(seed, copies)
    graph, options = memplan.load(document), mixed_options(seed, document)
    if room := random.Random(f"room {seed}").choice([None, None, 0.6, 0.8, 0.9, 1.3]):
        plain = memplan.plan(graph, effort=0, mode=options["mode"])
        options["capacity"] = {name: int(memory.bytes * room) for name, memory in plain.memories.items()}
    return graph, memplan.plan(graph, effort=EFFORT, threads=1, **options)


def moved_register(plan, rng):
    """The plan with one register, and its views, moved to where another starts, ends or has a copy of it."""
    registers, spots = {register.id: register for register in plan.graph.registers}, dict(plan.placements)
    roots = [r for r in registers.values() if r.id in spots and r.view_of is None and r.bytes]
    copies = [(r, registers[name], at) for r in roots for name, at in r.copy_of if registers[name] in roots]
    if copies and rng.random() < 0.5:
        result, source, at = rng.choice(copies)
        moved, other, start = rng.choice([(result, source, -at), (source, result, at)])
    else:
        moved, other = rng.choice(roots), rng.choice(roots)
        start = rng.choice([0, other.bytes, -moved.bytes, other.bytes - moved.bytes, rng.randrange(other.bytes)])
    offset = max(spots[other.id].offset + start + rng.choice([0, 0, 0, 0, 1, -1]), 0)
    shift, moving = offset - offset % plan.graph.alignment - spots[moved.id].offset, [moved.id]
    for name in moving:
        spots[name] = spots[name]._replace(offset=spots[name].offset + shift)
        moving += [register.id for register in registers.values() if register.view_of == name]
    memories = {
        name: memory._replace(bytes=sum(m.bytes for m in plan.memories.values()) + 1024)
        for name, memory in plan.memories.items()
    }
    return replace(plan, placements=spots, memories=memories)


def judgements(graph, plan, seed):
    """Whether the simulator finds a wrong value, the verifier a lost one, and a pattern run a corrupt one."""
    try:
        is_wrong = bool(wrong_values(graph, plan, seed, ORDERS))
    except AssertionError:  # a kept input was overwritten
        is_wrong = True
    is_refused = any(fault.kind in ("clobber", "inplace") for fault in check_plan(plan).faults)
    return is_wrong, is_refused, bool(run_patterns(plan, choose_device("cpu"), orders=2).corruptions)


def outcomes(seed, copies=False):
    """The passes that changed the plan, or one line that starts with WRONG."""
    try:
        graph, plan = mixed_plan(seed, copies)
        if wrong := wrong_values(graph, plan, seed, ORDERS):
            return [f"WRONG values at seed {seed}: {wrong[:3]}"]
    except Exception as error:
        return [f"WRONG ending at seed {seed}: {error!r}"]
    return ["seeds with no wrong value", *{record["pass"] for record in plan.passes if record["changed"]}]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--copies", action="store_true", help="add concatenations, splits and slices")
    arguments = parser.parse_args()
    total = Counter()
    with Pool(arguments.jobs) as pool:
        seeds = range(arguments.first, arguments.first + arguments.count)
        for found in pool.imap(partial(outcomes, copies=arguments.copies), seeds, chunksize=50):
            if found[0].startswith("WRONG"):
                print(found[0], flush=True)
            total.update(["wrong"] if found[0].startswith("WRONG") else found)
    for name, count in total.most_common():
        print(f"{count:9,}  {name}")
    return 1 if total["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
