"""A table of counts, indexed by state and action."""

import numpy as np

from glie.jit.saved_state import MAX_COUNT, SavedState, StateReader
from glie.jit.structs import JitStruct


class VisitCounts(JitStruct):
    """An integer for each state-action pair."""

    def __init__(self, state_count: int, action_count: int) -> None:
        self.table = np.zeros((state_count, action_count), np.int64)

    def get_saved_state(self) -> SavedState:
        return {"table": self.table}

    def set_saved_state(self, reader: StateReader) -> None:
        reader.read_into("table", self.table, MAX_COUNT)

    def of(self, state: int, action: int) -> int:
        """Return the count of a pair."""
        return int(self.table[np.uint64(state), np.uint64(action)])

    def set(self, state: int, action: int, count: int) -> None:
        self.table[np.uint64(state), np.uint64(action)] = count

    def add(self, state: int, action: int) -> int:
        """Increment the count of a pair, and return the new count."""
        count = self.of(state, action) + 1
        self.set(state, action, count)
        return count
