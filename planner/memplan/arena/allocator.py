"""A CuPy allocator that serves a repeated step from one planned arena."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from memplan.arena.devices import require_cupy
from memplan.arena.replay import Lease, Recording, Replay
from memplan.util.errors import InputError

Allocate = Callable[[int], Any]  # returns a MemoryPointer


class StepAllocator:
    """For CuPy code that was not written for memplan: put each repetition of it inside `with allocator.step():`.

    The first is recorded and planned, and later ones are served from the arena. One that departs from the recording
    is finished from the pool, with a RuntimeWarning. Bytes that an array still holds are never handed out.
    """

    def __init__(self) -> None:
        self._cupy = require_cupy()
        self._inside = False
        self.reset()

    def reset(self) -> None:
        """Record again at the next step. Arrays that lie in the old arena keep it alive."""
        if self._inside:
            raise InputError("a StepAllocator cannot be reset inside a step")
        self.departures: list[str] = []  # a reason for each step that left the recording
        self._replay: Replay | None = None
        self._arena: Any = None
        self._queue: tuple[int, int] | None = None

    @property
    def nbytes(self) -> int:
        """The size of the arena; 0 until a step has been recorded."""
        return self._replay.bytes if self._replay else 0

    @contextmanager
    def step(self) -> Iterator[None]:
        """Takes the allocations that this thread makes on the stream and device that are current now."""
        if self._inside:
            raise InputError("steps of one StepAllocator cannot be nested, or run at once")
        pool, self._inside = self._cupy.cuda.get_allocator(), True
        try:
            yield from self._serving(self._replay, pool) if self._replay else self._recording(pool)
        finally:
            self._inside = False

    def _recording(self, pool: Allocate) -> Iterator[None]:
        recording, self._queue = Recording(), self._current_queue()
        with self._cupy.cuda.using_allocator(partial(self._record, recording, pool)):
            yield
        replay = Replay(recording)
        self._cupy.get_default_memory_pool().free_all_blocks()  # or the pool would keep what the arena replaces
        self._arena, self._replay = pool(replay.bytes), replay

    def _serving(self, replay: Replay, pool: Allocate) -> Iterator[None]:
        replay.begin_step()
        if self._current_queue() != self._queue:
            replay.departure = "it runs on another stream or device than the one recorded"
        with self._cupy.cuda.using_allocator(partial(self._serve, replay, pool)):
            yield
        if replay.departure:
            self.departures.append(replay.departure)
            message = f"a step differed from the recorded one, so the rest of it used CuPy's pool: {replay.departure}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _record(self, recording: Recording, pool: Allocate, size: int) -> Any:
        pointer = pool(size)
        if not self._is_ours(size):
            return pointer
        return self._leased(pointer, 0, size, recording.add(size, pointer))

    def _serve(self, replay: Replay, pool: Allocate, size: int) -> Any:
        claim = replay.claim(size, self._arena) if self._is_ours(size) else None
        return pool(size) if claim is None else self._leased(self._arena, claim[0], size, claim[1])

    def _is_ours(self, size: int) -> bool:
        """Freed bytes are safe to reuse at once only on the stream that used them."""
        return size > 0 and self._current_queue() == self._queue

    def _current_queue(self) -> tuple[int, int]:
        return self._cupy.cuda.runtime.getDevice(), self._cupy.cuda.get_current_stream().ptr

    def _leased(self, base: Any, offset: int, size: int, lease: Lease) -> Any:
        memory = self._cupy.cuda.UnownedMemory(base.ptr + offset, size, lease, base.device_id)
        return self._cupy.cuda.MemoryPointer(memory, 0)
