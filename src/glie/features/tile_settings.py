"""Validates the settings `tilings`, `tiles` and `ranges`."""

import math
import re
from collections.abc import Iterable
from typing import Any

from glie.core.errors import ConfigurationError, validate_float, validate_integer
from glie.features.tiling import MAX_DIMENSIONS, MAX_TILES, MAX_TILINGS
from glie.runtime.settings import parse_value

Ranges = tuple[tuple[float, float] | None, ...]
TileCounts = int | tuple[int, ...] | None


def _parse_tokens(text: str) -> list[object]:
    return [parse_value(token) for token in re.findall(r"[^\s,:;()\[\]]+", text)]


def _validate_count(name: str, value: object, maximum: int) -> int:
    count = validate_integer(name, value)
    if count > maximum:
        raise ConfigurationError(f"{name}={count:,} exceeds the limit of {maximum:,}.")
    return count


def validate_tiling_count(name: str, value: object) -> int | None:
    return None if value is None else _validate_count(name, value, MAX_TILINGS)


def validate_tile_counts(name: str, value: object) -> TileCounts:
    """Accept one count for all dimensions, or one for each."""
    if not isinstance(value, Iterable):
        return None if value is None else _validate_count(name, value, MAX_TILES)
    entries = _parse_tokens(value) if isinstance(value, str) else value
    counts = tuple(_validate_count(name, entry, MAX_TILES) for entry in entries)
    return counts[0] if len(counts) == 1 else counts


def validate_ranges(name: str, value: Any) -> Ranges | None:
    """Accept a (low, high) or None for each dimension, or text such as `-1:1 auto 0:5`."""
    if value is None:
        return None
    try:
        pairs = _parse_ranges(value) if isinstance(value, str) else value
        ranges = tuple(None if pair is None else _validate_range(*pair) for pair in pairs)
    except (TypeError, ValueError):
        ranges = ()
    if not ranges:
        raise ConfigurationError(
            f"{name} must give each number of a state a finite low and a greater high, such as "
            f"[(-1, 1), None] or '-1:1 auto', where None and auto are estimated; got {value!r}."
        )
    return ranges


def _parse_ranges(text: str) -> list[tuple[object, object] | None]:
    tokens = iter(_parse_tokens(text))
    return [None if token in (None, "auto") else (token, next(tokens, None)) for token in tokens]


def _validate_range(low: object, high: object) -> tuple[float, float]:
    bounds = validate_float("low", low), validate_float("high", high)
    validate_float("width", bounds[1] - bounds[0], math.ulp(0))
    return bounds


def validate_dimension_count(dimension_count: int) -> None:
    if not 0 < dimension_count <= MAX_DIMENSIONS:
        raise ConfigurationError(
            f"A state has {dimension_count:,} numbers, and tiles take from 1 to {MAX_DIMENSIONS}. "
            "Keep the few that matter, as gymnasium.wrappers.TransformObservation can."
        )


def validate_length(name: str, length: int, dimension_count: int) -> None:
    """Raise unless the setting `name` has an entry for each dimension."""
    if length != dimension_count:
        noun = "numbers" if dimension_count > 1 else "number"
        raise ConfigurationError(
            f"{name} has {length} entries, and a state has {dimension_count} {noun}. "
            "Pass one for each."
        )
