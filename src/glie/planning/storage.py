"""Storage for a search's states and actions: packed words for a compiled model, else objects."""

import itertools

import numpy as np

from glie.core.arrays import Array, Flags
from glie.core.labels import Label
from glie.runtime.hash_index import NOT_FOUND, HashIndex

WordCounts = tuple[int, int] | None
"""The number of words in a state and in an action, or None if the model is not compiled."""


class ObjectIndex:
    """The Python counterpart of `HashIndex`, for keys that contain any hashable values."""

    def __init__(self) -> None:
        self.rows: list[Label] = []
        self.indices: dict[Label, int] = {}

    def find(self, key: Label) -> int:
        return self.indices.get(key, NOT_FOUND)

    def add(self, key: Label) -> int:
        self.rows.append(key)
        return self.indices.setdefault(key, len(self.indices))

    def retain_keys(self, is_retained: Flags, capacity: int) -> None:
        self.rows = list(itertools.compress(self.rows, is_retained))
        self.indices = dict(zip(self.rows, itertools.count()))


KeyIndex = HashIndex | ObjectIndex


def create_index(word_count: int | None) -> KeyIndex:
    """Create an empty index for keys of `word_count` words, or for Python objects if None."""
    if word_count is None:
        return ObjectIndex()
    return HashIndex(np.zeros((0, word_count), np.int64))


def create_action_buffer(word_counts: WordCounts) -> Array:
    """Create an empty array with one action per row."""
    return np.zeros((0, word_counts[1]), np.int64) if word_counts else np.zeros((0, 1), object)


def pad_rows(array: Array, row_count: int) -> Array:
    """Return a copy of `array` that is extended with zeros to `row_count` rows."""
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
