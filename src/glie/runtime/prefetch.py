"""Software prefetching, which hides memory latency when tables exceed the CPU caches."""

from collections.abc import Iterable

import numpy as np

from glie.core.arrays import Array
from glie.jit.intrinsics import prefetch
from glie.jit.structs import JitStruct

_CACHE_LINE_BYTES = 64
_MAX_ROW_BYTES = 512
_MIN_TOTAL_BYTES = 2**24
"""Tables that are smaller in total stay in the cache."""


class Prefetcher(JitStruct):
    """Prefetches a state's row in each array that has `state_count` rows, so the misses overlap.

    It stores only addresses. A stale address costs time, but cannot fault.
    """

    _constant_attributes = ("is_enabled",)

    def __init__(self, arrays: Iterable[Array] = (), state_count: int = 0) -> None:
        tables = [
            array
            for array in arrays
            if array.shape[:1] == (state_count,) and array.strides[0] <= _MAX_ROW_BYTES
        ]
        if sum(table.nbytes for table in tables) < _MIN_TOTAL_BYTES:
            tables = []
        lines = [
            (table.ctypes.data + offset, table.strides[0])
            for table in tables
            for offset in _list_line_offsets(table.strides[0])
        ]
        self.lines = np.array(lines, np.int64).reshape(-1, 2)
        """For each cache line of a row: its address in state 0, and the stride between states."""
        self.is_enabled = bool(lines)

    def prefetch_rows(self, state: int) -> None:
        if self.is_enabled:
            for line in range(len(self.lines)):
                prefetch(self.lines[line, 0] + state * self.lines[line, 1])


def _list_line_offsets(row_bytes: int) -> list[int]:
    """Return an offset in each cache line of a row, whose last word may be in an extra line."""
    last_word_offset = max(row_bytes - 8, 0)
    return [*range(0, last_word_offset, _CACHE_LINE_BYTES), last_word_offset]
