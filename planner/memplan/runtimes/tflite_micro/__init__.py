"""TFLite Micro, as far as a file shows it: the head of its arena, without scratch."""

from collections.abc import Sequence

from memplan.formats import tflite
from memplan.model.plans import Plan
from memplan.runtimes import PlaceAgain, Runtime


class HeadOnly(Runtime):
    formats = (tflite.FORMAT.id,)

    def assess(self, plan: Plan) -> Plan:
        from memplan.runtimes.tflite_micro.candidates import assess_stored  # late: most inputs are not TFLite

        return assess_stored(plan)

    def candidates(self, plan: Plan, place_again: PlaceAgain) -> Sequence[Plan]:
        from memplan.runtimes.tflite_micro.candidates import find_candidates

        return find_candidates(plan, place_again)


HEAD_ONLY = HeadOnly()
