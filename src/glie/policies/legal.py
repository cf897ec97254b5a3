"""Parses the `legal` argument of policies and agents: a list of actions, or a mask."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np

from glie.core.arrays import Flags
from glie.core.errors import ConfigurationError
from glie.core.labels import Label, Labels, freeze_label
from glie.policies.masks import MaskDecoder, validate_flags


def parse_legal(legal: object, actions: Labels) -> tuple[Flags, Label]:
    """Return a mask over `actions`, and the first legal action in the order of `actions`.

    The mask may be all false: a policy from a log or a CSV file lists only the actions in it.
    """
    legal = flatten_mask(legal, actions)
    elements = [legal] if isinstance(legal, str) else as_list(legal)
    if is_mask(legal, elements, actions):
        flags = np.asarray(elements, np.bool_)
        if flags.shape == (len(actions),) and flags.any():
            return flags, actions[flags.argmax()]
        elements = _list_flagged_actions(flags, actions)
    if not elements:
        raise ConfigurationError(
            f"legal={reprlib.repr(legal)} allows no action. It must allow at least one."
        )
    mask = np.zeros(len(actions), np.bool_)
    unknown_actions = []
    for action in elements:
        index = actions.find(action)
        if index is None:
            unknown_actions.append(freeze_label(action))
        elif mask[index]:
            raise ConfigurationError(
                f"legal repeats an action in {elements}. If it is a mask, pass it as booleans."
            )
        else:
            mask[index] = True
    if mask.any():
        return mask, actions[mask.argmax()]
    if _classify_labels(unknown_actions).isdisjoint(_classify_labels(actions)):
        raise ConfigurationError(
            f"legal={reprlib.repr(legal)} has none of the policy's actions, {actions}. "
            "Pass a list of actions, or a mask as booleans."
        )
    return mask, unknown_actions[0]


def as_list(legal: object) -> list[Label]:
    """Return the elements of `legal`. For a mapping, return the keys whose flag is set."""
    if isinstance(legal, Mapping):
        return [action for action, is_legal in legal.items() if is_legal]
    # The arrays and series of every library have `tolist`, which gives Python's own scalars.
    elements = legal.tolist() if hasattr(legal, "tolist") else legal
    try:
        return list(cast("Iterable[Label]", elements))
    except TypeError:
        raise ConfigurationError(
            f"legal must be a list of actions or a mask, not {legal!r}."
        ) from None


def flatten_mask(legal: object, actions: Labels) -> object:
    """Convert a mask of `Space.sample` or sb3-contrib to a boolean for each action.

    Anything else, such as a list of actions, is returned unchanged.
    """
    is_nested = isinstance(legal, tuple | dict) and _is_nested_mask(legal)
    if not (is_nested or _is_flag_array(legal, actions)):
        return legal
    flags = MaskDecoder(actions).decode(legal)
    return legal if flags is None else flags.astype(np.bool_)


def is_mask(legal: object, elements: list[Label], actions: Labels) -> bool:
    """Return whether `legal` is a mask, and not a list of actions.

    Gymnasium's masks are int8. Wider integers are actions, as are values of the actions' own type.
    """
    dtype = np.asarray(legal if hasattr(legal, "dtype") else None).dtype
    action_type = type(actions[0])
    if dtype.itemsize == 1 and dtype.kind in "biu":
        return True
    if dtype.kind == "f" and action_type is not float:
        validate_flags(np.asarray(legal))
        return True
    are_booleans = all(isinstance(element, bool | np.bool_) for element in elements)
    return bool(elements) and action_type is not bool and are_booleans


def _is_nested_mask(legal: object) -> bool:
    if isinstance(legal, tuple | dict):
        components = legal.values() if isinstance(legal, dict) else legal
        return bool(legal) and all(mask is None or _is_nested_mask(mask) for mask in components)
    if isinstance(legal, list):
        return all(isinstance(flag, bool | np.bool_) for flag in legal)
    return isinstance(legal, np.ndarray) and legal.ndim > 0 and legal.itemsize == 1


def _is_flag_array(legal: object, actions: Labels) -> bool:
    """Return whether `legal` has numbers that cannot be a list of distinct actions."""
    if isinstance(legal, np.ndarray) and legal.itemsize == 1:
        return bool(legal.shape != (len(actions),))
    if not isinstance(legal, list | np.ndarray) or getattr(legal, "ndim", 1) != 1:
        return False
    # With two actions, [0, 1] could be either, so integers are always actions.
    is_unambiguous = len(legal) == len(actions) > 2 or type(actions[0]) is tuple
    return is_unambiguous and all(np.isscalar(flag) and flag in (0, 1) for flag in legal)


def _classify_labels(labels: Iterable[Label]) -> set[str]:
    """Return which of "text" and "other" occur among `labels`."""
    return {"text" if isinstance(label, str) else "other" for label in labels}


def _list_flagged_actions(flags: Flags, actions: Labels) -> list[Label]:
    """Decode a mask that may be longer than `actions`, if they are integers that index it."""
    are_indices = all(type(action) is int and 0 <= action < flags.size for action in actions)
    if flags.shape != (len(actions),) and not (flags.ndim == 1 and are_indices):
        raise ConfigurationError(
            f"The legal mask has shape {flags.shape}, but the policy has {len(actions):,} actions, "
            f"{actions}. Pass a flag for each, or a list of the legal actions."
        )
    return list(np.flatnonzero(flags).tolist())
