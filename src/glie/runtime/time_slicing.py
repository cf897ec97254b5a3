"""Splits long work into calls of about 50 ms, since compiled code ignores Ctrl-C and timeouts."""

import math
import sys
import time
from collections.abc import Callable

Work = Callable[[int], int]
"""Does at most the given number of units, such as steps or rollouts. Returns how many it did."""

_SLICE_SECONDS = 0.05
_MAX_GROWTH_FACTOR = 16
_MIN_MEASURED_SECONDS = 1e-7


class TimeSlicer:
    """Adapts `slice_size`, the units of work in one call, to the speed of the previous call."""

    def __init__(self, initial_size: int = 1, max_size: int = sys.maxsize) -> None:
        self.slice_size = initial_size
        self.max_size = max_size
        self.elapsed_seconds = 0.0
        """The total time spent in `work`."""

    def run_slice(
        self, work: Work, max_units: int = sys.maxsize, deadline: float = math.inf
    ) -> int:
        """Call `work` once, and return the number of units that it did.

        The next slice is sized to end by `deadline`, a value of `time.perf_counter`.
        """
        start_time = time.perf_counter()
        unit_count = work(min(self.slice_size, max_units))
        end_time = time.perf_counter()
        self.elapsed_seconds += end_time - start_time
        units_per_second = unit_count / max(end_time - start_time, _MIN_MEASURED_SECONDS)
        target_size = units_per_second * min(_SLICE_SECONDS, deadline - end_time)
        size_limit = min(_MAX_GROWTH_FACTOR * self.slice_size, self.max_size)
        self.slice_size = max(1, int(min(target_size, size_limit)))
        return unit_count


def run_in_time_slices(work: Work, total: int, timeout: float, minimum: int) -> int:
    """Do `total` units of `work`, and return the number done.

    It stops early after `timeout` seconds, but not before `minimum` units are done.
    """
    slicer = TimeSlicer()
    deadline = time.perf_counter() + timeout
    unit_count = 0
    while unit_count < total and (unit_count < minimum or time.perf_counter() < deadline):
        unit_count += slicer.run_slice(work, total - unit_count, deadline)
    return unit_count
