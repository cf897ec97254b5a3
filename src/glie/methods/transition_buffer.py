"""A queue of the transitions that a rule has observed and not yet applied."""

import numpy as np

from glie.jit.saved_state import SavedState, StateReader, get_capacity
from glie.jit.structs import JitStruct
from glie.methods.setup import Setup

_DEFAULT_MAX_EPISODE_LENGTH = 100_000
"""A rule bootstraps once an episode is this long, unless the time limit is longer."""
_MAX_EPISODE_LENGTH = 10_000_000
_INITIAL_CAPACITY = 16
_ENTRY = np.dtype(
    [("state", "u4"), ("action", "u4"), ("reward", "f8"), ("next_value", "f8"), ("ratio", "f8")],
)


class TransitionBuffer(JitStruct):
    """A ring buffer. When it is full it pauses the clock, so that Python doubles its capacity."""

    def __init__(self, setup: Setup, action_count: int) -> None:
        self._state_count = len(setup.legal.counts)
        self._action_count = action_count
        self.entries = np.zeros(_INITIAL_CAPACITY, _ENTRY)
        self.clock = setup.clock
        self.start = 0
        """The index of the oldest entry, modulo the capacity."""
        self.count = 0
        self.max_episode_length = min(
            max(setup.time_limit or 0, _DEFAULT_MAX_EPISODE_LENGTH), _MAX_EPISODE_LENGTH
        )
        self.overflow_count = 0
        """The number of times that an episode reached `max_episode_length`."""
        self.needs_growth = False

    def get_saved_state(self) -> SavedState:
        active = self.entries[(self.start + np.arange(self.count)) % len(self.entries)]
        return {
            "states": active["state"],
            "actions": active["action"],
            "rewards": active["reward"],
            "next_values": active["next_value"],
            "ratios": active["ratio"],
            "overflow_count": self.overflow_count,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        self.count = len(reader.read_array("states", np.uint32, (None,)))
        self.entries = np.zeros(get_capacity(self.count, len(self.entries)), _ENTRY)
        active = self.entries[: self.count]
        reader.read_into("states", active["state"], self._state_count)
        reader.read_into("actions", active["action"], self._action_count)
        reader.read_into("rewards", active["reward"])
        reader.read_into("next_values", active["next_value"])
        reader.read_into("ratios", active["ratio"])
        self.overflow_count = reader.read_integer("overflow_count")

    def get_entry(self, index: int) -> np.void:
        """Return a view of an entry. Index 0 is the oldest."""
        entry: np.void = self.entries[np.uint64((self.start + index) & (len(self.entries) - 1))]
        return entry

    def append(
        self, state: int, action: int, reward: float, next_value: float, ratio: float
    ) -> None:
        entry = self.get_entry(self.count)
        entry["state"] = state
        entry["action"] = action
        entry["reward"] = reward
        entry["next_value"] = next_value
        entry["ratio"] = ratio
        self.count += 1
        if self.count == len(self.entries):
            self.clock.is_paused = True
            self.needs_growth = True

    def remove_oldest(self, count: int) -> None:
        self.start += count
        self.count -= count

    def grow_buffers(self) -> None:
        # Also if entries were removed after it filled: otherwise every later step would pause.
        if self.needs_growth:
            self.needs_growth = False
            ordered = np.roll(self.entries, -self.start)
            self.entries = np.concatenate([ordered, np.zeros_like(ordered)])
            self.start = 0
