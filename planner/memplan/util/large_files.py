"""Files that are mostly weights. They stay on disk, and only the parts that are asked for are read."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from memplan.util.errors import InputError

_BLOCK = 1 << 16
_CHUNK = 1 << 20


class Content(Protocol):
    """Bytes, or something that can be sliced like them."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


@dataclass(frozen=True)
class LargeFile:
    path: Path
    size: int
    modified: int  # in nanoseconds; what is read later must belong with what was read before
    _blocks: dict[int, bytes] = field(default_factory=dict, compare=False, repr=False)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self.size)
        numbers = range(start // _BLOCK, -(-stop // _BLOCK))
        return b"".join(self._block(n)[max(start - n * _BLOCK, 0) : stop - n * _BLOCK] for n in numbers)

    def _block(self, number: int) -> bytes:
        if number not in self._blocks:
            self._blocks[number] = b"".join(self.chunks(number * _BLOCK, min((number + 1) * _BLOCK, self.size)))
        return self._blocks[number]

    def chunks(self, start: int, stop: int) -> Iterator[bytes]:
        with self._opened() as stream:
            stream.seek(start)
            for position in range(start, stop, _CHUNK):
                yield stream.read(min(_CHUNK, stop - position))

    def copy_to(self, target: BinaryIO, start: int, stop: int) -> None:
        """Within the kernel, where the system and the two file systems allow it."""
        target.flush()
        with self._opened() as stream, suppress(OSError, AttributeError):
            while start < stop and (count := os.copy_file_range(stream.fileno(), target.fileno(), stop - start, start)):
                start += count
        target.seek(0, os.SEEK_END)
        target.writelines(self.chunks(start, stop))

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as stream:
                yield stream
                status = os.fstat(stream.fileno())
        except OSError as error:
            raise InputError(f"{self.path} can no longer be read: {error.strerror}") from None
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise InputError(f"{self.path} has changed since it was opened")


class Span(NamedTuple):
    source: bytes | LargeFile
    start: int
    stop: int

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self.source, LargeFile):
            return self.source.chunks(self.start, self.stop)
        return (self.source[at : min(at + _CHUNK, self.stop)] for at in range(self.start, self.stop, _CHUNK))


def whole(source: bytes | LargeFile) -> Span:
    return Span(source, 0, len(source))


class Spliced:
    """A file to be written, as spans of others. It can be read back without being put together."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = [span for span in spans if span.start < span.stop]
        self._starts = list(accumulate((span.stop - span.start for span in self.spans), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        parts, index = [], bisect_right(self._starts, start) - 1
        while start < stop:
            shift, end = self.spans[index].start - self._starts[index], min(stop, self._starts[index + 1])
            parts.append(self.spans[index].source[start + shift : end + shift])
            start, index = end, index + 1
        return b"".join(parts)

    def chunks(self) -> Iterator[bytes]:
        return (chunk for span in self.spans for chunk in span.chunks())

    def write_to(self, target: BinaryIO) -> None:
        """`target` is a regular file."""
        for span in self.spans:
            if isinstance(span.source, LargeFile):
                span.source.copy_to(target, span.start, span.stop)
            else:
                target.writelines(span.chunks())
