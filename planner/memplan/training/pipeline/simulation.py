"""When each task of a step starts, if every device works through its own list as soon as it can."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

from memplan.model.graph import Task
from memplan.util.errors import InputError, quoted

Run = tuple[int, int]  # a block, by its position in the coarse graph, and a micro-batch
ONCE = -1  # the micro-batch of a block that runs once a step


def order_of_starts(
    blocks: Sequence[Task], waits: Sequence[Mapping[int, bool]], queues: Sequence[Sequence[Run]]
) -> list[Run]:
    """`waits` has, for each block, the blocks that it waits for, and whether each runs for every micro-batch.

    Of runs that start together, those that take no time come first: a receive frees the sender's buffer.
    """
    costs = [block.cost or 0.0 for block in blocks]
    ends: dict[Run, float] = {}
    blocked: dict[Run, list[int]] = defaultdict(list)
    places, idle_from = [0] * len(queues), [0.0] * len(queues)
    ready: list[tuple[float, bool, int]] = []
    woken = list(range(len(queues)))
    while True:
        for device in woken:
            if places[device] < len(queues[device]):
                block, batch = queues[device][places[device]]
                start = idle_from[device]
                for source, repeats in waits[block].items():
                    if (awaited := (source, batch if repeats else ONCE)) not in ends:
                        blocked[awaited].append(device)
                        break
                    start = max(start, ends[awaited])
                else:
                    heapq.heappush(ready, (start, costs[block] > 0, device))
        if not ready:
            break
        start, _, device = heapq.heappop(ready)
        run = queues[device][places[device]]
        ends[run] = idle_from[device] = start + costs[run[0]]
        places[device] += 1
        woken = [device, *blocked.pop(run, ())]
    for (source, _), (device, *_) in blocked.items():
        waiting = blocks[queues[device][places[device]][0]]
        raise InputError(f"the schedule would deadlock: {quoted(waiting.id)} waits for {quoted(blocks[source].id)}")
    return list(ends)
