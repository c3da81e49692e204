"""Writes and checks patterns: the byte at address a holds byte a % 8 of a key. patterns.cu is the same for CUDA."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np

from memplan.arena.devices import Array, Device
from memplan.util.errors import InputError

CLEAN = 2**64 - 1  # any other finding is 256 x the first wrong address + the byte that was there
_CHUNK_WORDS = 1 << 16  # keeps a comparison's result in the cache
_THREADS, _MOST_BLOCKS = 256, 4096


def pattern_key(number: int) -> int:
    """SplitMix64, so that the keys of neighbouring numbers differ in every byte as if at random."""
    key = (number + 1) * 0x9E3779B97F4A7C15 & CLEAN
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 & CLEAN
    key = (key ^ key >> 27) * 0x94D049BB133111EB & CLEAN
    return key ^ key >> 31


def key_byte(key: int, address: int) -> int:
    return key >> (address % 8 * 8) & 0xFF


def kernel_source() -> str:
    return (files("memplan.arena") / "patterns.cu").read_text(encoding="utf-8")


class HostPatterns:
    def __init__(self, buffers: Mapping[str, Array], slots: int) -> None:
        self._bytes = {name: memoryview(buffer) for name, buffer in buffers.items()}
        self._words = {name: buffer[: buffer.size // 8 * 8].view("<u8") for name, buffer in buffers.items()}
        self._findings = np.empty(slots, np.uint64)

    def clear(self) -> None:
        self._findings.fill(CLEAN)

    def write(self, memory: str, begin: int, end: int, key: int) -> None:
        first, stop = _whole_words(begin, end)
        self._words[memory][first // 8 : stop // 8] = key
        for address in (*range(begin, first), *range(stop, end)):
            self._bytes[memory][address] = key_byte(key, address)

    def check(self, memory: str, begin: int, end: int, key: int, slot: int) -> None:
        first, stop = _whole_words(begin, end)
        words, suspects = self._words[memory][first // 8 : stop // 8], list(range(begin, first))
        for start in range(0, len(words), _CHUNK_WORDS):
            if (wrong := words[start : start + _CHUNK_WORDS] != key).any():
                address = first + 8 * (start + int(wrong.argmax()))
                suspects += range(address, address + 8)
                break
        for address in (*suspects, *range(stop, end)):
            if (found := self._bytes[memory][address]) != key_byte(key, address):
                self._findings[slot] = address << 8 | found
                return

    def findings(self) -> Any:
        return self._findings


class CudaPatterns:
    """Launches on the current stream. Findings stay on the device until they are asked for."""

    def __init__(self, buffers: Mapping[str, Array], slots: int, device: Device) -> None:
        self._buffers, self._device = buffers, device
        self._findings = device.xp.empty(max(slots, 1), "uint64")
        self._write = device.xp.RawKernel(kernel_source(), "write_pattern")
        self._check = device.xp.RawKernel(kernel_source(), "check_pattern")
        try:
            self._write.compile()
            self._check.compile()
        except Exception as error:  # CuPy has no common base for a missing NVRTC and a failed compilation
            advice = (
                'in a checkout, `pip install ".[cuda12]"` or `pip install ".[cuda13]"` installs the compiler, NVRTC'
            )
            raise InputError(f"CuPy cannot compile a kernel ({str(error).strip()[:200]}); {advice}") from None

    def clear(self) -> None:
        _launch(self._write, self._findings, 0, self._findings.nbytes, CLEAN)

    def write(self, memory: str, begin: int, end: int, key: int) -> None:
        _launch(self._write, self._buffers[memory], begin, end, key)

    def check(self, memory: str, begin: int, end: int, key: int, slot: int) -> None:
        _launch(self._check, self._buffers[memory], begin, end, key, self._findings, np.uint64(slot))

    def findings(self) -> Any:
        return self._device.to_host(self._findings)


def patterns_on(device: Device, buffers: Mapping[str, Array], slots: int) -> HostPatterns | CudaPatterns:
    return CudaPatterns(buffers, slots, device) if device.name == "cuda" else HostPatterns(buffers, slots)


def _whole_words(begin: int, end: int) -> tuple[int, int]:
    first = min(begin + -begin % 8, end)
    return first, max(end - end % 8, first)


def _launch(kernel: Any, memory: Array, begin: int, end: int, key: int, *more: Any) -> None:
    blocks = min((end - begin) // (8 * _THREADS) + 1, _MOST_BLOCKS)
    kernel((blocks,), (_THREADS,), (memory, np.uint64(begin), np.uint64(end), np.uint64(key), *more))
