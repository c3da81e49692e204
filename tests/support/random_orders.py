"""Any order that a graph allows, to test write-back with more than the orders that a pass would choose."""

import random
from dataclasses import replace
from itertools import pairwise

import networkx as nx

from memplan.lifetimes.storages import map_storages


def shuffled(graph, seed):
    position = {task.id: index for index, task in enumerate(graph.tasks)}
    writers = {name: position[task.id] for task in graph.tasks for name in task.writes}
    edges = nx.DiGraph(pairwise(index for index, task in enumerate(graph.tasks) if task.effects))
    for index, task in enumerate(graph.tasks):
        edges.add_node(index)
        edges.add_edges_from((writers[name], index) for name in task.reads + task.updates if name in writers)
        edges.add_edges_from((position[name], index) for name in task.after)
    for storage in map_storages(graph, keep_inputs=False).storages:
        edges.add_edges_from(
            sorted((one, other)) for one in storage.updaters for other in storage.users if one != other
        )
    keys = random.Random(seed).sample(range(len(graph.tasks)), len(graph.tasks))
    order = nx.lexicographical_topological_sort(edges, key=keys.__getitem__)
    tasks = (replace(graph.tasks[index], order_in_graph=rank) for rank, index in enumerate(order))
    return replace(graph, tasks=tuple(tasks))
