"""Tile coding as a feature map: each tiling contributes one active feature."""

import math

import numpy as np

from glie.core.arrays import Array, Floats, Integers
from glie.core.errors import DataError
from glie.features.feature_map import FeatureMap, Remapping
from glie.features.tile_ranges import adapt_ranges
from glie.features.tiling import MAX_FRACTION, Tiling
from glie.jit.saved_state import SavedState, StateReader

_REMAPPING_CELL_BUDGET = 2**21
"""The number of points that relate new tiles to old ones, times the size of `Tiling.tiles`."""


class TileCoding(FeatureMap):
    """`max_width_ratios` is as for `adapt_ranges`. With None, the ranges never change."""

    def __init__(self, tiling: Tiling, max_width_ratios: Floats | None = None) -> None:
        self._max_width_ratios = max_width_ratios
        self._set_tiling(tiling)

    @property
    def tiling(self) -> Tiling:
        return self._tiling

    def _set_tiling(self, tiling: Tiling) -> None:
        self._tiling = tiling
        self.feature_count = tiling.size
        self.active_count = tiling.tiling_count
        self.lows = tiling.lows
        self.widths = tiling.widths
        # Tilings lie along the last axis, so that `encode` vectorises over them.
        self.tiles = np.ascontiguousarray(tiling.tiles.T, np.float64)
        self.offsets = np.ascontiguousarray(tiling.offsets.T)
        self.strides = np.ascontiguousarray(tiling.strides.T, np.uint32)
        self.first_indices = tiling.first_indices.astype(np.uint32)
        self.shifts = tiling.shifts.astype(np.uint32)

    def encode(self, point: Floats, features: Array) -> None:
        """`features` has dtype uint32, so that hashing wraps modulo 2^32."""
        tiling_count = np.uint64(len(self.first_indices))
        for tiling in range(tiling_count):
            features[tiling] = 0
        for dimension in range(np.uint64(len(point))):
            fraction = (point[dimension] - self.lows[dimension]) / self.widths[dimension]
            if not 0 <= fraction < MAX_FRACTION:
                if not math.isfinite(point[dimension]):
                    raise DataError("A state has a NaN or an infinity. Its numbers must be finite.")
                fraction = 0.0 if fraction < 0 else MAX_FRACTION
            for tiling in range(tiling_count):
                cell = fraction * self.tiles[dimension, tiling] + self.offsets[dimension, tiling]
                features[tiling] += np.uint32(np.int32(cell)) * self.strides[dimension, tiling]
        for tiling in range(tiling_count):
            tile = features[tiling] >> self.shifts[tiling]
            features[tiling] = self.first_indices[tiling] + tile

    def get_features(self, points: Floats) -> Integers:
        return self._tiling.get_tile_indices(points)

    def get_ranges(self) -> Floats:
        return self._tiling.ranges

    def fit_ranges(self, points: Floats) -> Remapping | None:
        """Each new tile takes the weights of the old tile at some point that it covers."""
        if self._max_width_ratios is None or not len(points):
            return None
        old = self._tiling
        ranges = adapt_ranges(old.ranges, self._max_width_ratios, points)
        if np.array_equal(ranges, old.ranges):
            return None
        new = old.with_ranges(ranges)
        shape = _REMAPPING_CELL_BUDGET // old.tiles.size, old.dimension_count
        uniform_points = np.random.default_rng(0).uniform(ranges[:, 0], ranges[:, 1], shape)
        sources = np.full(old.size, -1)
        # The visited points come last, so that they take precedence.
        for batch in (uniform_points, *np.array_split(points, old.tiles.size // 1000 + 1)):
            sources[new.get_tile_indices(batch)] = old.get_tile_indices(batch)
        self._set_tiling(new)
        return Remapping(sources, is_finer=bool((new.widths < old.widths).any()))

    def get_identity(self) -> tuple[object, ...]:
        """The method's settings determine the layout, and the saved state holds the ranges."""
        return ()

    def get_saved_state(self) -> SavedState:
        tiling = self._tiling
        return {
            "tiling.ranges": tiling.ranges,
            "tiling.tiles": tiling.tiles,
            "tiling.offsets": tiling.offsets,
            "tiling.strides": tiling.strides,
            "tiling.shifts": tiling.shifts,
            "tiling.sizes": tiling.sizes,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        """Take the saved tiling, since a random walk in a live environment need not repeat."""
        shape = None, self._tiling.dimension_count
        arrays = (
            reader.read_array("tiling.ranges", np.float64, self._tiling.ranges.shape),
            reader.read_array("tiling.tiles", np.int64, shape),
            reader.read_array("tiling.offsets", np.float64, shape),
            reader.read_array("tiling.strides", np.int64, shape),
            reader.read_array("tiling.shifts", np.int64, (None,)),
            reader.read_array("tiling.sizes", np.int64, (None,)),
        )
        try:
            tiling = Tiling.from_untrusted(*arrays)
        except ValueError as error:
            reader.require(False, "tiling", f"be valid, but {error}")
        self._set_tiling(tiling)
