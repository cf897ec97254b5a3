"""An elimination order that limits fill-in on grids and queues (George, 1973)."""

import numpy as np

from glie.dynamic_programming.chain import OPERATIONS_PER_SLICE
from glie.dynamic_programming.linear_system import LinearSystem
from glie.jit.structs import JitStruct

_MAX_LEAF_SIZE = 8
_SEPARATOR_COST = 5
"""The elimination cost of a separator of n states, in units of n³ operations."""


class NestedDissection(JitStruct):
    """Recursively splits ranges of `order` at the middle level of a breadth-first search.

    That level is a separator, and goes first. Eliminating one side never touches the other.
    """

    def __init__(self, system: LinearSystem) -> None:
        state_count = len(system.x)
        self.system = system
        self.cost = 0.0
        """The estimated operations of elimination, or inf if there is no small separator."""
        self.order, self.queue, self.level = np.empty((3, state_count), np.uint32)
        self.stack = np.empty((state_count, 2), np.int64)
        self.stack_size = 0
        self.is_unvisited = np.zeros(state_count, np.bool_)
        # The transposed graph, since a separator must cut the edges in both directions.
        self.source_offsets = np.empty(state_count + 2, np.uint32)
        self.source = np.empty_like(system.column)

    def reset(self) -> None:
        system = self.system
        offsets = self.source_offsets
        for i in range(system.size + 2):
            offsets[i] = 0
        for entry in range(system.offsets[system.size]):
            offsets[system.column[entry] + 2] += 1
        for i in range(system.size):
            offsets[i + 2] += offsets[i + 1]
            self.order[i] = i
        for i in range(system.size):
            for entry in system.get_entries(i):
                self.source[offsets[system.column[entry] + 1]] = i
                offsets[system.column[entry] + 1] += 1
        self.stack[0, 0] = 0
        self.stack[0, 1] = system.size
        self.stack_size = 1
        self.cost = 0.0

    def run_slice(self) -> None:
        """Split ranges for one time slice. The order is complete when `stack_size` is 0."""
        operation_count = 0
        while self.stack_size > 0 and operation_count < OPERATIONS_PER_SLICE // 10:
            self.stack_size -= 1
            low = self.stack[self.stack_size, 0]
            high = self.stack[self.stack_size, 1]
            operation_count += high - low
            if high - low > _MAX_LEAF_SIZE:
                self.search_breadth_first(low, high)
                self.split_range(low, high)

    def search_breadth_first(self, low: int, high: int) -> None:
        """Fill `queue[low:high]`, starting from the range's last state, which is peripheral."""
        system = self.system
        queue = self.queue
        tail = low
        root_index = high
        for index in range(low, high):
            self.is_unvisited[self.order[index]] = True
        for index in range(low, high):
            while index == tail:
                root_index -= 1
                tail = self.enqueue_row(self.order[root_index], index, tail)
            i = queue[index]
            for entry in system.get_entries(i):
                tail = self.enqueue_row(system.column[entry], self.level[index] + 1, tail)
            for entry in range(self.source_offsets[i], self.source_offsets[i + 1]):
                tail = self.enqueue_row(self.source[entry], self.level[index] + 1, tail)

    def enqueue_row(self, i: int, level: int, tail: int) -> int:
        """Append row `i` if it is unvisited. Return the queue's new tail."""
        if not self.is_unvisited[i]:
            return tail
        self.is_unvisited[i] = False
        self.queue[tail] = i
        self.level[tail] = level
        return tail + 1

    def split_range(self, low: int, high: int) -> None:
        """Move the middle level to the front of the range, and push both sides on the stack."""
        start = (low + high) // 2
        end = start
        while start > low and self.level[start - 1] == self.level[end]:
            start -= 1
        while end < high and self.level[end] == self.level[start]:
            end += 1
        separator_size = end - start
        for index in range(low, high):
            new_index = index
            if index < start:
                new_index += separator_size
            elif index < end:
                new_index -= start - low
            self.order[new_index] = self.queue[index]
        self.cost += _SEPARATOR_COST * float(separator_size) ** 3
        self.stack[self.stack_size, 0] = low + separator_size
        self.stack[self.stack_size, 1] = end
        self.stack[self.stack_size + 1, 0] = end
        self.stack[self.stack_size + 1, 1] = high
        self.stack_size += 2
        if 8 * separator_size > high - low == self.system.size:
            self.stack_size = 0
            self.cost = np.inf
