"""Chooses the grids of a `Tiling` from the state's size, and the settings `tilings` and `tiles`."""

import numpy as np

from glie.core.arrays import Floats, Integers
from glie.core.errors import ConfigurationError
from glie.features.tile_settings import TileCounts, validate_dimension_count, validate_length
from glie.features.tiling import MAX_WEIGHTS, Tiling

_MAX_DEFAULT_TILE_TOTAL = 2**18
_MAX_EXPLICIT_TILE_TOTAL = 2**21
"""Over all tilings. A tiling with more than its share is hashed."""
_MIN_TILING_SIZE = 16
_MIN_RESOLUTION = 4
_MAX_RESOLUTION = 128
_MAX_CELLS_PER_TILING = 2**15
_MAX_JOINT_DIMENSIONS = 6


def create_tiling(
    ranges: Floats, action_count: int, tiling_count: int | None = None, tiles: TileCounts = None
) -> Tiling:
    """Lay grids over (D, 2) `ranges`. Without `tiles`, their resolutions and dimensions vary."""
    dimension_count = len(ranges)
    validate_dimension_count(dimension_count)
    if tiles is None and tiling_count != 1:
        is_low_dimensional = dimension_count <= _MAX_JOINT_DIMENSIONS
        tiling_count = tiling_count or (32 if is_low_dimensional else 8 * dimension_count)
        max_total = _MAX_DEFAULT_TILE_TOTAL
        resolutions = _choose_resolutions(tiling_count, dimension_count)
        offsets = np.random.default_rng(0).random(resolutions.shape)
    else:
        tiling_count = tiling_count or 8
        max_total = _MAX_EXPLICIT_TILE_TOTAL
        if isinstance(tiles, tuple):
            validate_length("tiles", len(tiles), dimension_count)
        resolutions = np.full((tiling_count, dimension_count), tiles or 8)
        # Odd displacements keep the corners off the diagonal (Sutton and Barto 9.5.4).
        displacements = 2 * np.arange(dimension_count) + 1
        offsets = np.outer(np.arange(tiling_count), displacements) % tiling_count / tiling_count
    max_size = min(max_total, MAX_WEIGHTS // action_count) // tiling_count
    if max_size < _MIN_TILING_SIZE:
        raise ConfigurationError(
            f"{action_count:,} actions and tilings={tiling_count} exceed the limit of "
            f"{MAX_WEIGHTS:,} weights. Use fewer of either."
        )
    return Tiling.from_layout(ranges, resolutions, offsets, 1 << (max_size.bit_length() - 1))


def _choose_resolutions(tiling_count: int, dimension_count: int) -> Integers:
    """Return (T, D) tile counts, from coarse tilings, which generalise, to fine ones.

    A tile over many dimensions is seldom visited twice, so most tilings cover only a few.
    """
    rng = np.random.default_rng(0)
    resolutions = np.zeros((tiling_count, dimension_count), np.int64)
    if dimension_count <= _MAX_JOINT_DIMENSIONS:
        group_sizes = range(min(dimension_count, 2), dimension_count + 1)
    else:
        group_sizes = range(2, 5)
    for tiling in range(tiling_count):
        if tiling_count * 2 >= dimension_count:
            group_size = group_sizes[-1 - tiling % len(group_sizes)]
        else:
            group_size = dimension_count
        usage = (resolutions > 0).sum(axis=0) + 1.5 * rng.random(dimension_count)
        least_used = np.argsort(usage)[:group_size]
        finest = _MAX_CELLS_PER_TILING ** (1 / group_size)
        finest = min(max(finest, _MIN_RESOLUTION), _MAX_RESOLUTION)
        exponent = tiling / (tiling_count - 1)
        resolutions[tiling, least_used] = round(
            _MIN_RESOLUTION * (finest / _MIN_RESOLUTION) ** exponent
        )
    return resolutions
