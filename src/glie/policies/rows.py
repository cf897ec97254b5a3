"""Builds policies from the rows of a file or frame, from an array, or from per-state choices."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from glie.core.arrays import Array, Floats, Integers
from glie.core.errors import DataError, logger
from glie.core.labels import Label, Labels, freeze_label
from glie.core.rounding import find_rounded_rows
from glie.io.cells import OTHER_STATES, decode_written_cells
from glie.policies.policy import NO_ACTION, Policy
from glie.policies.timed import TimedPolicy

MAX_TABLE_ENTRIES = 2**28
"""2 GiB of probabilities."""

LocationFormatter = Callable[[int, int], str]
"""Describes where a table's row and column came from, for an error message."""


class _OtherStates:
    """The label of the fallback row, which differs from every label of a user."""

    def __repr__(self) -> str:
        return OTHER_STATES


_OTHER_STATES_LABEL = _OtherStates()


def create_policy_from_array(array: Array, states: Labels, actions: Labels) -> Policy:
    """Validate and copy (S, A) probabilities. A state whose row is all zeros has no action."""
    table = np.array(array, float, order="C")
    return Policy(states, actions, _normalize_table(table, _create_state_formatter(states)))


def create_policy_from_choices(
    states: Labels, choices: Iterable[object], problem_actions: Labels | None = None
) -> Policy:
    """Build a policy from one choice for each state, in any form that `parse_choice` accepts."""
    column_by_action: dict[Label, int] = {}
    rows = []
    columns = []
    probabilities = []
    for row, (state, choice) in enumerate(zip(states, choices, strict=True)):
        is_primitive = type(choice) in (int, str)
        pairs = ((choice, 1),) if is_primitive else parse_choice(choice, state, problem_actions)
        for action, probability in pairs:
            rows.append(row)
            columns.append(column_by_action.setdefault(action, len(column_by_action)))
            probabilities.append(probability)
    table = _build_table(
        (len(states), len(column_by_action)),
        np.array(rows, np.int64),
        np.array(columns, np.int64),
        np.array(probabilities, float),
        _create_state_formatter(states),
    )
    return Policy(states, Labels(list(column_by_action), "action"), table)


def parse_choice(
    choice: object, state: Label, actions: Labels | None
) -> Iterable[tuple[Label, float]]:
    """Return the (action, probability) pairs in what a dict or a function gives for `state`.

    `choice` is an action, a dict of probabilities, a probability for each of `actions`, or None.
    """
    if isinstance(choice, Mapping):
        if not _are_real(choice.values()):
            raise DataError(
                f"For state {state!r} the policy gives {choice!r}. It must give an action, or a "
                "dict from actions to probabilities."
            )
        return zip(map(freeze_label, choice), choice.values(), strict=True)
    if choice is None and (actions is None or None not in actions.items):
        return ()
    label = freeze_label(choice)
    if type(label).__hash__ is None:
        raise DataError(
            f"For state {state!r} the policy gives {label!r}. It must give a hashable action."
        )
    if isinstance(label, tuple) and actions is not None:
        is_distribution = len(label) == len(actions) and _are_real(label)
        if is_distribution and label not in actions.items:
            return zip(actions, label, strict=True)
    return ((label, 1.0),)


def read_policy_rows(source: object) -> Policy | TimedPolicy:
    """Read a file or a frame with columns state and action, and optionally probability and time."""
    from glie.io.reader import read_rows

    rows = read_rows(
        source, required=["state", "action"], optional=["probability", "time", "needs_legal"]
    )
    (state_indices,), states = rows.read_labels("state", decoder=_decode_state_cells)
    (action_indices,), actions = rows.read_labels("action", decoder=decode_written_cells)
    probabilities = (
        rows.read_numbers("probability") if "probability" in rows else np.ones(len(rows))
    )
    times = rows.read_numbers("time") if "time" in rows else np.zeros(len(rows))
    is_invalid_time = (times < 0) | (times >= len(rows)) | (times != times.round())
    if is_invalid_time.any():
        line = is_invalid_time.argmax()
        raise DataError(
            f"{rows.format_source_location(line)}: time must count whole steps from 0, "
            f"not {times[line]:g}."
        )
    horizon = int(times.max()) + 1
    table_rows = times.astype(np.int64) * len(states) + state_indices

    def format_location(row: int, column: int) -> str:
        line = np.argmax((table_rows == row) & (action_indices == column))
        return f"{rows.format_source_location(line)} (state {states[state_indices[line]]!r})"

    shape = horizon * len(states), len(actions)
    table = _build_table(shape, table_rows, action_indices, probabilities, format_location)
    if "time" in rows:
        return TimedPolicy([Policy(states, actions, stage) for stage in np.split(table, horizon)])
    if isinstance(states.items, range) or _OTHER_STATES_LABEL not in states.items:
        return Policy(states, actions, table)

    listed_states = list(states)
    fallback_row = listed_states.index(_OTHER_STATES_LABEL)
    del listed_states[fallback_row]
    fallbacks = action_indices[(state_indices == fallback_row) & (probabilities > 0)]
    if len(fallbacks) > 1:
        raise DataError(f"{rows.name} gives {OTHER_STATES} several actions. It must have one.")
    return Policy(
        Labels(listed_states, "state"),
        actions,
        np.delete(table, fallback_row, 0),
        int(fallbacks[0]),
        needs_legal="needs_legal" in rows and bool(rows.read_flags("needs_legal").any()),
    )


def validate_table_size(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_TABLE_ENTRIES:
        raise DataError(
            f"A policy's table holds at most {MAX_TABLE_ENTRIES:,} entries, and this one needs "
            f"{row_count * column_count:,}. Check its states, actions and times."
        )


def _are_real(values: Iterable[object]) -> bool:
    # The concrete types come first, because a check against the abstract class is slow.
    return all(isinstance(value, float | int | numbers.Real) for value in values)


def _decode_state_cells(cells: Sequence[str]) -> list[Label]:
    labels = decode_written_cells([cell for cell in cells if cell != OTHER_STATES])
    if len(labels) < len(cells):
        labels.insert(cells.index(OTHER_STATES), _OTHER_STATES_LABEL)
    return labels


def _create_state_formatter(states: Labels) -> LocationFormatter:
    return lambda row, _: f"In the policy's state {states[row]!r}"


def _build_table(
    shape: tuple[int, int],
    rows: Integers,
    columns: Integers,
    probabilities: Floats,
    format_location: LocationFormatter,
) -> Array:
    """Build a policy's table from coordinates. Duplicate entries are summed."""
    row_count, column_count = shape
    validate_table_size(row_count, 1)
    entry_counts = np.bincount(rows, minlength=row_count)
    if entry_counts.max(initial=0) <= 1 and (probabilities == 1).all():
        actions = np.full(row_count, NO_ACTION, np.int32)
        actions[rows] = columns
        return actions
    validate_table_size(row_count, column_count)
    flat_table = np.bincount(rows * column_count + columns, probabilities, row_count * column_count)
    table = np.asarray(flat_table.reshape(shape), float)
    is_zero_row = (entry_counts > 0) & ~table.any(axis=1)
    if is_zero_row.any():
        row = int(is_zero_row.argmax())
        location = format_location(row, columns[np.argmax(rows == row)])
        raise DataError(f"{location}: the probabilities sum to 0. They must sum to 1.")
    return _normalize_table(table, format_location)


def _normalize_table(table: Floats, format_location: LocationFormatter) -> Array:
    """Check that each row sums to 1 or 0, and rescale rounded rows in place.

    Return (S,) action indices instead if no row has more than one positive probability.
    """
    if not (table.min(initial=0) >= 0 and table.max(initial=0) < np.inf):
        row, column = np.argwhere(~((table >= 0) & (table < np.inf)))[0]
        raise DataError(
            f"{format_location(row, column)}: the probability is {table[row, column]:g}. "
            "It must be from 0 to 1."
        )
    sums = table.sum(axis=1)
    inexact_rows = np.flatnonzero((sums > 0) & (np.abs(sums - 1) > 1e-14))
    if inexact_rows.size:
        block = table[inexact_rows]
        is_rounded = find_rounded_rows(
            block.ravel(),
            np.arange(0, block.size, block.shape[1]),
            sums[inexact_rows],
            lambda index: format_location(inexact_rows[index], int(np.argmax(block[index] > 0))),
        )
        if is_rounded.any():
            logger.warning("Rescaled the policy's rounded probabilities to sum to 1.")
        table[inexact_rows] = block / sums[inexact_rows, None]
    if table.size and np.count_nonzero(table) > np.count_nonzero(sums):
        return table
    actions = table.argmax(axis=1) if table.size else 0
    return np.where(sums > 0, actions, NO_ACTION).astype(np.int32)
