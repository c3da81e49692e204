"""A stand-in for CUDA's streams and events that keeps only what their calls promise: which work precedes which."""

import json
from functools import partial

import networkx as nx

from oracle import ITERATIONS, Oracle


class RecordedCuda:
    def __init__(self):
        self.order = nx.DiGraph()
        self.host_waits = []  # how much had been enqueued at each
        self.current = [_Stream(self)]
        self.Stream = partial(_Stream, self)
        self.Event = _Event

    def get_current_stream(self):
        return self.current[-1]

    def launch(self, label):
        self.current[-1].enqueue(label)


class _Stream:
    def __init__(self, cuda, non_blocking=False):
        self.cuda, self.ptr, self.last = cuda, id(self), object()
        cuda.order.add_node(self.last)

    def enqueue(self, label):
        self.cuda.order.add_edge(self.last, label)
        self.last = label

    def wait_event(self, event):
        assert event.after is not None, "CUDA would ignore a wait for an event that has not been recorded"
        self.enqueue(object())
        self.cuda.order.add_edge(event.after, self.last)

    def synchronize(self):
        self.cuda.host_waits.append(len(self.cuda.order))

    def __enter__(self):
        self.cuda.current.append(self)

    def __exit__(self, *_):
        self.cuda.current.pop()


class _Event:
    def __init__(self, disable_timing=False):
        self.after = None

    def record(self, stream):
        self.after = stream.last


def assert_keeps_every_edge(cuda, plan, folder):
    """`cuda` has seen a launch of (task id, iteration) for each task, over the oracle's iterations."""
    plan.save(folder / "plan.json")
    oracle = Oracle(json.loads((folder / "plan.json").read_text()))
    behind = {(t, i): nx.descendants(cuda.order, (t, i)) for t in oracle.rank for i in range(ITERATIONS)}
    for source, target in oracle.graph.edges:
        assert target in behind[source], (source, target)
    for task in () if oracle.pipelined else oracle.rank:
        assert {(other, 1) for other in oracle.rank} <= behind[task, 0]
    for group in plan.graph.exclusive_chains:
        members = [node for node in behind if oracle.chain[node[0]] in group]
        for one in members:
            for other in members:
                apart = one in behind[other] or other in behind[one]
                assert apart or oracle.chain[one[0]] == oracle.chain[other[0]]
    assert set(cuda.host_waits) == {len(cuda.order)}, "the host may wait only when everything has been enqueued"
