"""Logs whose terminated flag is also set at a time limit, as Gym's `done` was."""

import math

import numpy as np

from glie.core.arrays import Flags
from glie.core.errors import ConfigurationError, DataError
from glie.io.roles import DONE_NAMES, normalize_header
from glie.offline.dependence import SIGNIFICANCE_LEVEL
from glie.offline.ordering import OrderedRows

_AT_LIMIT_HELP = (
    "Give --at-limit truncated (in Python, at_limit=) if these episodes were cut off and would go "
    "on, or --at-limit terminated if nothing follows them."
)
_TERMINATION_NAMES = ("terminat", "isterminat", "isterminal")
"""Prefixes of the headers that Gymnasium, RLlib, Minari and RLDS define as true termination."""


def resolve_time_limits(ordered: OrderedRows, at_limit: str | None) -> None:
    """Move the terminated flags that mean a timeout to the truncated column."""
    rows = ordered.rows
    columns = ordered.columns
    if "terminated" not in rows:
        if at_limit is not None:
            raise ConfigurationError(
                f"at_limit does not apply to {rows.name}, which has no terminated column. Use ends."
            )
        return
    if at_limit == "terminated":
        return
    if "truncated" in rows:
        is_timeout = columns["terminated"] & columns["truncated"]
        if at_limit is None and not _done_includes_timeouts(ordered):
            return
    elif at_limit is None:
        _check_no_unmarked_limit(ordered)
        return
    else:
        is_timeout = _find_flags_at_max_length(ordered)
    columns["terminated"] &= ~is_timeout
    columns["truncated"] = columns.get("truncated", False) | is_timeout
    ordered.inferred.append(
        f"{rows.get_header('terminated')!r} is also set at the time limit: "
        f"{np.count_nonzero(is_timeout):,} such episodes are taken as truncated."
    )


def _done_includes_timeouts(ordered: OrderedRows) -> bool:
    """Whether the terminated column means "terminated or truncated". Raises if it is ambiguous."""
    rows = ordered.rows
    flags_at_timeouts = ordered.columns["terminated"][ordered.columns["truncated"]]
    if not len(flags_at_timeouts) or not flags_at_timeouts.all():
        return False
    terminated_name = normalize_header(rows.get_header("terminated"))
    if terminated_name.startswith(_TERMINATION_NAMES):
        return False
    # In Stable-Baselines3 and Gym, done includes timeouts and TimeLimit.truncated.
    if terminated_name in DONE_NAMES and normalize_header(rows.get_header("truncated")).startswith(
        ("timeout", "timelimit")
    ):
        return True
    raise DataError(
        f"In {rows.name}, {rows.get_header('terminated')!r} is set on all the "
        f"{len(flags_at_timeouts):,} rows that have {rows.get_header('truncated')!r}, so it may "
        f"include timeouts. {_AT_LIMIT_HELP}"
    )


def _find_nonterminal_rows(ordered: OrderedRows) -> Flags:
    """Mark rows whose pair also occurs mid-episode, and whose next state occurs as a state."""
    columns = ordered.columns
    pair = ordered.compute_pair_codes()
    is_nonterminal = np.isin(pair, pair[~ordered.last])
    if "next_state" in columns:
        is_nonterminal &= np.isin(columns["next_state"], columns["state"]) | (
            columns["next_state"] < 0
        )
    return is_nonterminal


def _find_flags_at_max_length(ordered: OrderedRows) -> Flags:
    """Mark the terminated flags that end a longest episode in a non-terminal state."""
    step = ordered.compute_step_indices()
    is_flagged = ordered.columns["terminated"] & (step == step.max())
    return np.asarray(is_flagged & _find_nonterminal_rows(ordered))


def _check_no_unmarked_limit(ordered: OrderedRows) -> None:
    """Raise if terminated is set at the maximum length significantly more often than earlier."""
    rows = ordered.rows
    if normalize_header(rows.get_header("terminated")).startswith(_TERMINATION_NAMES):
        return
    is_done = ordered.columns["terminated"]
    step = ordered.compute_step_indices()
    is_earlier = step < step.max()
    if not is_done[~is_earlier].all():
        return  # A flag that is set at a time limit is set on every episode that reaches it.
    is_at_limit = _find_flags_at_max_length(ordered)
    pair = ordered.compute_pair_codes()
    ending_rate = (np.bincount(pair, is_done & is_earlier) + 1) / (
        np.bincount(pair, is_earlier) + 2
    )
    # One episode is always the longest, so it is no evidence.
    log_p_value = np.log(ending_rate[pair[is_at_limit][1:]]).sum()
    if log_p_value < math.log(SIGNIFICANCE_LEVEL):
        message = (
            f"In {rows.name}, {rows.get_header('terminated')!r} ends "
            f"{np.count_nonzero(is_at_limit):,} "
            f"episodes in ordinary states after exactly {step.max() + 1:,} steps, and none is "
            f"longer, so it may include timeouts. {_AT_LIMIT_HELP}"
        )
        if is_done[is_earlier].any():
            raise DataError(message)
        # At gamma = 1 only the return within the limit is finite, so there is no ambiguity.
        ordered.discount_error = message
