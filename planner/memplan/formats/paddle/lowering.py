"""A Paddle program as a graph."""

import re
from dataclasses import replace
from typing import Any

from memplan.formats.inlining import InliningBuilder
from memplan.formats.operators import UNKNOWN, Operator, Pairs, operator_table
from memplan.formats.paddle.copies import mark_copies
from memplan.formats.paddle.inputs import check_shape_names, describe_unbound, input_shapes
from memplan.formats.paddle.program import Op, PaddleBlock, PaddleProgram, PaddleValue, all_ops, flatten_values, is_open
from memplan.formats.paddle.sizing import PaddleSizer
from memplan.model.columns import evolve
from memplan.model.graph import Graph
from memplan.model.source import Bindings
from memplan.model.wording import Names
from memplan.util.errors import InputError, located, quoted

_COMMUNICATION = re.compile(
    r"(c_|mp_|partial_)?(all_?(reduce|gather|to_?all)|reduce_?scatter).*|(c_)?(broadcast|reduce)_?"
    r"|c_(reduce_.*|concat|scatter)|(p_|partial_)?(send|recv)(_v2|_array)?|barrier|global_(gather|scatter)"
)
# These hand on their operand's buffer, or a part of it, although no table declares that.
_SHARING = (
    *("share_data", "share_buffer", "tuple_push", "as_strided", "view_dtype", "view_shape", "view_slice"),
    *("tensor_unfold", "index_select_strided", "coalesce_tensor"),
)
# A ProgramDesc lists all that these change among their outputs, under the same names, so they need no effects.
_LEGACY_OPTIMIZERS = ("sgd", "momentum", "adam", "adamw", "adamax", "adagrad", "adadelta", "rmsprop", "lamb")


def lower(program: PaddleProgram, bindings: Bindings) -> Graph:
    check_shape_names(program, bindings)
    lowering = _Lowering(program, bindings)
    shapes = input_shapes(program.inputs, bindings)
    unbound = {name: describe_unbound(program.inputs, name, shape) for name, shape in shapes.items() if is_open(shape)}
    for value in (*program.given, *program.inputs):
        why_unsized = f"this input {unbound[value.id]}" if value.id in unbound else ""
        lowering.sizer.declare_given(value, shapes.get(value.id, value.shape), why_unsized)
    lowering.block(program.main)
    if len(lowering.builder.unsized) == 1 and (name := next(iter(lowering.builder.unsized))) in unbound:
        raise InputError(f"input {quoted(name)} {unbound[name]}")
    graph = lowering.builder.finish([value.id for value in program.inputs], lowering.outputs)
    return evolve(graph, notes=(*program.notes, *lowering.sizer.notes(Names(graph)), *graph.notes))


class _Lowering:
    def __init__(self, program: PaddleProgram, bindings: Bindings) -> None:
        self.builder = InliningBuilder(operator_table(__package__), bindings)
        self.sizer = PaddleSizer(self.builder, program)
        self.outputs: list[str] = []

    def block(self, block: PaddleBlock) -> None:
        with self.builder.nested():
            for op in block.ops:
                with located(f"{op.place} ({op.label[:80]})"):
                    self._op(op)

    def _op(self, op: Op) -> None:
        keys: dict[str, Any] = {"role": "communication" if _COMMUNICATION.fullmatch(op.label) else op.role}
        keys["layer"] = op.layer
        if op.name in ("feed", "fetch"):
            self.builder.add_task(op.name, _operand_ids(op), role=op.name, effects=True)
            self.outputs += _operand_ids(op) if op.name == "fetch" else []
        elif (op.name, len(op.blocks)) == ("if", 2):
            self._if(op, keys)
        elif (op.name, len(op.blocks)) == ("while", 1):
            self._while(op, keys)
        elif op.name == "legacy_while":
            self._legacy_while(op, keys)
        elif op.name in ("legacy_conditional_block", "legacy_conditional_block_infer"):
            self.builder.has_regions = True
            self.builder.add_task(op.label, _operand_ids(op), **keys)
            self.block(op.blocks[0])
        elif op.blocks:
            raise InputError("it has a body of its own, and memplan knows how a body runs only for if and while")
        else:
            self._add_operator(op, keys)

    def _add_operator(self, op: Op, keys: dict[str, Any]) -> None:
        builder = self.builder
        values = flatten_values(op.results)
        operands, results = _operand_ids(op), [value.id for value in values]
        rewritten = [name for name in results if name in builder.registers]
        self.sizer.declare_results(op)
        known = op.understood and op.name in builder.operators
        operator = _expand_vectors(builder.operators[op.name], op) if known else UNKNOWN
        if op.name in _LEGACY_OPTIMIZERS:
            operator = Operator()
        if not known and (op.name.endswith("_") or op.name in _SHARING):
            builder.may_alias.add(op.label)
            builder.forbid_sharing(operands)
            rewritten += operands
        stored = {results[result] for _, result in operator.stores + operator.views}
        # State has no writer: an operator that makes it changes it where it lies.
        rewritten += [value.id for value in values if value.persistable and value.id not in stored]
        fresh = [None if name in rewritten or name in results[:i] else name for i, name in enumerate(results)]
        inplace = tuple(pair for pair in operator.inplace if _may_overwrite(operator, operands, pair[0]))
        if operator.kind == "broadcast":  # an operand with a bound may turn out smaller, and be read many times
            inplace = tuple(pair for pair in inplace if self.sizer.same_shape(operands[pair[0]], results[pair[1]]))
        builder.operate(op.label, operands, fresh, operator=operator._replace(inplace=inplace), **keys)
        task = builder.tasks[-1]
        updates = tuple(dict.fromkeys((*task.updates, *rewritten)))
        statistics = tuple(name for name in _running_statistics(op) if name in updates)
        builder.tasks[-1] = replace(task, updates=updates, statistics=statistics)
        mark_copies(self.sizer, op)
        for operand, result in operator.stores + operator.views:
            self._alias(operands[operand], values[result])

    def _alias(self, operand: str, result: PaddleValue) -> None:
        builder = self.builder
        register = builder.registers[result.id]
        if register.view_of is None and result.id != operand:
            if result.id in builder.tasks[-1].writes:  # it outgrew the operand, whose buffer Paddle then replaces
                builder.change(result.id, persistable=False, enable_mem_sharing=False)
            return
        if register.view_of is not None:
            builder.change(result.id, view_of=builder.root(operand))
        if result.persistable and not builder.registers[builder.root(operand)].persistable:
            builder.forbid_sharing([operand])

    def _if(self, op: Op, keys: dict[str, Any]) -> None:
        builder, results = self.builder, flatten_values(op.results)
        builder.has_regions = True
        builder.add_task("if", _operand_ids(op), **keys)
        for index, branch in enumerate(op.blocks):
            self.block(branch)
            if len(branch.yields) != len(results):
                raise InputError(f"it has {len(results)} results, but a branch yields {len(branch.yields)}")
            for source, result in zip(branch.yields, results, strict=True):
                (builder.join_branch if index else builder.copy_to_new)("if.yield", source.id, result.id, **keys)
        for result, *sources in zip(results, *(branch.yields for branch in op.blocks), strict=True):
            self.sizer.record_copy(result, sources)

    def _while(self, op: Op, keys: dict[str, Any]) -> None:
        builder, (body,), results = self.builder, op.blocks, flatten_values(op.results)
        if not len(_operand_ids(op)) - 1 == len(body.args) == len(body.yields) - 1 == len(results):
            raise InputError(
                "it has different numbers of operands, of results, and of arguments and results of its body"
            )
        condition, *initial = _operand_ids(op)
        carried = [value.id for value in body.args]
        for source, target in zip(initial, carried, strict=True):
            builder.copy_to_new("while.enter", source, target, **keys)
        for value, first in zip(body.args, flatten_values(op.operands)[1:], strict=True):
            self.sizer.record_copy(value, [first], is_carried=True)
        builder.add_task("while", [condition, *carried], **keys)
        start = len(builder.tasks)
        builder.add_task("while.body", carried, **keys)
        self.block(body)
        builder.add_task("while.test", [body.yields[0].id], **keys)
        if self.sizer.check_carried(body.args, body.yields[1:]):
            builder.carry_values("while.yield", start, carried, [value.id for value in body.yields[1:]], **keys)
        builder.close_loop("while.end", start, **keys)
        for source, result in zip(carried, results, strict=True):
            view = replace(builder.registers[source], id=result.id, view_of=source, gaps=(), enable_mem_sharing=True)
            builder.registers[result.id] = view
        builder.add_task("while.exit", carried, [result.id for result in results], **keys)
        for result, value in zip(results, body.args, strict=True):
            self.sizer.record_copy(result, [value])

    def _legacy_while(self, op: Op, keys: dict[str, Any]) -> None:
        """Variables of outer blocks outlast an iteration, so those that the body writes first exist from the entry."""
        builder, (body,) = self.builder, op.blocks
        blocks = [body, *(inner for nested in all_ops(body) for inner in nested.blocks)]
        local = {value.id for block in blocks for value in block.args}
        entry = len(builder.tasks)
        builder.add_task("while", _operand_ids(op), **keys)
        builder.add_task("while.body", _operand_ids(op), **keys)
        self.block(body)
        hoisted: list[str] = []
        for rank, task in enumerate(builder.tasks[entry + 1 :], entry + 1):
            if outer := tuple(name for name in task.writes if name not in local):
                own = tuple(name for name in task.writes if name in local)
                builder.tasks[rank] = replace(task, writes=own, updates=task.updates + outer)
                hoisted += outer
        for name in hoisted:
            builder.change(name, may_overwrite=(), copy_of=())
        builder.tasks[entry] = replace(builder.tasks[entry], writes=tuple(hoisted))
        builder.close_loop("while.end", entry + 1, **keys)


def _operand_ids(op: Op) -> list[str]:
    return [value.id for value in flatten_values(op.operands)]


def _running_statistics(op: Op) -> list[str]:
    """Those of a batch norm that normalises by the batch's own."""
    if op.name not in ("batch_norm", "batch_norm_") or not op.understood:
        return []
    training = op.attrs.get("is_test") is False and not op.attrs.get("use_global_stats")
    return [value.id for value in flatten_values(op.operands[1:3])] if training else []


def _expand_vectors(operator: Operator, op: Op) -> Operator:
    """The table counts a vector as one position; this counts each of its tensors."""

    def members(slots: Any, position: int) -> range:
        start = sum(map(len, slots[:position]))
        return range(start, start + sum(map(len, slots[position : position + 1])))

    def spread(pairs: Pairs) -> Pairs:
        both = ((members(op.operands, operand), members(op.results, result)) for operand, result in pairs)
        return tuple(pair for one, other in both if len(one) == len(other) for pair in zip(one, other, strict=True))

    return operator._replace(
        views=spread(operator.views),
        inplace=spread(operator.inplace),
        stores=spread(operator.stores),
        shape_only=tuple(member for position in operator.shape_only for member in members(op.operands, position)),
    )


def _may_overwrite(operator: Operator, operands: list[str], position: int) -> bool:
    """A tensor that is passed twice is safe to overwrite only if each element is read just where it is written."""
    return operator.kind in ("elementwise", "broadcast") or operands.count(operands[position]) == 1
