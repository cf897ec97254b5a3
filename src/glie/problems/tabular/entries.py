"""Validation and normalization of user-supplied outcomes before they are stored."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glie.core.arrays import Array, Flags, Floats, Integers
from glie.core.errors import DataError
from glie.core.rounding import find_rounded_rows


class Entries(NamedTuple):
    """Outcome columns, as complete rows sorted by `pair`, which is `state * A + action`."""

    pair: Integers
    next_state: Integers
    probability: Floats
    reward: Floats
    terminated: Flags
    noise: Floats

    def take(self, selection: Array) -> "Entries":
        return Entries._make(column[selection] for column in self)

    def find_row_starts(self) -> Integers:
        return np.flatnonzero(np.r_[True, self.pair[1:] != self.pair[:-1]])


LocationFormatter = Callable[[int], str]
"""Formats an entry index as its location in the user's input."""


def validate_entries(
    entries: Entries, state_count: int, format_location: LocationFormatter, reward_name: str
) -> None:
    next_state = entries.next_state
    probability = entries.probability
    noise = entries.noise
    constraints: list[tuple[str, Array, Flags, str]] = [
        ("next state", next_state, (next_state >= 0) & (next_state < state_count), "a state index"),
        ("probability", probability, (probability >= 0) & (probability < np.inf), "from 0 to 1"),
        (reward_name, entries.reward, np.isfinite(entries.reward), "a finite number"),
        ("standard deviation", noise, (noise >= 0) & (noise < np.inf), "finite and >= 0"),
    ]
    for quantity, values, is_valid, expected in constraints:
        if not is_valid.all():
            entry = int(is_valid.argmin())
            raise DataError(
                f"{format_location(entry)}: the {quantity} is {values[entry]:g}. "
                f"It must be {expected}."
            )


def normalize_rows(
    entries: Entries, format_location: LocationFormatter, slack: Floats | None
) -> tuple[Entries, Integers]:
    """Normalize each row to sum to 1. Also return the first entry of each rounded row."""
    starts = entries.find_row_starts()
    sums = np.add.reduceat(entries.probability, starts)
    rounded = find_rounded_rows(
        entries.probability, starts, sums, lambda i: format_location(int(starts[i])), slack
    )
    if np.abs(sums - 1).max() > 1e-14:
        divisors = np.repeat(sums, np.diff(starts, append=len(entries.pair)))
        entries = entries._replace(probability=entries.probability / divisors)
    return entries, starts[rounded]


def merge_duplicates(entries: Entries) -> Entries:
    """Drop zero-probability outcomes, and sum the probabilities of identical outcomes."""
    if not entries.probability.all():
        entries = entries.take(entries.probability > 0)
    sort_key = (entries.pair << 31) + entries.next_state
    if (sort_key[1:] > sort_key[:-1]).all():
        return entries
    order = np.argsort(sort_key, kind="stable")
    is_repeat = np.diff(sort_key[order]) == 0
    # Only the entries that share a next state need the slower sort by everything else.
    tied = np.flatnonzero(np.r_[is_repeat, False] | np.r_[False, is_repeat])
    keys = [
        key[order[tied]] for key in (entries.noise, entries.terminated, entries.reward, sort_key)
    ]
    tie_order = np.lexsort(keys)
    order[tied] = order[tied[tie_order]]
    is_new = np.ones(len(order), np.bool_)
    is_new[tied[1:]] = np.any([key[tie_order[1:]] != key[tie_order[:-1]] for key in keys], axis=0)
    totals = np.add.reduceat(entries.probability[order], np.flatnonzero(is_new))
    return entries.take(order[is_new])._replace(probability=totals)
