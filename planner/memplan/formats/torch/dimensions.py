"""What the user's options make of a program's symbols."""

from collections.abc import Iterable, Mapping
from typing import Any

from memplan.formats.torch.ranges import Range, exported_range, largest_size, narrow
from memplan.formats.torch.symbols import Unbound, evaluate, symbols_of, symbols_of_all
from memplan.model.source import Bindings
from memplan.util.errors import InputError, listed, quoted, suggestion
from memplan.util.units import MAX_BYTES

BATCH = "batch"
Shapes = Mapping[str, list[Any]]  # the sizes of tensors, as the archive has them


class Dimensions:
    """A symbol of an input has one value. Any other depends on data, and has a range, which the user narrows."""

    def __init__(self, inputs: Shapes, tensors: Shapes, constraints: Mapping[str, Any], bindings: Bindings) -> None:
        """`tensors` has every tensor, under each name that the user may call it by."""
        self.inputs = inputs
        of_inputs = symbols_of_all(size for sizes in inputs.values() for size in sizes)
        others = symbols_of_all(size for sizes in tensors.values() for size in sizes)
        known = [name for name in dict.fromkeys([*of_inputs, *constraints, *others]) if name.isidentifier()]
        # An input that is a number has a symbol too. torch starts the names of such symbols with an s.
        from_data = [name for name in known if name not in of_inputs and not name.startswith("s")]
        self.ranges = {name: exported_range(constraints.get(name) or {}) for name in from_data}
        self.given = {name for name in bindings.dims if name in known}
        self._from_data = set(from_data)
        axes = _axes(inputs) | _axes(_tensors_given_shapes(tensors, bindings))
        demands = _requested_extents(_axes(inputs), known, bindings)
        for name in sorted(self.given):
            _check_range(name, bindings.dims[name], constraints.get(name) or {})
            value = bindings.dims[name]
            self.ranges[name] = Range(min(self.ranges[name].low, value) if name in from_data else value, value)
        for axis, extent in sorted(demands, key=lambda demand: len(symbols_of(axes[demand[0]]))):
            self._bind(axes[axis], extent)
        self.values = self._single_values()
        for axis, extent in demands:
            self._check_extent(axis, axes[axis], extent)
        for name in from_data:
            if (high := self.ranges[name].high) != bindings.dims.get(name, high):
                raise InputError(f"--dim makes {quoted(name)} up to {bindings.dims[name]}, but --shape up to {high}")
        for name in sorted(self.given - self._from_data):
            _check_range(name, self.values[name], constraints.get(name) or {})
        self.given.update(self.values)

    def varying(self, symbols: Iterable[str]) -> list[str]:
        return [symbol for symbol in symbols if symbol not in self.values]

    def describe_range(self, symbol: str) -> str:
        low, high = self.ranges[symbol]
        return " <= ".join([*([str(low)] * (low > -MAX_BYTES)), symbol, *([str(high)] * (high < MAX_BYTES))])

    def advice(self, symbols: Iterable[str]) -> str:
        """How to bind these symbols."""
        return "; ".join(map(self._advice, symbols))

    def _advice(self, symbol: str) -> str:
        for name, sizes in self.inputs.items():
            if symbol in symbols_of_all(sizes):
                pattern = "x".join(str(size.get("as_int", "N")) for size in sizes)
                return f"the dimension {quoted(symbol)} has no value: give --dim {symbol}=N or --shape {name}={pattern}"
        if symbol not in self._from_data:
            return f"the dimension {quoted(symbol)} has no value: give --dim {symbol}=N"
        most = self.ranges[symbol].high
        limit = f", and is at most {most}" if most < MAX_BYTES else ""
        return f"the dimension {quoted(symbol)} depends on data{limit}: give its largest value with --dim {symbol}=N"

    def _single_values(self) -> dict[str, int]:
        return {name: low for name, (low, high) in self.ranges.items() if low == high}

    def _bind(self, size: Any, extent: int) -> None:
        """So that the size has this extent or, if it depends on data, at most this extent."""
        unbound = [symbol for symbol in symbols_of(size) if symbol not in self.given]
        if len(unbound) > 1:
            raise InputError(f"a dimension is computed from {listed(unbound)}; give the value of one with --dim NAME=N")
        self.given.update(unbound)
        for symbol in set(unbound) - self._from_data:
            value = _solve(size, symbol, extent, self._single_values())
            self.ranges[symbol] = Range(value, value)
        for symbol in filter(self._from_data.__contains__, symbols_of(size)):
            self.ranges[symbol] = narrow(size, symbol, extent, self.ranges)

    def _check_extent(self, axis: str, size: Any, extent: int) -> None:
        if self._from_data.isdisjoint(symbols_of(size)):
            found, limit = evaluate(size, self.values), ""
        else:
            found, limit = largest_size(size, self.ranges), "up to "
        if found != extent:
            raise InputError(f"the dimension {quoted(axis)} cannot be {extent}: the program makes it {limit}{found}")


def _axes(tensors: Shapes) -> dict[str, Any]:
    return {f"{name}.{axis}": size for name, sizes in tensors.items() for axis, size in enumerate(sizes)}


def _tensors_given_shapes(tensors: Shapes, bindings: Bindings) -> Shapes:
    for name, shape in bindings.shapes.items():
        if name not in tensors:
            raise InputError(f"--shape: there is no tensor {quoted(name)}{suggestion(name, tensors)}")
        if len(shape) != len(tensors[name]):
            raise InputError(f"--shape: {quoted(name)} has {len(tensors[name])} dimensions, not {len(shape)}")
    return {name: tensors[name] for name in bindings.shapes}


def _requested_extents(input_axes: Mapping[str, Any], known: list[str], bindings: Bindings) -> list[tuple[str, int]]:
    """The extents that the user gives to axes."""
    open_axes = {axis: symbols for axis, size in input_axes.items() if (symbols := symbols_of(size))}
    demands = [(f"{name}.{axis}", n) for name, shape in bindings.shapes.items() for axis, n in enumerate(shape)]
    for name, value in bindings.dims.items():
        if name == BATCH and name not in known:
            demands.append((_batch_axis(open_axes), value))
        elif name in open_axes:
            demands.append((name, value))
        elif name not in known:
            advice = suggestion(name, known) or (
                f"; those that need a value are {listed(known)}"
                if known
                else "; all of the model's dimensions are fixed"
            )
            raise InputError(f"--dim: there is no dimension {quoted(name)}{advice}")
    return demands


def _batch_axis(open_axes: Mapping[str, tuple[str, ...]]) -> str:
    """The archive drops the names of dimensions, so `batch` is the one symbol that inputs start with."""
    leading = {symbols: axis for axis, symbols in reversed(list(open_axes.items())) if axis.endswith(".0")}
    if not leading:
        raise InputError(f"--dim: there is no dimension {quoted(BATCH)}: no input has a dynamic first dimension")
    if len(leading) > 1:
        named = listed(sorted(leading.values()))
        raise InputError(f"--dim {BATCH}: the file does not say that {named} are equal; give each its own --dim NAME=N")
    return next(iter(leading.values()))


def _solve(size: Any, symbol: str, extent: int, values: Mapping[str, int]) -> int:
    """An input's dimension is a * symbol + b. The caller checks the answer."""
    try:
        at_0, at_1 = (evaluate(size, {**values, symbol: value}) for value in (0, 1))
    except Unbound as other:
        raise InputError(
            f"a dimension is computed from {listed([symbol, *other.args])}; give the value of one with --dim NAME=N"
        ) from None
    return max((extent - at_0) // (at_1 - at_0 or 1), 0)


def _check_range(name: str, value: int, bounds: Mapping[str, Any]) -> None:
    low, high = bounds.get("min_val"), bounds.get("max_val")
    # torch traces as if every size were 2 or more, and accepts 0 and 1 all the same.
    if low is not None and low > 2 and value < low:
        raise InputError(f"the dimension {quoted(name)} is {value}, but the program was exported for {low} or more")
    if high is not None and value > high:
        raise InputError(f"the dimension {quoted(name)} is {value}, but the program was exported for {high} at most")
