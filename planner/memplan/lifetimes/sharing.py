"""The rules of sharing, applied to a graph's index in columns: whether each storage may share, and with which."""

from typing import NamedTuple

import numpy as np

from memplan.lifetimes.index import GraphIndex, index_of
from memplan.model.exclusion import interleaved_chains
from memplan.model.graph import Graph, register_columns, task_columns
from memplan.model.numbering import element_sizes
from memplan.util.bulk import Bools, Ints, distinct, is_among


class Sharing(NamedTuple):
    """By row; those of views mean nothing. `Storage` says what each is."""

    size: Ints
    alignment: Ints
    chain: Ints
    region: Ints
    is_input: Bools
    outlives_graph: Bools
    leaves_chain: Bools  # it has users in other chains
    lasting: Bools
    may_share: Bools


def apply_rules(graph: Graph, index: GraphIndex, keep_inputs: bool, merged: tuple[int, ...]) -> Sharing:
    """The `merged` chains, which rise, form one region."""
    users, unrounded = index.users, register_columns(graph).ints("bytes")
    size = unrounded + -unrounded % graph.alignment
    is_input = _mask(index, [index.row[name] for name in graph.inputs])
    outlives_graph = _mask(index, [index.row[name] for name in graph.outputs]) | (is_input & keep_inputs)
    chains = task_columns(graph).ints("chain_id") if index.task_count else np.zeros(1, dtype=np.int64)
    regions = np.where(is_among(chains, np.array(merged, dtype=chains.dtype)), merged[0], chains) if merged else chains
    first = np.maximum(index.first_user, 0)
    leaves_region = _mask(index, users.owners[regions[users.items] != regions[first[users.owners]]])
    may_share = (size > 0) & ~(is_input & leaves_region) & ~_mask(index, np.flatnonzero(refuses_sharing(graph)))
    if graph.execution == "pipelined":
        may_share &= ~(is_input | outlives_graph)
    if task_columns(graph).rows_with("runs"):
        may_share &= ~_mixes_rates(graph, index, is_input)
    return Sharing(
        size=size,
        alignment=_alignments(graph, index),
        chain=chains[first],
        region=regions[first],
        is_input=is_input,
        outlives_graph=outlives_graph,
        leaves_chain=_mask(index, users.owners[chains[users.items] != chains[first[users.owners]]]),
        lasting=outlives_graph | leaves_region,
        may_share=may_share & (index.storage == np.arange(len(size))),
    )


def _mask(index: GraphIndex, rows: Ints | list[int]) -> Bools:
    """Of the storages of these registers. What is said of a view holds for the bytes that it views."""
    mask = np.zeros(len(index.storage), dtype=np.bool_)
    mask[index.storage[rows]] = True
    return mask


def refuses_sharing(graph: Graph) -> Bools:
    """For each register, whether its own keys keep its bytes from being shared."""
    registers = register_columns(graph)
    refuses = np.zeros(len(registers), dtype=np.bool_)
    for key in ("enable_mem_sharing", "register_num", "persistable", "external"):
        refuses[registers.rows_with(key)] = True
    refuses[[row for row in registers.rows_with("type") if registers["type"][row] == "other"]] = True
    return refuses


def _alignments(graph: Graph, index: GraphIndex) -> Ints:
    """The common multiple of powers of two is the largest. That of others may be past what an int64 holds."""
    own = register_columns(graph).ints("alignment")
    common: np.ufunc = np.maximum
    if (own & (own - 1)).any() or graph.alignment.bit_count() > 1:
        own, common = own.astype(object), np.lcm
    alignment: Ints = common(own, common(element_sizes(graph).astype(own.dtype), graph.alignment))
    views = np.flatnonzero(index.storage != np.arange(len(own)))
    common.at(alignment, index.storage[views], alignment[views])
    return alignment


def _mixes_rates(graph: Graph, index: GraphIndex, is_input: Bools) -> Bools:
    """Nothing can hold one run of a fast task back for a task that runs less often."""
    runs, chain = task_columns(graph).ints("runs"), task_columns(graph).labels("chain_id")
    slowest, fastest = np.full(len(runs), runs.max()), np.ones_like(runs)
    np.minimum.at(slowest, chain, runs)
    np.maximum.at(fastest, chain, runs)
    own, users = chain[np.maximum(index.first_user, 0)], index.users
    has_other_rate = _mask(index, users.owners[runs[users.items] != fastest[own[users.owners]]])
    return np.asarray((fastest[own] > 1) & (is_input | (slowest != fastest)[own] | has_other_rate))


def could_chains_share(graph: Graph) -> bool:
    """Not if each memory belongs to one chain, as the buffers of an ExecuTorch method do."""
    if not mergeable_chains(graph):
        return False
    registers = register_columns(graph)
    if len(set(memories := registers["memory"])) == 1:
        return True
    users, owners = index_of(graph).users, dict[str, int]()
    is_placed = ~registers.has("external")[users.owners]
    chains = task_columns(graph).ints("chain_id")[users.items[is_placed]].tolist()
    uses = zip(users.owners[is_placed].tolist(), chains, strict=True)
    return any(owners.setdefault(memories[row], chain) != chain for row, chain in uses)


def mergeable_chains(graph: Graph) -> tuple[int, ...]:
    """The chains that ctrl registers can join: none that is exclusive, or has a task that runs more than once."""
    if interleaved_chains(graph):
        return ()  # a new wait could leave them waiting for each other
    tasks = task_columns(graph)
    barred = {chain for chains in graph.exclusive_chains for chain in chains}
    barred.update(tasks["chain_id"][position] for position in tasks.rows_with("runs"))
    chains = [chain for chain in distinct(tasks.ints("chain_id")).tolist() if chain not in barred]
    return tuple(chains) if len(chains) > 1 else ()
