"""Parses the actions, states, masks, rewards and flags that a program passes to an `Agent`."""

import numbers
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from glie.core.arrays import Flags, Floats
from glie.core.errors import ConfigurationError, DataError, validate_float, validate_integer
from glie.core.labels import Label, Labels
from glie.policies.legal import is_mask
from glie.policies.masks import MaskDecoder
from glie.problems.validation import MAX_ACTIONS


def _is_gymnasium_space(value: object) -> bool:
    """An isinstance test would import Gymnasium for every agent."""
    return hasattr(value, "np_random")


def get_state_bounds(states: Any) -> Floats | None:
    """Return the (D, 2) bounds of a continuous Gymnasium space, and otherwise None."""
    if not _is_gymnasium_space(states):
        return None
    from glie.problems.gymnasium.spaces import get_bounds

    return get_bounds(states)


def parse_states(states: Any) -> Labels | None:
    """Return the labels of `states`, or None if they cannot be listed."""
    if not _is_gymnasium_space(states):
        return None if states is None else _parse_labels(states, "state")
    from glie.problems.gymnasium.spaces import get_state_labels

    return get_state_labels(states)


def parse_actions(actions: Any) -> tuple[Labels, list[Label]]:
    """Return the labels of `actions`, and the value that `act` returns for each."""
    if _is_gymnasium_space(actions):
        from glie.problems.gymnasium.spaces import convert_action_space

        space = convert_action_space(actions)
        return space.labels, list(space.values)
    labels = _parse_labels(actions, "action")
    if len(labels) > MAX_ACTIONS:
        raise ConfigurationError(
            f"An agent takes at most {MAX_ACTIONS:,} actions, not {len(labels):,}."
        )
    return labels, list(labels)


def _parse_labels(value: object, kind: str) -> Labels:
    if isinstance(value, int | np.integer):
        return Labels(range(validate_integer(f"{kind}s", value)), kind)
    if not isinstance(value, Iterable):
        raise ConfigurationError(f"{kind}s must be a count or a list of labels, not {value!r}.")
    labels = Labels.from_iterable(value, kind)
    if not labels:
        raise ConfigurationError(f"{kind}s is empty. An agent needs at least one {kind}.")
    return labels


def parse_mask(legal: Any, entries: list[Label], actions: Labels) -> Any:
    """Convert `legal`, whose items are `entries`, from a list of actions or a mask to a mask."""
    if is_mask(legal, entries, actions):
        return legal if hasattr(legal, "dtype") else entries
    mask = np.zeros(len(actions), bool)
    mask[[actions.index(action) for action in entries]] = True
    if mask.sum() < len(entries):
        raise ConfigurationError(f"legal repeats an action in {entries}. Pass a mask as booleans.")
    return mask


def read_observation_mask(state: object, actions: Labels) -> Flags | None:
    """Return the mask in a dict observation, as PettingZoo and Tianshou give it."""
    if not isinstance(state, dict):
        return None
    decoder = MaskDecoder(actions)
    key = decoder.find_observation_key(state)
    flags = None if key is None else decoder.decode(state[key])
    # Some environments clear the mask on truncation.
    return flags.astype(np.bool_) if flags is not None and flags.any() else None


def _to_scalar(value: Any) -> object:
    """Array libraries return a single number as an array."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


def parse_reward(value: object) -> float:
    reward = _to_scalar(value)
    return validate_float("reward", int(reward) if isinstance(reward, bool) else reward)


def parse_flag(name: str, value: object) -> bool:
    flag = _to_scalar(value)
    if flag is None or (isinstance(flag, numbers.Real) and flag in (0, 1)):
        return bool(flag)
    raise DataError(f"{name} must be True or False, not {reprlib.repr(value)}.")
