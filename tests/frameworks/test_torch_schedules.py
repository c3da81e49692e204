"""tests/data/torch_schedules.json against torch itself. Run this file as a script to write it again."""

import json
from pathlib import Path

import torch
from torch.distributed.pipelining._schedule_visualizer import get_schedule_ops

STORED = Path(__file__).parent.parent / "data" / "torch_schedules.json"
CASES = [
    *(("1F1B", p, m, 1) for p, m in ((1, 1), (1, 4), (2, 2), (2, 5), (3, 7), (4, 4), (4, 8), (8, 16))),
    *(("GPipe", p, m, 1) for p, m in ((2, 3), (4, 8))),
    *(("Interleaved1F1B", p, m, v) for p, m, v in ((2, 2, 2), (2, 6, 3), (4, 3, 2), (4, 8, 2), (4, 10, 2), (3, 9, 4))),
]


def torch_orders():
    """For each rank, its actions as torch prints them: part of the model, F or B, micro-batch."""
    return [
        {
            "torch": torch.__version__.split("+")[0],
            "schedule": name,
            "stages": stages,
            "microbatches": microbatches,
            "chunks": chunks,
            "orders": [
                " ".join(str(action) for action in rank if action is not None)
                for rank in get_schedule_ops(name, stages, microbatches, chunks)
            ],
        }
        for name, stages, microbatches, chunks in CASES
    ]


def test_the_stored_orders_are_those_of_torch():
    assert json.loads(STORED.read_text()) == torch_orders()


if __name__ == "__main__":
    STORED.write_text(json.dumps(torch_orders(), indent=1) + "\n")
