"""What a pass is handed, for the tests that call one directly, and the peaks that it aims at."""

from collections import Counter

from memplan.lifetimes.inplace import choose_inplace
from memplan.lifetimes.storages import map_storages
from memplan.model.options import options_for
from memplan.model.registry import all_passes
from memplan.passes.context import PassContext
from memplan.solve.budget import Budget, Clock
from memplan.solve.intervals import interval_problems
from memplan.solve.problem import PRIVATE


def context_of(merge_chains=False, effort=1.0, clock=None, **options):
    return PassContext(
        options_for(options, None, options.get("capacity", ())),
        merge_chains,
        Budget(effort, 1, clock or Clock(None)),
        None,
    )


def peaks(given, rules):
    usage = map_storages(given, rules.options.keep_inputs, rules.merge_chains)
    found = []
    for memory in interval_problems(usage, choose_inplace(usage) if rules.options.inplace else {}).values():
        intervals, groups = memory.problem.intervals, memory.problem.group.tolist()
        live = {group: Counter() for group in sorted(set(groups) - {PRIVATE})}
        for index, group in enumerate(groups):
            for step in range(intervals.lower[index], intervals.upper[index]) if group != PRIVATE else ():
                idle = [gap for gap in intervals.gaps.get(index, ()) if gap.lower <= step < gap.upper]
                live[group][step] += idle[0].end - idle[0].begin if idle else int(intervals.size[index])
        found += [max(steps.values()) for steps in live.values()]
    return found


def replace_pass(monkeypatch, name, run):
    monkeypatch.setitem(all_passes(), name, all_passes()[name]._replace(run=run or (lambda *_: 1 / 0), applies_to=bool))
