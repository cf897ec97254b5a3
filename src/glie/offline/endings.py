"""Infer whether a log's episodes terminated or were truncated."""

import numpy as np

from glie.core.arrays import Flags, Integers
from glie.offline.ordering import OrderedRows

_ENDS_HELP = (
    "Give --ends terminated if no reward follows, or --ends truncated if they were cut off "
    "(in Python, ends=). Or add a terminated column."
)


def infer_terminations(ordered: OrderedRows, last: Integers) -> Flags:
    """Whether each episode terminated."""
    ends = ordered.options.ends
    is_unflagged = ~ordered.compute_end_flags()[last]
    terminated_flags = ordered.columns.get("terminated")
    terminated = (
        np.zeros(len(last), np.bool_) if terminated_flags is None else terminated_flags[last]
    )
    if ends is not None or not is_unflagged.any():
        return terminated | is_unflagged if ends == "terminated" else terminated
    if ordered.one_step:
        return is_unflagged
    assumption = (
        "truncated"
        if terminated_flags is not None
        else _explain_termination(ordered, last[is_unflagged])
    )
    if terminated_flags is not None and not ordered.ids:
        _check_breaks_are_starts(ordered, last, is_unflagged)
    count = np.count_nonzero(is_unflagged)
    ordered.inferred.append(
        f"No ending is marked for {count:,} of the episodes: taken as {assumption}."
    )
    return is_unflagged if terminated_flags is None else terminated


def _check_breaks_are_starts(ordered: OrderedRows, last: Integers, is_unflagged: Flags) -> None:
    """Raise if a break is within an episode, which would bias the start distribution.

    A break is a row whose next state differs from the next row's state. It starts an episode only
    if the time restarts, or if it follows one of several episodes of the maximum length.
    """
    lengths = np.diff(last, prepend=-1)
    is_at_time_limit = (lengths == lengths.max()) & (np.count_nonzero(lengths == lengths.max()) > 1)
    is_break = (is_unflagged & ~(is_at_time_limit & (lengths > 1)))[:-1]
    if (time := ordered.columns.get("time")) is not None:
        is_break &= time[last[:-1] + 1] != time.min()
    if count := np.count_nonzero(is_break):
        ordered.raise_at_row(
            last[is_break.argmax()],
            f"next_state differs from the next row's state ({count:,} such rows), so rows "
            "seem to be missing or out of order. Add an episode or a time column. Or give "
            "--ends truncated (in Python, ends=) to count each break as a new episode.",
        )


def _explain_termination(ordered: OrderedRows, last: Integers) -> str:
    """Return the evidence that the episodes ending at rows `last` terminated, or raise."""
    state = ordered.columns["state"]
    final_state = (
        ordered.columns["next_state"][last]
        if "next_state" in ordered.columns
        else -np.ones_like(last)
    )
    is_nonterminal = np.isin(final_state, state)
    reason = "their final states never occur as a state"
    if "next_state" not in ordered.rows and (is_unknown := final_state < 0).any():
        pair = ordered.compute_pair_codes()
        is_nonterminal |= is_unknown & np.isin(pair[last], pair[~ordered.last])
        final_state = np.where(is_unknown, state[last], final_state)
        reason = "their last decisions are never followed by another"
    if is_nonterminal.any():
        episode = is_nonterminal.argmax()
        ordered.raise_at_row(
            last[episode],
            f"the episode stops with no ending flag in {ordered.states[final_state[episode]]!r}, "
            f"an ordinary state, as {np.count_nonzero(is_nonterminal):,} of "
            f"{ordered.last.sum():,} do. "
            f"They could have terminated or been truncated, and the values depend on which. "
            f"{_ENDS_HELP}",
        )
    return f"terminated, since {reason}"
