"""Memory that Python and compiled code share, and snapshots of it."""

import copy

import numpy as np
import pytest

from glie.jit import structs
from glie.jit.kernel import kernel


class Accumulator(structs.JitStruct):
    increment = 2

    def __init__(self, row_count):
        self.count = 0
        self.total = 0.0
        self.table = np.zeros((row_count, 2))
        self.name = "not visible to compiled code"

    def add_amount(self, amount):
        self.count += self.increment
        self.total += amount
        self.table[len(self.table) - 1, 1] += amount


@kernel
def add_weighted_amounts(accumulators, amount):
    for index in range(accumulators.get_length()):
        accumulators.get_item(index).add_amount(amount * (index + 1))


def test_python_and_compiled_code_share_attributes():
    first = Accumulator(1)
    second = Accumulator(3)
    accumulators = structs.JitStructList([first, second])
    add_weighted_amounts(accumulators, 0.5)
    second.add_amount(10)
    second.table = np.zeros((5, 2))
    copied = copy.deepcopy(accumulators)
    add_weighted_amounts(accumulators, 0.5)
    assert (first.count, first.total, second.count, second.total) == (4, 1, 6, 12)
    assert second.table[4].tolist() == [0, 1]
    assert copied.members[1].total == 11
    with pytest.raises(TypeError, match="int8"):
        second.table = np.zeros(5, np.int8)


def test_a_snapshot_restores_into_larger_arrays():
    small = Accumulator(2)
    large = Accumulator(4)
    small.add_amount(3)
    structs.restore_snapshot(large, structs.take_snapshot(small))
    assert (large.count, large.table[:, 1].tolist()) == (2, [0, 3, 0, 0])
