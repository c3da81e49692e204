"""For every task, the forward task that it belongs with. No file records that, so operands and names must tell."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from memplan.lifetimes.storages import Storage
from memplan.training.partition.flow import DataFlow, is_state
from memplan.training.partition.naming import named_role, stem
from memplan.training.partition.roles import is_inferred

_MOST_CANDIDATES = 16  # a mask or a tied weight may be an operand of every layer


def match_to_forward(sequence: Sequence[int], flow: DataFlow, phases: Sequence[str]) -> list[int]:
    """`sequence` is the forward pass. Each task gets an index into it, and no gradient flows to a higher one."""
    matcher = _Matcher(sequence, flow)
    backward, optimizer = ([p for p, phase in enumerate(phases) if phase == name] for name in ("backward", "optimizer"))
    places = matcher.places
    for position in optimizer:
        matcher.follow_weight(position)
    unmatched = {position for position in backward if not matcher.follow_forward(position)}
    _place_the_unmatched(flow, phases, places, unmatched)
    _place_the_rest(flow, phases, places)
    for loop in flow.loops:
        places.update(dict.fromkeys(loop, max(places.get(position, 0) for position in loop)))
    return [places.get(position, 0) for position in range(len(phases))]


class _Matcher:
    def __init__(self, sequence: Sequence[int], flow: DataFlow) -> None:
        self.flow, self.sequence = flow, sequence
        self.forward = {position: place for place, position in enumerate(sequence)}
        self.places = dict(self.forward)
        self.claimed: set[int] = set()
        self.from_saved: set[int] = set()  # work on saved values alone, so their results tell as much as those
        self.touching: dict[Storage, list[int]] = defaultdict(list)  # rising places
        self.namesakes: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for place, position in enumerate(sequence):
            task = flow.tasks[position]
            for storage in flow.storages(task.reads + task.updates + task.writes):
                self.touching[storage].append(place)
            if task.op is None:  # a loader numbers its tasks, and that says nothing
                self.namesakes[stem(task.id)].append(place)
        self.deepest = max((places[-1] for storage, places in self.touching.items() if is_state(storage)), default=0)

    def follow_weight(self, position: int) -> None:
        task = self.flow.tasks[position]
        for names in (task.updates, task.reads):
            if weights := [s for s in self.flow.storages(names) if s in self.touching and s.updaters]:
                self.places[position] = self.touching[max(weights, key=lambda weight: weight.size)][0]
                return

    def follow_forward(self, position: int) -> bool:
        """Whether a forward task was found. If not, the task stays where its gradients come from."""
        sources = [self.places[p] for p in self.flow.producers[position] if p in self.places and p not in self.forward]
        ceiling = min(sources, default=len(self.sequence) - 1)
        candidates = (
            self._only_namesake(position, ceiling)
            or self._sharing_operands(position, ceiling)
            or self._next_back(position, sources)
        )
        likeness = partial(self._likeness, position, ceiling=ceiling)
        place = candidates[0] if len(candidates) == 1 else max(candidates, key=likeness, default=ceiling)
        self.places[position] = place
        if candidates:
            self.claimed.add(place)
        inherited = [p in self.from_saved for p in self.flow.producers[position] if p not in self.forward]
        if (candidates or inherited) and all(inherited) and place <= self.deepest:  # beyond it, gradients begin
            self.from_saved.add(position)
        return bool(candidates) or any(inherited)

    def _only_namesake(self, position: int, ceiling: int) -> list[int]:
        """As `f3` is of `b3`, and `fc` of `fc_grad`."""
        name = stem(self.flow.tasks[position].id)
        places = self.namesakes.get(name, [])
        return places if name and len(places) == 1 and places[0] <= ceiling else []

    def _sharing_operands(self, position: int, ceiling: int) -> list[int]:
        """The forward tasks that use the most of what this one reads."""
        votes: dict[int, int] = defaultdict(int)
        for storage in self.flow.storages(self.flow.tasks[position].reads):
            places = self.touching.get(storage, [])
            start = max(bisect_right(places, ceiling) - _MOST_CANDIDATES + 1, 0)
            for place in places[start : start + _MOST_CANDIDATES]:
                votes[place] += 1
        most = max(votes.values(), default=0)
        return [place for place, count in votes.items() if count == most]

    def _next_back(self, position: int, sources: Sequence[int]) -> list[int]:
        """A gradient that needs no saved value is of an operand of the task that was differentiated just before."""
        if named_role(self.flow.tasks[position]) != "backward":
            return []
        writers = (p for source in sources for p in self.flow.producers[self.sequence[source]] if p in self.forward)
        return [self.forward[writer] for writer in writers if self._is_namesake(position, writer)]

    def _is_namesake(self, position: int, other: int) -> bool:
        task, forward = self.flow.tasks[position], self.flow.tasks[other]
        return stem(task.op) == stem(forward.op) if task.op else stem(task.id) in (stem(forward.id), stem(forward.op))

    def _likeness(self, position: int, place: int, ceiling: int) -> tuple[int, ...]:
        flow, other = self.flow, self.sequence[place]
        task, forward = flow.tasks[position], flow.tasks[other]
        is_gradient_op = named_role(task) == "backward" or (task.op is None and not is_inferred(task))
        weights = {storage for storage in flow.operands[position] if is_state(storage)}
        shapes = {storage.register.shape for storage in flow.operands[position] if storage not in self.touching}
        return (
            is_gradient_op and stem(task.id) == stem(forward.id),
            task.layer is not None and task.layer == forward.layer,
            is_gradient_op and self._is_namesake(position, other),
            place <= ceiling,
            not weights.isdisjoint(flow.operands[other]),
            is_gradient_op and task.op is not None and stem(task.op)[:1] == stem(forward.op)[:1],
            is_gradient_op and any(s.register.shape in shapes for s in flow.storages(forward.writes)),
            is_gradient_op and place not in self.claimed,
            place,
        )


def _place_the_unmatched(flow: DataFlow, phases: Sequence[str], places: dict[int, int], unmatched: set[int]) -> None:
    """With the task that needs its result. Any task is moved up if its result would otherwise flow up."""
    backward = [position for position, phase in enumerate(phases) if phase == "backward"]
    loose: set[int] = set()  # lead to nothing that has a place, as a bias's gradient may
    for position in reversed(backward):
        if position in unmatched:
            consumers = (other for other in flow.consumers[position] if other in places and other not in loose)
            if wanted := [places[other] for other in consumers]:
                places[position] = min(places[position], max(wanted))
            else:
                loose.add(position)
        later = (other for other in flow.downstream[position] if phases[other] == "backward" and other not in loose)
        places[position] = max(places[other] for other in (position, *later))
    for position in sorted(loose):  # beside the other readers of the same gradient
        readers = {user for storage in flow.operands[position] for user in storage.users if user != storage.writer}
        beside = max((places[user] for user in readers - loose if phases[user] == "backward"), default=places[position])
        places[position] = min([beside, *(places[p] for p in flow.upstream[position] if phases[p] == "backward")])


def _place_the_rest(flow: DataFlow, phases: Sequence[str], places: dict[int, int]) -> None:
    """Beside the largest operand, so that only scalars travel for a global norm; else where the result is needed."""
    positions = range(len(phases))
    for position in positions:
        made = [(-s.size, places[s.writer]) for s in flow.operands[position] if s.writer in places]
        if made and position not in places and phases[position] != "feed":
            places[position] = min(made)[1]
    for links, order in ((flow.downstream, positions[::-1]), (flow.upstream, positions)):
        for position in (position for position in order if position not in places):
            fed = (user for storage in flow.operands[position] for user in storage.users)
            others = [*links[position], *(fed if phases[position] in ("feed", "fetch") else ())]
            if near := [places[other] for other in others if other in places]:
                places[position] = min(near)
