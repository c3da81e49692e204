"""The tiling to take. Estimates rank the candidates, and the runtime's assessment of each written model decides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from memplan.formats import original_of
from memplan.formats.tflite import decoding, support, vela
from memplan.formats.tflite.equivalence import tiling_faults
from memplan.formats.tflite.model import Model, parse_model
from memplan.formats.tflite.order import follow_plan
from memplan.formats.tflite.writing import with_offsets
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.model.wording import kernels_to_add
from memplan.passes.context import PassContext, PassResult
from memplan.passes.tile import PASS
from memplan.passes.tile.layers import ROWS, Layer, find_layers
from memplan.passes.tile.rewriting import Run
from memplan.passes.tile.selection import Tiling, all_going_down
from memplan.passes.tile.trials import Trial, Trials
from memplan.util.errors import OutputError
from memplan.util.units import format_size
from memplan.verifier import require_safe

_MOST_WORK = 1200  # at an effort of 1, in operators written and packed
_WORK_OF_A_TRIAL = 80  # beside its operators
_SLACK = 0.01  # of its bytes, by which an estimate may be too high
_LARGE_MISS = 0.04  # of the live bytes; the directions of the runs, or what overlap saves, may have been misjudged
_LEAST_GAIN = 0.004  # that is worth another trial
_COPIES = ("SLICE", "CONCATENATION", "PAD", "PADV2")


def why_not_tiled(plan: Plan) -> str:
    if not PASS.applies_to(plan.graph):
        return "only a TFLite model can be tiled"
    model = parse_model(original_of(plan).data)
    if reason := _obstacle(model):
        return reason
    if not any(layer.cut and model.tensors[layer.result].shape[ROWS] > 1 for layer in find_layers(model)):
        return "it has no layer that can be computed a few rows at a time"
    if plan.options.capacity and plan.status == "fits":
        return "it fits without added operators"
    return "no tiling that was tried saves more than its operators cost"


def _obstacle(model: Model) -> str | None:
    if vela.is_compiled(model):
        return "Arm Vela has compiled this model"
    if support.defects(model) or support.missing_kernels(model):
        return support.CANNOT_RUN
    return "its compressed weights cannot be shared between tiles" if decoding.COMPRESSED in model.metadata else None


def tile_model(graph: Graph, context: PassContext) -> PassResult | None:
    """With a capacity, the fewest added operators that fit. Otherwise, or if none does, the smallest arena."""
    whole = context.place(graph)
    if _obstacle(model := parse_model(original_of(whole).data)):
        return None
    try:
        trials = Trials(follow_plan(whole, model), whole, context)
        capacity = sum(whole.options.capacity.values())
        best = _first_that_fits(trials, capacity) or _smallest(trials)
    except OutputError as error:
        return PassResult(graph, {"obstacle": str(error)})
    if best is None:
        return PassResult(graph, {"obstacle": "the search was cut short"}) if context.budget.clock.cut_short else None
    fitting = (trial for trial in trials.made.values() if trial.bytes <= capacity)
    best = min(fitting, key=lambda trial: trial.tiling.operators, default=best)
    tiled, runs = trials.build_of(best.graph).model, [_run_entry(trials.layers, run) for run in best.tiling.runs]
    require_safe(list(tiling_faults(trials.model.root.file.data, tiled.root.file.data)))
    return PassResult(best.graph, _record(trials.model, tiled, runs, whole.options.target))


def _first_that_fits(trials: Trials, capacity: int) -> Trial | None:
    """In the order of their operators, of those that are expected to fit."""
    queue = _Queue(trials)
    while queue.is_open(2):
        hopeful = (tiling for tiling in queue.left if queue.expected_bytes(tiling) <= capacity * (1 + _SLACK))
        if (tiling := next(hopeful, None)) is None:
            break
        if (trial := queue.take(tiling)).bytes <= capacity:
            return trial
    return None


def _smallest(trials: Trials) -> Trial | None:
    """With no target the head alone is the answer, but operators are still not worth more than they would save."""
    queue, least, best = _Queue(trials), sum(trials.whole.needed_bytes.values()), None
    while queue.is_open(1):
        hopeful = [tiling for tiling in queue.left if queue.expected_bytes(tiling) < least * (1 - _LEAST_GAIN)]
        if not hopeful or (best and not trials.runtime.kernels):
            break
        tiling = min(hopeful, key=queue.likely_bytes)
        if (trial := queue.take(tiling)).bytes < least:
            least, best = trial.bytes, trial
    return best


class _Queue:
    """A layout may need more than the live bytes. What it needed for one tiling corrects the estimates of its like."""

    def __init__(self, trials: Trials) -> None:
        self.trials, self.left, self.work = trials, list(trials.tilings), 0
        self.seen = set(self.left)
        self.corrections: dict[object, int] = {}  # by outline
        self.misses: dict[int, list[int]] = defaultdict(list)  # by where they counted on overlap

    def is_open(self, rounds: int) -> bool:
        most = rounds * _MOST_WORK * self.trials.whole.options.effort**0.5
        return bool(self.left) and self.work <= most and not self.trials.context.budget.clock.must_stop()

    def expected_bytes(self, tiling: Tiling) -> int:
        return self.trials.estimate(tiling) + self.corrections.get(tiling.outline, 0)

    def likely_bytes(self, tiling: Tiling) -> int:
        """Of the head and the added tail. A new outline is taken to miss too, if all of its kind have by much."""
        least_miss = min(self.misses[tiling.overlap], default=0)
        return tiling.bytes + self.corrections.get(tiling.outline, max(least_miss - int(_LARGE_MISS * tiling.peak), 0))

    def take(self, tiling: Tiling) -> Trial:
        trial = self.trials.trial_of(tiling)
        self.corrections[tiling.outline] = miss = trial.bytes - self.trials.estimate(tiling)
        self.misses[tiling.overlap].append(miss)
        self.left.remove(tiling)
        if miss > _LARGE_MISS * tiling.peak:
            self.corrections.setdefault(all_going_down(tiling).outline, 0)
            more = {all_going_down(tiling), *self.trials.cautious_tilings} - self.seen
            self.left, self.seen = sorted([*self.left, *more]), self.seen | more
        self.work += len(trial.graph.tasks) + _WORK_OF_A_TRIAL
        return trial


def _record(model: Model, tiled: Model, runs: Sequence[Mapping[str, Any]], target: str | None) -> dict[str, Any]:
    added, copied = len(tiled.operations) - len(model.operations), _copied_bytes(tiled) - _copied_bytes(model)
    new = sorted({operation.op for operation in tiled.operations} - {operation.op for operation in model.operations})
    growth = len(with_offsets(tiled, dict.fromkeys(tiled.tensors, 0), target)) - len(model.root.file.data)
    price = (
        f"{added:+,} operators, {format_size(max(copied, 0))} more copied in each run, {format_size(growth)} more flash"
    )
    return {
        "added_operators": added,
        "copied_bytes": copied,
        "added_file_bytes": growth,
        "new_operators": new,
        "runs": runs,
        "costs": f"{price}; {kernels_to_add(new, target)}" if new else price,
    }


def _run_entry(layers: Sequence[Layer], run: Run) -> dict[str, Any]:
    first, last = (layers[position].operation.id for position in (run.start, run.stop - 1))
    return {"first": first, "last": last, "by": "rows" if run.axis == ROWS else "channels", "tiles": len(run.cuts) - 1}


def _copied_bytes(model: Model) -> int:
    """The stock kernels copy even bytes that already lie in place."""
    results = (operation.results[0] for operation in model.operations if operation.op in _COPIES and operation.results)
    return sum(model.tensors[key].bytes or 0 for key in results)
