"""Check that the consecutive rows of an episode are consecutive steps."""

import numpy as np

from glie.core.arrays import Array, Flags, Integers
from glie.core.errors import DataError
from glie.io.roles import format_role_hint
from glie.offline.dependence import MAX_TESTED_ROWS, encode_pairs, has_effect
from glie.offline.ids import EpisodeIds, find_similar_ids
from glie.offline.ordering import OrderedRows

_GAPS_HELP = "--gaps missing (in Python, gaps=) keeps each episode up to its first gap"
_MICROSECONDS_PER_DAY = np.int64(86_400_000_000)
_FIRST_MONDAY = 4
"""The first Monday after the Unix epoch, in days. Dates are in microseconds from the epoch."""


def ensure_continuity(ordered: OrderedRows) -> None:
    """Raise if the row order is ambiguous. With `gaps="missing"`, truncate episodes at gaps."""
    if "next_state" not in ordered.columns and not ordered.last.all():
        _check_order(ordered)
    if ordered.ids:
        _check_episodes(ordered, ordered.ids)
    _handle_gaps(ordered)


def _check_order(ordered: OrderedRows) -> None:
    """Without a next_state column, no other check detects rows that are out of order."""
    time = ordered.columns.get("time")
    is_within_episode = ~ordered.last[:-1]
    order_note = ", in the file's order" if time is None else ""
    ordered.inferred.append(
        f"No next states: each is the state of the episode's next row{order_note}."
    )
    if time is not None:
        advice = (
            "Delete a repeated row"
            if ordered.ids
            else "Name the episode with --column episode=NAME"
        )
        is_duplicate = is_within_episode & (time[1:] == time[:-1])
        if is_duplicate.any():
            ordered.raise_at_row(
                is_duplicate.argmax() + 1,
                f"an earlier row has the same episode and {ordered.rows.get_header('time')!r}, so "
                f"their order is unknown. {advice}, or give a finer time.",
            )
    elif "time" not in ordered.options.absent_roles and not (
        ordered.ids and ordered.compute_end_flags().any()
    ):
        _check_not_reversed(ordered)


def _check_not_reversed(ordered: OrderedRows) -> None:
    """Raise if actions affect the previous row's state, and not the next row's."""
    state, action = (ordered.columns[role][:MAX_TESTED_ROWS] for role in ("state", "action"))
    is_last = ordered.last[:MAX_TESTED_ROWS]
    factors = encode_pairs(state, action), action + 1
    # Random signs turn state labels into numeric outcomes.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, len(ordered.states)))

    def is_affected(neighbor: Array, is_boundary: Flags) -> bool:
        outcomes = [*signs[:, neighbor], np.sign(neighbor - state)]
        return has_effect(
            [is_boundary, *(outcome * ~is_boundary for outcome in outcomes)], factors, state
        )

    if is_affected(np.roll(state, 1), np.roll(is_last, 1)) and not is_affected(
        np.roll(state, -1), is_last
    ):
        raise DataError(
            f"{ordered.rows.name} seems to have its newest rows first: an action affects the "
            "state in the previous row, and not in the next. Reverse the rows, or "
            f"{format_role_hint('time')}. If they are in order, give --column time= with no name."
        )


def _check_episodes(ordered: OrderedRows, ids: EpisodeIds) -> None:
    is_flagged = ordered.compute_end_flags()
    ends_early = is_flagged & ~ordered.last
    if ends_early.any():
        ordered.raise_at_row(
            ends_early.argmax(),
            "the episode is marked as ending here, but more rows have its id. Give each "
            "episode its own id, or a time column if the rows are out of order.",
        )
    last = np.flatnonzero(ordered.last)
    time = ordered.columns.get("time")
    if is_flagged[last].all():
        return
    for group in find_similar_ids(ids.cells):
        first, second = (slice(last[i - 1] + 1 if i else 0, last[i] + 1) for i in group[:2])
        has_overlap = time is not None and np.isin(time[first], time[second]).any()
        if not has_overlap and not is_flagged[last[group[:2]]].all():
            first_id, second_id = ids.cells.gather(group[:2])
            ordered.raise_at_row(
                second.start,
                f"the id {second_id!r} is nearly {first_id!r}, and their rows could be one "
                "episode. Spell them alike if they are, or rename one.",
            )


def _handle_gaps(ordered: OrderedRows) -> None:
    """Raise or truncate at missing rows, which would merge two steps into one."""
    columns = ordered.columns
    is_within_episode = ~ordered.last[:-1]
    state = columns["state"]
    next_state = columns.get("next_state")
    time = columns.get("time")
    if next_state is not None:
        is_gap = is_within_episode & (next_state[:-1] != state[1:]) & (next_state[:-1] >= 0)
    elif time is not None and is_within_episode.any() and ordered.options.gaps != "idle":
        is_gap = _find_time_gaps(time, is_within_episode, ordered.options.gaps == "missing")
    else:
        return
    if not is_gap.any():
        return
    index = is_gap.argmax()
    count = f"{np.count_nonzero(is_gap):,}"
    if ordered.options.gaps == "missing":
        _truncate_at_gaps(ordered, np.append(is_gap, False))
        dropped = len(ordered.rows) - len(ordered.last)
        ordered.inferred.append(f"{count} gaps have missing rows: {dropped:,} rows are dropped.")
    elif next_state is not None:
        logged_next_state = ordered.states[next_state[index]]
        next_row_state = ordered.states[state[index + 1]]
        ordered.raise_at_row(
            index,
            f"the next state is {logged_next_state!r}, but the episode's next row is in "
            f"{next_row_state!r}. If the rows are out of order, give a time column. If some "
            f"are missing, {_GAPS_HELP}.",
        )
    else:
        ordered.raise_at_row(
            index + 1,
            f"{ordered.rows.get_header('time')!r} jumps by more than its typical interval "
            f"({count} such rows). If rows are missing there, {_GAPS_HELP}. If no decision was "
            "made there, give --gaps idle.",
        )


def _truncate_at_gaps(ordered: OrderedRows, is_gap: Flags) -> None:
    """Truncate each episode at its first gap, and drop one that lacks its first step."""
    first = np.flatnonzero(np.roll(ordered.last, 1))
    time = ordered.columns.get("time")
    gaps_before: Integers = np.cumsum(is_gap) - is_gap
    gaps_at_start = gaps_before[first]
    if time is not None and (first_time := np.median(time[first])) in (0, 1):
        gaps_at_start[time[first] > first_time] = -1
    is_kept = gaps_before == np.repeat(gaps_at_start, np.diff(first, append=len(is_gap)))
    ordered.columns["truncated"] = ordered.columns.get("truncated", False) | is_gap
    ordered.keep_rows(is_kept, ordered.last | is_gap)


def _find_time_gaps(time: Array, is_within_episode: Flags, assume_regular: bool = False) -> Flags:
    """Find gaps in `time`. If every date is a weekday, weekends are not gaps."""
    is_gap = _find_long_intervals(time, is_within_episode, assume_regular)
    if is_gap.any():
        weeks, day = np.divmod(time // _MICROSECONDS_PER_DAY - _FIRST_MONDAY, 7)
        if day.max() < 5:
            is_gap &= _find_long_intervals(
                time - 2 * _MICROSECONDS_PER_DAY * weeks, is_within_episode, assume_regular
            )
    return is_gap


def _find_long_intervals(time: Array, is_within_episode: Flags, assume_regular: bool) -> Flags:
    """Find the overlong intervals if most intervals are equal. Calendar months count as equal."""
    intervals = np.diff(time)
    stride = np.count_nonzero(is_within_episode) // MAX_TESTED_ROWS + 1
    sample = intervals[is_within_episode][::stride]
    typical_interval = np.quantile(sample, 0.25, method="lower")
    is_regular = (
        assume_regular
        or np.mean(np.abs(sample - typical_interval) <= 0.12 * typical_interval) >= 0.5
    )
    return np.asarray(
        is_within_episode
        & (intervals > 1.5 * typical_interval)
        & (is_regular and typical_interval > 0)
    )
