"""The geometry of tile coding: overlapping grids, each of which gives a point one tile."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from glie.core.arrays import Array, Floats, Integers

MAX_DIMENSIONS = 128
MAX_TILINGS = 1024
MAX_TILES = 10_000
MAX_WEIGHTS = 2**25
MAX_FRACTION = 1 - 2.0**-30
"""The upper end of a range belongs to its last tile."""


class Tiling:
    """`ranges` is (D, 2). `tiles`, `offsets` and `strides` are (T, D), and `sizes` is (T,).

    In each tiling, a coordinate at fraction u of its range is in cell ⌊u tiles + offset⌋. The
    cells times the strides, summed modulo 2^32 and shifted right, give the tile. Mixed-radix
    strides with no shift enumerate the tiles, and random strides with a shift hash them.
    """

    def __init__(
        self,
        ranges: Floats,
        tiles: Array,
        offsets: Floats,
        strides: Array,
        shifts: Array,
        sizes: Array,
    ) -> None:
        self.ranges = ranges
        self.tiles = tiles
        self.offsets = offsets
        self.strides = strides
        self.shifts = shifts
        self.sizes = sizes
        self.lows = ranges[:, 0].copy()
        self.widths = ranges[:, 1] - ranges[:, 0]
        self.first_indices = np.cumsum(sizes) - sizes
        self.tiling_count, self.dimension_count = tiles.shape
        self.size = int(sizes.sum())

    @classmethod
    def from_layout(cls, ranges: Floats, tiles: Integers, offsets: Floats, max_size: int) -> Self:
        """A tiling ignores a dimension in which it has 0 tiles.

        One with more than `max_size` tiles, which is a power of two, is hashed into that many.
        """
        offsets = np.where(tiles > 0, offsets, 0.0)
        cell_counts = np.maximum(tiles, 1) + (offsets > 0)
        tile_counts = [math.prod(row) for row in cell_counts.tolist()]
        is_hashed = np.array([count > max_size for count in tile_counts])
        radix_strides = np.cumprod(cell_counts, axis=1) // cell_counts
        random_strides = np.random.SFC64(0).random_raw(tiles.shape).astype(np.uint32) | 1
        strides = np.where(is_hashed[:, None], random_strides, radix_strides)
        shifts = np.where(is_hashed, 33 - max_size.bit_length(), 0)
        sizes = np.array([min(count, max_size) for count in tile_counts])
        return cls(ranges, tiles, offsets, strides, shifts, sizes)

    def with_ranges(self, ranges: Floats) -> Self:
        """Return the same grids, scaled to other ranges."""
        return self.from_json(self.to_json() | {"ranges": ranges})

    def get_tile_indices(self, points: Floats) -> Integers:
        """Map (..., D) finite points to (..., T) tiles. A coordinate is clipped to its range."""
        fractions = np.minimum(np.maximum((points - self.lows) / self.widths, 0.0), MAX_FRACTION)
        cells = (fractions[..., None, :] * self.tiles + self.offsets).astype(np.int64)
        keys = (cells * self.strides).sum(axis=-1) & 0xFFFFFFFF
        return np.asarray(self.first_indices + (keys >> self.shifts))

    def describe(self) -> str:
        used_counts = self.tiles[self.tiles > 0]
        resolution = " to ".join(map(str, sorted({used_counts.min(), used_counts.max()})))
        noun = "tilings" if self.tiling_count > 1 else "tiling"
        suffix = ", hashed" if self.shifts.any() else ""
        return f"{self.tiling_count} {noun}, {resolution} tiles across{suffix}"

    def to_json(self) -> dict[str, Any]:
        columns = {
            "tiles": self.tiles.tolist(),
            "offsets": self.offsets.tolist(),
            "strides": self.strides.tolist(),
            "shift": self.shifts.tolist(),
            "size": self.sizes.tolist(),
        }
        rows = zip(*columns.values(), strict=True)
        tilings = [dict(zip(columns, row, strict=True)) for row in rows]
        return {"ranges": self.ranges.tolist(), "tilings": tilings}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        def read_column(key: str, dtype: type) -> Array:
            return np.array([tiling[key] for tiling in document["tilings"]], dtype)

        return cls.from_untrusted(
            np.array(document["ranges"], float),
            read_column("tiles", np.int64),
            read_column("offsets", float),
            read_column("strides", np.int64),
            read_column("shift", np.int64),
            read_column("size", np.int64),
        )

    @classmethod
    def from_untrusted(
        cls,
        ranges: Floats,
        tiles: Array,
        offsets: Floats,
        strides: Array,
        shifts: Array,
        sizes: Array,
    ) -> Self:
        """Raise ValueError if a tile index could be out of range: kernels check no bounds."""
        shape = len(sizes), len(ranges)
        if not (
            (ranges.shape[1:], shifts.ndim, sizes.ndim) == ((2,), 1, 1)
            and tiles.shape == offsets.shape == strides.shape == shape
            and len(shifts) == len(sizes)
            and _is_within(shape, 1, [MAX_TILINGS, MAX_DIMENSIONS])
            and np.isfinite(ranges).all()
            and _is_within(ranges[:, 1] - ranges[:, 0], math.ulp(0), float(np.finfo(float).max))
            and _is_within(tiles, 0, MAX_TILES)
            and tiles.any()
            and _is_within(offsets, 0, MAX_FRACTION)
            and _is_within(strides, 0, 2**32 - 1)
            and _is_within(shifts, 0, 31)
            and _is_within(sizes, 1, MAX_WEIGHTS)
        ):
            raise ValueError("its tilings are malformed")
        max_keys = ((MAX_FRACTION * tiles + offsets).astype(np.int64) * strides).sum(axis=1)
        if (np.minimum(max_keys, 2**32 - 1) >> shifts >= sizes).any():
            raise ValueError("a tiling has more tiles than its size")
        return cls(ranges, tiles, offsets, strides, shifts, sizes)


def _is_within(values: Array | Sequence[int], low: float, high: float | Sequence[int]) -> bool:
    return bool(np.all(np.greater_equal(values, low) & np.less_equal(values, high)))
