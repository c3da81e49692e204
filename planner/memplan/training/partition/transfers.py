"""Gives each stage a chain and a memory of its own, and sends it the values that it needs from other stages."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from memplan.lifetimes.index import START
from memplan.lifetimes.storages import Storage
from memplan.model.columns import evolve
from memplan.model.graph import Graph, Register, Task
from memplan.passes.cloning import rewire_result, with_tasks
from memplan.passes.names import NameSource
from memplan.training.partition.devices import device_of, is_placed, stage_memories
from memplan.training.partition.flow import DataFlow, is_state
from memplan.training.partition.naming import transfer_kind
from memplan.training.partition.roles import phases_of
from memplan.util.bulk import amend


def with_transfers(graph: Graph) -> Graph:
    """For a graph whose tasks all have a role and a stage. One that is placed on devices keeps its memories."""
    return _Distribution(graph).result()


def is_transfer(task: Task) -> bool:
    return task.op in ("send", "recv") and {"peer", "phase"} <= (task.attrs or {}).keys()


@dataclass
class _Version:
    """The value that a storage holds just now."""

    stage: int
    since: int  # the position of the task that made it
    holders: set[int]  # the stages whose copies are up to date


class _Distribution:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.flow, self.placed = graph, DataFlow(graph), is_placed(graph)
        self.aliases, self.phases = self.flow.storage_map.aliases, phases_of(self.flow)
        self.stages = [task.stage or 0 for task in graph.tasks]
        self.names = NameSource(item.id for items in (graph.registers, graph.tasks) for item in items)
        self.originals, self.writers = self.flow.storage_map.registers, self.flow.storage_map.index.writers
        self.devices = stage_memories(self.flow) if self.placed else {}
        self.homes = {storage: self._home(storage) for storage in self.flow.storage_map.storages}
        self.versions = {storage: self._first_version(storage) for storage in self.homes}
        self.one_memory = len({storage.register.memory for storage in self.homes}) == 1
        self.keeps_chains = self.placed and _chains_stay_in_stages(graph)
        self.chains = {stage: task.chain_id for stage, task in zip(self.stages, graph.tasks, strict=True)}
        self.registers = {
            storage.register.id: amend(storage.register, memory=self._memory(storage, home))
            for storage, home in self.homes.items()
        }
        self.copies = {(s.register.id, home): s.register.id for s, home in self.homes.items()}  # by register and stage
        self.before: dict[int, list[Task]] = defaultdict(list)  # receives, by the position of their first user
        self.after: dict[int, list[Task]] = defaultdict(list)  # sends, by the position of their producer

    def result(self) -> Graph:
        own = [self._localise(position, task) for position, task in enumerate(self.graph.tasks)]
        for storage in self.homes:
            if storage.updaters and (is_state(storage) or storage.outlives_graph):  # the next step reads every copy
                for stage in sorted({self.stages[user] for user in storage.users if not self._is_given_transfer(user)}):
                    self._send_if_stale(storage, stage, len(own))
        for register in self.graph.registers:
            if register.id not in self.registers:
                self._local_name(register.id, self._own_stage(register.id))
        tasks = self.after[START]
        for position, (task, changes) in enumerate(zip(self.graph.tasks, own, strict=True)):
            tasks += self.before[position]
            tasks += [amend(task, order_in_graph=len(tasks), **changes), *self.after[position]]
        registers = [self.registers.pop(name) for name in self.originals] + list(self.registers.values())
        graph = self.graph if self.keeps_chains else evolve(self.graph, exclusive_chains=())
        return with_tasks(graph, tasks + self.before[len(own)], registers)

    def _home(self, storage: Storage) -> int:
        if storage.writer is not None:
            return self.stages[storage.writer]
        stages = sorted({self.stages[user] for user in storage.users})
        if self.placed and (device := device_of(storage.register.memory)):
            stages = [stage for stage in stages if device_of(self.devices.get(stage, "")) == device] or stages
        if storage.updaters and self.stages[storage.updaters[-1]] in stages:
            return self.stages[storage.updaters[-1]]
        return stages[0] if stages else 0

    def _first_version(self, storage: Storage) -> _Version:
        home = self.homes[storage]
        if is_state(storage):
            return _Version(home, START, {self.stages[user] for user in storage.users})
        feeds = (user for user in storage.users[:1] if self.phases[user] == "feed" and self.stages[user] == home)
        return _Version(home, next(feeds, START) if storage.writer is None else storage.writer, {home})

    def _memory(self, storage: Storage, stage: int) -> str:
        if self.placed:
            is_home = stage == self.homes[storage]
            return storage.register.memory if is_home else self.devices.get(stage, f"stage:{stage}")
        return f"stage:{stage}" if self.one_memory else f"stage:{stage}/{storage.register.memory}"

    def _is_given_transfer(self, position: int) -> bool:
        """Whether it is one of the file's own transfers, which may touch another stage's memory."""
        task = self.graph.tasks[position]
        return task.role == "communication" and (self.placed or transfer_kind(task) == "recv")

    def _localise(self, position: int, task: Task) -> dict[str, Any]:
        """What changes in the task, so that it uses its own stage's copies."""
        stage, names = self.stages[position], {}
        for name in task.reads + task.updates + task.writes:
            storage = self.aliases[name].storage
            if storage.size and not self._is_given_transfer(position):
                self._send_if_stale(storage, stage, position)
                names[name] = self._local_name(name, stage)
        for storage in self.flow.storages(task.updates):
            holder = self.homes[storage] if self._is_given_transfer(position) else stage
            self.versions[storage] = _Version(holder, position, {holder})
        moved = {name: local for name, local in names.items() if name != local}
        for name in task.writes if moved else ():
            if name in self.registers:
                self.registers[name] = rewire_result(self.registers[name], moved)
        keys = ("reads", "updates", "statistics") if moved else ()
        changes = {key: tuple(moved.get(name, name) for name in getattr(task, key)) for key in keys}
        return {**changes, "chain_id": task.chain_id if self.keeps_chains else stage}

    def _own_stage(self, name: str) -> int:
        return self.stages[self.writers[name]] if name in self.writers else self.homes[self.aliases[name].storage]

    def _local_name(self, name: str, stage: int) -> str:
        """A view is not sent: each stage views its own copy of the base."""
        if (name, stage) not in self.copies:
            register, (storage, start) = self.originals[name], self.aliases[name]
            if register.view_of is None:
                copy = self._new_copy(storage, f"{name}@{stage}", stage, is_state(storage))
            else:
                base = self.copies.get((storage.register.id, stage), storage.register.id)
                if is_state(storage):
                    base = self._local_name(storage.register.id, stage)
                copy = amend(register, memory=self.registers[base].memory)
                copy = amend(copy, external=copy.external and self.registers[base].external)
                if base != storage.register.id or self._own_stage(register.view_of) != stage:
                    copy = amend(copy, view_of=base, view_offset=start)
                if stage != self._own_stage(name):
                    fresh = self.names.fresh(f"{name}@{stage}")
                    copy = amend(copy, id=fresh, may_overwrite=(), may_overlap=(), copy_of=())
            self.registers[copy.id], self.copies[name, stage] = copy, copy.id
        return self.copies[name, stage]

    def _new_copy(self, storage: Storage, name: str, stage: int, is_replica: bool) -> Register:
        source = storage.register
        return Register(
            id=self.names.fresh(name),
            bytes=source.bytes,
            shape=source.shape,
            dtype=source.dtype,
            strides=source.strides,
            type=source.type,
            alignment=source.alignment,
            memory=self._memory(storage, stage),
            external=is_replica and source.external,
            persistable=is_replica and source.persistable,
            attrs={**(source.attrs or {}), "replica_of" if is_replica else "copy_of": source.id},
        )

    def _send_if_stale(self, storage: Storage, stage: int, position: int) -> None:
        version, name = self.versions[storage], storage.register.id
        if stage in version.holders or not storage.size:
            return
        version.holders.add(stage)
        is_new = (name, stage) not in self.copies and not is_state(storage)
        source, local = self._local_name(name, version.stage), (self._local_name(name, stage),)
        route = f"{name} {version.stage}>{stage}"
        buffer = self._new_copy(storage, route, version.stage, is_replica=False)
        self.registers[buffer.id] = buffer
        send = self._transfer("send", route, version, version.stage, stage)
        receive = amend(self._transfer("recv", route, version, stage, version.stage), reads=(buffer.id,))
        self.after[version.since].append(amend(send, reads=(source,), writes=(buffer.id,)))
        self.before[position].append(amend(receive, writes=local) if is_new else amend(receive, updates=local))

    def _transfer(self, op: str, route: str, version: _Version, stage: int, peer: int) -> Task:
        is_given = version.since == START
        return Task(
            id=self.names.fresh(f"{op} {route}"),
            op=op,
            role="communication",
            stage=stage,
            chain_id=self.chains[stage] if self.keeps_chains else stage,
            order_in_graph=0,
            runs=1 if is_given else self.graph.tasks[version.since].runs,
            effects=True,
            cost=0,
            attrs={"peer": peer, "phase": "feed" if is_given else self.phases[version.since]},
        )


def _chains_stay_in_stages(graph: Graph) -> bool:
    return len({(task.chain_id, task.stage) for task in graph.tasks}) == len({task.chain_id for task in graph.tasks})
