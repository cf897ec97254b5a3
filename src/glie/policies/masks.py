"""Converts the action masks of Gymnasium, sb3-contrib, Tianshou and PettingZoo to one form."""

import functools
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from glie.core.arrays import Array, Flags
from glie.core.errors import DataError
from glie.core.labels import Label

_Shape: TypeAlias = "int | tuple[_Shape, ...] | dict[str, _Shape]"
"""The value count of each component of an action, nested as the action is."""


class MaskDecoder:
    """Decodes masks over `actions`: the product of a space's components, in sorted order."""

    def __init__(self, actions: Sequence[Label]) -> None:
        self.action_count = len(actions)
        shape = _infer_shape(actions[0], actions[-1])
        is_composite = not isinstance(shape, int) and math.prod(_list_sizes(shape)) == len(actions)
        self.shape = shape if is_composite and _is_sorted(actions) else len(actions)
        self.component_sizes = _list_sizes(self.shape)

    def decode(self, mask: object, prefer_concatenated: bool = False) -> Array | None:
        """Return one flag for each action, or None if `mask` has no known form.

        The forms are a flag for each action, the `mask` argument of `Space.sample`, and the
        components' flags concatenated. `prefer_concatenated` decides where two have one length.
        """
        if type(mask) is np.ndarray and not prefer_concatenated:
            is_flat = mask.shape == (self.action_count,) and mask.dtype.char in "?bB"
            if is_flat:  # The usual form, bool or int8, skips the validation of its values.
                return mask
        return _decode_mask(mask, self.shape, prefer_concatenated)

    def find_observation_key(self, observation: object) -> str | None:
        """Return the key of the action mask in a dict observation, or None."""
        if not isinstance(observation, Mapping):
            return None
        if "action_mask" in observation:
            return "action_mask"
        # "mask" also names other data, so it counts only with the size of an action mask.
        flags = _to_array(observation.get("mask"))
        sizes = self.action_count, sum(self.component_sizes)
        return "mask" if flags is not None and flags.size in sizes else None


def validate_flags(flags: Array) -> None:
    """Reject an additive mask for logits, which conversion to booleans would invert."""
    if not flags.min(initial=0) >= 0:
        raise DataError(
            "An action mask must have 1 for legal and 0 for illegal actions; got "
            f"{reprlib.repr(flags.tolist())}. Convert an additive mask with `mask == 0`."
        )


def _is_sorted(actions: Sequence[Label]) -> bool:
    try:
        return list(actions) == sorted(actions)
    except TypeError:
        return False


def _infer_shape(first: Label, last: Label) -> _Shape:
    """Infer a space's shape from its first and last labels. Return 0 if it is not a product."""
    if isinstance(first, int) and isinstance(last, int):
        return last - first + 1
    if not (isinstance(first, tuple) and isinstance(last, tuple) and len(first) == len(last)):
        return 0
    if all(isinstance(item, tuple) and tuple(map(type, item[:1])) == (str,) for item in first):
        return {low[0]: _infer_shape(low[-1], high[-1]) for low, high in zip(first, last)}  # noqa: B905
    return tuple(map(_infer_shape, first, last))


def _list_sizes(shape: _Shape) -> list[int]:
    if isinstance(shape, int):
        return [shape]
    children = shape.values() if isinstance(shape, dict) else shape
    return [size for child in children for size in _list_sizes(child)]


def _to_array(mask: object) -> Array | None:
    try:
        flags = np.asarray(mask).ravel()
    except ValueError:  # It is ragged.
        return None
    return flags if flags.dtype.kind in "biuf" else None


def _decode_mask(mask: object, shape: _Shape, prefer_concatenated: bool) -> Array | None:
    sizes = _list_sizes(shape)
    if mask is None:
        return np.ones(math.prod(sizes), bool)
    if isinstance(mask, Mapping):
        if not isinstance(shape, dict) or mask.keys() != shape.keys():
            return None
        return _combine_masks([_decode_mask(mask[key], shape[key], False) for key in shape])
    if (
        isinstance(mask, tuple | list)
        and isinstance(shape, tuple)
        and len(mask) == len(shape)
        and not all(map(np.isscalar, mask))
    ):
        pairs = zip(mask, shape, strict=True)
        combined = _combine_masks(
            [_decode_mask(component, child, False) for component, child in pairs]
        )
        if combined is not None:
            return combined
    flags = _to_array(mask)
    if flags is None:
        return None
    validate_flags(flags)
    is_concatenated = len(sizes) > 1 and flags.size == sum(sizes)
    if flags.size == math.prod(sizes) and not (prefer_concatenated and is_concatenated):
        return flags
    if is_concatenated:
        return _combine_masks(np.split(flags, np.cumsum(sizes)[:-1]))
    if not isinstance(shape, int) and sizes == [2] * flags.size:
        # MultiBinary: 0 or 1 fixes a bit, and 2 leaves it free.
        return _combine_masks(list(np.stack([flags != 1, flags != 0], axis=1)))
    return None


def _combine_masks(components: Sequence[Array | None]) -> Flags | None:
    """Return the mask of the components' product, or None if one of them has no mask."""
    masks = [mask.astype(bool) for mask in components if mask is not None]
    if len(masks) < len(components):
        return None
    if any(mask.any() for mask in masks):
        for mask in masks:
            mask[0] |= not mask.any()  # Space.sample gives a fully masked component its start.
    return np.ravel(functools.reduce(np.logical_and.outer, masks))
