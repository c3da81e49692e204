"""One walk from the last task to the first, in which each task joins the kernels that need its results.

A task only ever moves later, and never past one that waits for it. So the ranks stay an order, and no cycle can form.
"""

from collections.abc import Iterator, Mapping, Sequence

from memplan.passes.fuse.fusibility import Fusibility
from memplan.passes.fuse.kernel import MAX_OPERANDS, Kernel, single_task_kernel, with_producer
from memplan.passes.fuse.live_bytes import LiveBytes, LiveBytesModel, Move, PoolKey
from memplan.solve.budget import Clock

MAX_COPIES = 4


class Sweep:
    def __init__(self, fusibility: Fusibility) -> None:
        self.fusibility = fusibility
        self.fusions: dict[int, Kernel] = {}  # by position
        self.hosts_of: dict[int, tuple[int, ...]] = {}  # for each task that moved, its fusions, rising
        self.refused = 0  # moves that only the limits prevented

    def run(self, model: LiveBytesModel, live: LiveBytes, limits: Mapping[PoolKey, float], clock: Clock) -> None:
        for position in reversed(range(len(self.fusibility.tasks))):
            if position % 1024 == 1023 and clock.must_stop():
                return
            for move in self._moves(position) if self.fusibility.settings[position] else ():
                if model.try_move(live, move, limits):
                    self.fusions.update(move.kernels)
                    self.hosts_of[position] = tuple(move.kernels)
                    break
                self.refused += 1

    def _places(self, tasks: Sequence[int]) -> set[int]:
        return {place for task in tasks for place in self.hosts_of.get(task, (task,))}

    def _moves(self, position: int) -> Iterator[Move]:
        """Into every kernel that needs it; failing that, into the first, which stores its results for the others."""
        fusibility, task = self.fusibility, self.fusibility.tasks[position]
        needs = {name: self._places(fusibility.needed_by.get(name, ())) for name in task.writes}
        places = sorted(set().union(*needs.values()))
        waiters = self._places(fusibility.awaited_by.get(task.id, ()))
        if not places or min(waiters, default=places[0]) < places[0]:
            return
        for hosts in (places, places[:1]) if len(places) > 1 else (places,):
            kept = [
                name for name, at in needs.items() if not at or name in fusibility.must_exist or max(at) > hosts[-1]
            ]
            if (kept or waiters) and not fusibility.allows_new_waits:
                continue
            if self._may_join(position, hosts, kept) and (kernels := self._kernels(position, hosts, kept)):
                yield Move(position, kernels, kept)

    def _may_join(self, position: int, hosts: Sequence[int], kept: Sequence[str]) -> bool:
        fusibility = self.fusibility
        if len(hosts) > MAX_COPIES or (len(hosts) > 1 and (kept or not self._is_cheap(position, hosts))):
            return False
        return (
            all(fusibility.settings[host] == fusibility.settings[position] for host in hosts)
            and not any(map(fusibility.writes_view, hosts))
            and all(fusibility.registers[name].view_of is None for name in kept)
            and hosts[-1] < fusibility.deadline(position)
        )

    def _is_cheap(self, position: int, hosts: Sequence[int]) -> bool:
        """Its clones cost no more than the kernels that they join."""
        costs = self.fusibility.costs
        beside = sum(self.fusions[host].cost if host in self.fusions else costs[host] for host in hosts)
        return self.fusibility.tasks[position].kind != "reduction" and (len(hosts) - 1) * costs[position] <= beside

    def _kernels(self, position: int, hosts: Sequence[int], kept: Sequence[str]) -> dict[int, Kernel]:
        kernels = {}
        for host in hosts:
            if len(self.fusibility.tasks[host].reads) > MAX_OPERANDS:
                return {}
            kernel = self.fusions.get(host) or single_task_kernel(self.fusibility, host)
            if (grown := with_producer(self.fusibility, kernel, position, kept)) is None:
                return {}
            kernels[host] = grown
        return kernels
