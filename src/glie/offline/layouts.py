"""Detect a log's row layout, and convert it to the decision layout.

- decision: each row holds a state, the action taken there and the reward that followed.
- final-state: the same, but an episode's last row holds only its final state (RLDS, Minari).
- arrival: as final-state, but a row's reward is for the previous row's action (dm_env).
- arrival-action: each row holds a state, and the action and reward that led to it.
"""

import math
from typing import Literal, NoReturn

import numpy as np

from glie.core.arrays import Array, Flags, Floats
from glie.core.errors import ConfigurationError, DataError
from glie.core.labels import Labels
from glie.io.roles import normalize_header
from glie.offline.dependence import MAX_TESTED_ROWS, SIGNIFICANCE_LEVEL, encode_pairs, has_effect
from glie.offline.log import UNKNOWN
from glie.offline.ordering import OrderedRows

Layout = Literal["decision", "final-state", "arrival", "arrival-action"]

_FLAG_ROLES = ("terminated", "truncated")
_LAYOUT_HELP = (
    "Give --layout (in Python, layout=): arrival if a row's reward is for the previous row's "
    "action, arrival-action if a row's action and reward both led to its state, final-state if "
    "each episode's last row holds only its final state, or decision if every row is a decision "
    "with its own reward."
)


def mark_final_rows(ordered: OrderedRows, reward_role: str, layout: Layout | None) -> Layout:
    """Add the column `is_final`, for rows that are not decisions, and return the layout.

    An arrival-action log is converted to the arrival layout.
    """
    columns = ordered.columns
    if layout not in (None, "decision") and ordered.last.all():
        raise ConfigurationError(
            f"layout={layout!r} needs episodes of several rows, but each row of "
            f"{ordered.rows.name} stands alone. Name the episode with --column episode=NAME."
        )
    is_final = ordered.last & (layout != "decision")
    if layout is None:
        is_final &= (columns["action"] < 0) & ~np.roll(ordered.last, 1)
        layout = _infer_layout(ordered, columns[reward_role], is_final)
    if layout == "arrival-action":
        _shift_actions(ordered)
        is_final = ordered.last.copy()
        layout = "arrival"
    columns["is_final"] = is_final
    if layout != "decision":
        # A flag may be on the last decision or on the final state after it.
        last_decisions = np.flatnonzero(is_final[1:] & ~ordered.last[:-1])
        for role in columns.keys() & _FLAG_ROLES:
            columns[role][last_decisions + 1] |= columns[role][last_decisions]
            columns[role][last_decisions] = False
    return layout


def _shift_actions(ordered: OrderedRows) -> None:
    """Move each action and its propensity to the row of the state in which it was taken."""
    columns = ordered.columns
    _check_decisions_not_blank(ordered, is_exempt=np.roll(ordered.last, 1))
    for role in columns.keys() & ("action", "propensity"):
        columns[role] = np.roll(columns[role], -1)
    columns["action"][ordered.last] = -1
    ordered.inferred.append("Each action is taken in the previous row's state.")


def _infer_layout(ordered: OrderedRows, reward: Floats, is_final: Flags) -> Layout:
    rows = ordered.rows
    is_first = np.roll(ordered.last, 1)
    if not ordered.last.all() and not np.nan_to_num(reward[is_first]).any():
        if (ordered.columns["action"][is_first] < 0).all():
            return "arrival-action"
        if "next_state" not in rows and not is_final.any():
            _check_action_alignment(ordered, np.nan_to_num(reward[:MAX_TESTED_ROWS]))
        if np.isnan(reward[is_first]).all():
            return "arrival"
    if "truncated" in rows and normalize_header(rows.get_header("truncated")) == "islast":
        raise DataError(
            f"{rows.name} has {rows.get_header('truncated')!r}, which marks a row with only a "
            "final state both in RLDS (final-state) and in Dreamer (arrival or arrival-action). "
            f"{_LAYOUT_HELP}"
        )
    if not is_final.any():
        return "decision"
    is_rewarded = is_final & (np.nan_to_num(reward) != 0)
    if is_rewarded.any():
        _raise_blank_cell(ordered, is_rewarded, "action")
    return "final-state"


def apply_layout(ordered: OrderedRows, reward_role: str, layout: Layout, actions: Labels) -> Labels:
    """Drop final-state rows and align rewards with decisions. Return the actions still in use."""
    columns = ordered.columns
    is_final = columns.pop("is_final")
    if layout == "arrival":
        is_final = ordered.last
        ordered.inferred.append("Each reward is credited to the previous row's action.")
    _check_no_blanks(ordered, reward_role, layout, is_final)
    if layout == "decision":
        return actions
    if is_final.all():
        raise DataError(f"{ordered.rows.name} has only final states, and no decisions.")
    if layout == "arrival":
        columns[reward_role] = np.roll(columns[reward_role], -1)
    if "next_state" not in columns:
        columns["next_state"] = np.where(ordered.last, UNKNOWN, np.roll(columns["state"], -1))
    precedes_final = np.roll(is_final, -1) & ~ordered.last
    for role in columns.keys() & _FLAG_ROLES:
        columns[role] |= precedes_final & np.roll(columns[role], -1)
    ordered.keep_rows(~is_final, ordered.last | precedes_final)
    ordered.inferred.append(
        f"The last row of {np.count_nonzero(is_final):,} episodes is a final state, not a decision."
    )
    # A final row may hold a placeholder action, such as -1.
    used, codes = np.unique(columns["action"], return_inverse=True)
    columns["action"] = codes.astype(np.int32)
    return actions.take(used)


def _check_no_blanks(
    ordered: OrderedRows, reward_role: str, layout: Layout, is_final: Flags
) -> None:
    _check_decisions_not_blank(ordered, is_exempt=is_final)
    is_exempt = np.roll(ordered.last, 1) if layout == "arrival" else is_final
    is_blank = np.isnan(ordered.columns[reward_role]) & ~is_exempt
    if is_blank.any():
        _raise_blank_cell(ordered, is_blank, reward_role)


def _check_decisions_not_blank(ordered: OrderedRows, is_exempt: Flags) -> None:
    columns = ordered.columns
    blank_cells = {"action": (columns["action"] < 0) & ~is_exempt}
    if "propensity" in columns:
        blank_cells["propensity"] = ~(columns["propensity"] > 0) & ~is_exempt
    for role, is_blank in blank_cells.items():
        if is_blank.any():
            _raise_blank_cell(ordered, is_blank, role)


def _raise_blank_cell(ordered: OrderedRows, is_blank: Flags, role: str) -> NoReturn:
    index = is_blank.argmax()
    header = ordered.rows.get_header(role)
    if ordered.columns[role][index] == 0 and role == "propensity":
        ordered.raise_at_row(index, f"{header!r} is 0. Give the chosen action's probability.")
    # The blank is at one end of an episode of several rows.
    may_be_layout = ordered.last[index] != ordered.last[index - 1]
    hint = f" Or state the log's layout. {_LAYOUT_HELP}" if may_be_layout else ""
    ordered.raise_at_row(index, f"{header!r} is empty. Fill it in, or delete the row.{hint}")


def _check_action_alignment(ordered: OrderedRows, reward: Floats) -> None:
    """Raise if the first rows of episodes, which have no reward, may have placeholder actions."""
    state, action = (ordered.columns[role][:MAX_TESTED_ROWS] for role in ("state", "action"))
    is_first = np.roll(ordered.last, 1)[:MAX_TESTED_ROWS]
    is_placeholder = action == action[0]
    if not is_placeholder[is_first].all() or is_first.all():
        return
    if _is_first_action_unusual(state, is_placeholder, is_first) or _is_action_from_previous_state(
        state, action, reward, np.flatnonzero(~is_first)
    ):
        raise DataError(
            f"In {ordered.rows.name}, every episode's first row has the same "
            f"{ordered.rows.get_header('action')!r} and no reward. These may be placeholders, with "
            f"each action and reward stored on the arrival row. {_LAYOUT_HELP}"
        )


def _is_first_action_unusual(state: Array, is_placeholder: Flags, is_first: Flags) -> bool:
    """Whether all first rows having one action is significant, by Fisher's exact test by state."""
    starts = np.sort(state[is_first])
    rank = np.arange(len(starts)) - np.searchsorted(starts, starts) + 1
    match_counts = np.bincount(state, is_placeholder & ~is_first)[starts]
    row_counts = np.bincount(state, ~is_first)[starts]
    log_p_value = np.log((match_counts + rank) / (row_counts + rank)).sum()
    return bool(log_p_value < math.log(SIGNIFICANCE_LEVEL))


def _is_action_from_previous_state(
    state: Array, action: Array, reward: Floats, indices: Array
) -> bool:
    """Whether the actions at `indices` depend on the previous state, given their own state."""
    previous_state = state[indices - 1]
    previous_pair = encode_pairs(previous_state, action[indices - 1])
    state = state[indices]
    action = action[indices]
    reward = reward[indices]
    transition = encode_pairs(previous_state, state)
    # Any two action codes differ in some bit, so the bits serve as numeric outcomes.
    action_bits = [(action >> bit) & 1 for bit in range(int(action.max()).bit_length())]
    if has_effect(action_bits, [transition], condition=state):
        return True
    # The first effect excludes the decision layout, and the second excludes the arrival layout.
    factors = [encode_pairs(previous_state, action)]
    return has_effect([reward], factors, condition=encode_pairs(state, action)) and has_effect(
        [reward], factors, condition=encode_pairs(previous_pair, state)
    )


def check_reward_alignment(ordered: OrderedRows, reward_role: str) -> None:
    """Raise if rewards depend on the previous row's decision, and not on their own row's."""
    rows = ordered.rows
    if ordered.last[: MAX_TESTED_ROWS - 1].all() or all(
        role in rows for role in ("next_state", *_FLAG_ROLES)
    ):
        return  # A full Gymnasium transition holds its own reward.
    state, action, reward = (
        ordered.columns[role][:MAX_TESTED_ROWS] for role in ("state", "action", reward_role)
    )
    is_first = np.roll(ordered.last, 1)[:MAX_TESTED_ROWS]
    pair = encode_pairs(state, action)
    previous_pair = np.where(is_first, 0, np.roll(pair, 1) + 1)
    previous_action = np.where(is_first, 0, np.roll(action, 1) + 1)
    # In the arrival layout, first rewards are placeholders. They are tested only if all are 0.
    tested = np.flatnonzero(~is_first | (not reward[is_first].any()))
    outcomes = reward[tested], reward[tested] == 0

    def depends_on(factors: list[Array], condition: Array) -> bool:
        return has_effect(outcomes, [factor[tested] for factor in factors], condition[tested])

    if not depends_on([previous_pair, previous_action], condition=pair) or depends_on(
        [pair, action], condition=encode_pairs(previous_pair, state)
    ):
        return
    first_rewards = reward[is_first]
    has_placeholders = not first_rewards.any() or (
        len(first_rewards) > 1 and np.ptp(first_rewards) == 0
    )
    if has_placeholders or _has_previous_action_effect(state, action, reward, is_first):
        raise DataError(
            f"In {rows.name}, {rows.get_header(reward_role)!r} depends on the previous row's state "
            "and action, and not on its own row's action, so it may be stored on the arrival row. "
            f"{_LAYOUT_HELP}"
        )


def _has_previous_action_effect(
    state: Array, action: Array, reward: Floats, is_first: Flags
) -> bool:
    """Whether the previous action affects the reward, given the previous state.

    The previous state alone is no evidence: it predicts the reward wherever episodes differ
    persistently in a way that the state omits.
    """
    indices = np.flatnonzero(~is_first)
    previous_state = state[indices - 1]
    previous_action = action[indices - 1]
    previous_pair = encode_pairs(previous_state, previous_action)
    outcome_count = len(np.unique(encode_pairs(previous_pair, state[indices])))
    if outcome_count == len(np.unique(previous_pair)):
        return True  # With deterministic transitions, the two states can determine the action.
    episode = np.cumsum(is_first) - 1
    centered_reward = reward - (np.bincount(episode, reward) / np.bincount(episode))[episode]
    condition = encode_pairs(previous_state, encode_pairs(state, action)[indices])
    return all(
        has_effect([outcome[indices]], [previous_pair, previous_action], condition)
        for outcome in (reward, centered_reward)
    )
