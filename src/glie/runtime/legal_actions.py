"""The legal actions of each state, for compiled code."""

import numpy as np

from glie.core.arrays import Flags
from glie.jit.saved_state import SavedState, StateReader
from glie.jit.structs import JitStruct
from glie.runtime.rng import scale_bits


class LegalActions(JitStruct):
    """`actions[state, :counts[state]]` holds a state's legal actions in ascending order."""

    def __init__(self, mask: Flags) -> None:
        self.counts = mask.sum(axis=1, dtype=np.uint32)
        if mask.all():
            self.actions = np.tile(np.arange(mask.shape[1], dtype=np.uint32), (len(mask), 1))
        else:
            self.actions = np.argsort(~mask, axis=1, kind="stable").astype(np.uint32, order="C")

    def get_saved_state(self) -> SavedState:
        return {"mask": self.get_mask()}

    def set_saved_state(self, reader: StateReader) -> None:
        saved = LegalActions(reader.read_array("mask", np.bool_, self.actions.shape))
        self.counts[:] = saved.counts
        self.actions[:] = saved.actions

    def count(self, state: int) -> int:
        """Return the number of legal actions in `state`."""
        return int(np.int64(self.counts[np.uint64(state)]))

    def action(self, state: int, position: int) -> int:
        """Return the legal action at `position`, which is in `range(count(state))`."""
        return int(np.int64(self.actions[np.uint64(state), np.uint64(position)]))

    def sample_action(self, state: int, random_bits: int) -> int:
        """Map 32 random bits to a uniformly distributed legal action."""
        return self.action(state, scale_bits(random_bits, self.count(state)))

    def is_legal(self, state: int, action: int) -> bool:
        low = 0
        high = self.count(state)
        while high - low > 1:
            middle = (low + high) >> 1
            if action < self.action(state, middle):
                high = middle
            else:
                low = middle
        return low < high and self.action(state, low) == action

    def set_mask(self, state: int, mask: Flags) -> None:
        """Replace the legal actions of `state` with those in the (A,) `mask`."""
        legal_actions = np.flatnonzero(mask)
        self.counts[state] = len(legal_actions)
        self.actions[state, : len(legal_actions)] = legal_actions

    def get_mask(self) -> Flags:
        """Return the (S, A) mask of legal pairs."""
        is_listed: Flags = np.arange(self.actions.shape[1]) < self.counts[:, None]
        if is_listed.all():
            return is_listed
        mask = np.zeros_like(is_listed)
        mask[np.nonzero(is_listed)[0], self.actions[is_listed]] = True
        return mask
