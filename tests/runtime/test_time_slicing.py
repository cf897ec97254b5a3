"""Time slicing, on a simulated clock."""

import math
from types import SimpleNamespace

import pytest

from glie.runtime import time_slicing
from glie.runtime.time_slicing import TimeSlicer, run_in_time_slices

UNIT_SECONDS = 2**-10


@pytest.fixture
def work(monkeypatch):
    """A `Work` function that takes `UNIT_SECONDS` per unit, and logs its arguments in `sizes`."""

    def do_units(unit_count):
        do_units.sizes.append(unit_count)
        return unit_count

    do_units.sizes = []
    clock = SimpleNamespace(perf_counter=lambda: sum(do_units.sizes) * UNIT_SECONDS)
    monkeypatch.setattr(time_slicing, "time", clock)
    return do_units


def test_slices_grow_to_50_milliseconds_and_stop_at_the_total(work):
    assert run_in_time_slices(work, 130, math.inf, minimum=1) == 130
    assert work.sizes == [1, 16, 51, 51, 11]


@pytest.mark.parametrize(("minimum", "expected"), [(1, 100), (120, 120)])
def test_timeout_applies_once_the_minimum_is_done(work, minimum, expected):
    assert run_in_time_slices(work, 1000, 100 * UNIT_SECONDS, minimum) == expected


def test_slicer_limits_its_size_and_accumulates_time(work):
    slicer = TimeSlicer(initial_size=4, max_size=10)
    assert [slicer.run_slice(work) for _ in range(3)] == [4, 10, 10]
    assert slicer.elapsed_seconds == 24 * UNIT_SECONDS
