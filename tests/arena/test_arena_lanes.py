"""What threads and streams wait for, and the replay behind the CuPy allocator."""

import random
import subprocess
import sys
import threading

import pytest

import memplan
from arena_plans import line_of_tasks
from arena_streams import RecordedCuda, assert_keeps_every_edge
from memplan.arena.byte_ranges import byte_ranges
from memplan.arena.lanes import StreamRunner, lanes_of
from memplan.arena.replay import Recording, Replay
from memplan.arena.schedule import schedule_of
from oracle import ITERATIONS
from random_graphs import EXECUTIONS, random_graph


def test_importing_the_arena_imports_neither_cupy_nor_onnx():
    code = "import sys, memplan; memplan.Arena; sys.exit('cupy' in sys.modules or 'onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_streams_and_events_keep_every_edge(execution, tmp_path):
    for seed in range(20):
        plan, cuda = memplan.plan(memplan.load(random_graph(seed, execution)), effort=0), RecordedCuda()
        schedule = schedule_of(plan, byte_ranges(plan))

        def launch(step, iteration, schedule=schedule, cuda=cuda):
            kind, task, _ = schedule.actors[schedule.steps[step].actor]
            cuda.launch((task.id, iteration) if kind == "task" else object())

        StreamRunner(lanes_of(schedule), cuda).run(launch, ITERATIONS)
        assert_keeps_every_edge(cuda, plan, tmp_path)


def test_iterations_overlap_as_far_as_the_copies_allow():
    """The second task's first run does not end until the first task has used all three copies."""
    arena = memplan.Arena(line_of_tasks("pipelined", (0, 1, 2, 3), copies=3), device="cpu")
    written, seen, third = [], [], threading.Event()

    def first(_, out):
        written.append(out.ctypes.data)
        if len(written) == 3:
            third.set()

    def second(*_):
        assert third.wait(30)
        seen.append(len(written))

    kernels = {"make_a": first, "make_b": second, "double": lambda *_: None}
    memplan.Executor(arena, kernels).run(iterations=6, feed=lambda *_: None)
    assert seen[0] == 3
    assert written == [arena.array("a", copy_index=index % 3).ctypes.data for index in range(6)]


def random_step(rng):
    """Sizes to allocate, and after each, allocations to free."""
    return [(rng.choice([8, 512, 3000]), rng.sample(range(index + 1), min(index, 2))) for index in range(30)]


def recorded(step):
    recording, held = Recording(), {}
    for index, (size, frees) in enumerate(step):
        held[index] = recording.add(size, None)
        for freed in frees:
            held.pop(freed, None)
    return Replay(recording)


def test_a_replay_never_hands_out_live_bytes():
    served = departed = 0
    for seed in range(20):
        rng = random.Random(seed)
        step = random_step(rng)
        replay, held = recorded(step), {}
        for repeat in range(4):
            replay.begin_step()
            for index, (size, frees) in enumerate(step):
                if claim := replay.claim(size, None):
                    assert claim[0] + size <= replay.bytes
                    assert all(claim[0] >= end or claim[0] + size <= begin for begin, end, _ in held.values())
                    held[repeat, index] = (claim[0], claim[0] + size, claim[1])
                    served += 1
                del claim
                for freed in frees if repeat < 2 or rng.random() < 0.8 else ():
                    held.pop((repeat, freed), None)
            assert repeat >= 2 or not replay.departure
            departed += bool(replay.departure)
    assert served > 500 and departed > 10
