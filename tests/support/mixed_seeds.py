"""Plans mixed graphs with mixed passes, and runs the original and the plan byte by byte.

python tests/support/mixed_seeds.py 100000 --jobs 2
"""

import argparse
import random
import sys
from collections import Counter
from functools import partial
from multiprocessing import Pool

import memplan
from arithmetic import wrong_values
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
