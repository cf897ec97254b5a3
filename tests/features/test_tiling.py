"""The geometry of tilings, and their validation."""

import json

import numpy as np
import pytest

from glie.features.feature_buffer import FeatureBuffer, push_point
from glie.features.tile_coding import TileCoding
from glie.features.tile_layout import create_tiling
from glie.features.tiling import Tiling


def create_test_tiling(dimension_count, tilings=None, tiles=None):
    return create_tiling(np.tile([-1.0, 3.0], (dimension_count, 1)), 2, tilings, tiles)


LAYOUTS = [
    (1, {"tilings": 1, "tiles": 5}),
    (2, {"tilings": 8, "tiles": (4, 9)}),
    (7, {"tilings": 16, "tiles": 10}),
    (100, {"tilings": 2, "tiles": 10_000}),
    *((dimension_count, {}) for dimension_count in (1, 2, 4, 6, 11)),
    (40, {"tilings": 2}),
]


@pytest.mark.parametrize(("dimension_count", "settings"), LAYOUTS)
def test_compiled_encoding_and_json_round_trip_give_the_same_tiles(dimension_count, settings):
    tiling = create_test_tiling(dimension_count, **settings)
    points = np.random.default_rng(0).uniform(-2, 4, (200, dimension_count))
    points[:3] = [[-1], [3], [1e300]]
    buffer = FeatureBuffer(TileCoding(tiling), dimension_count, 256)
    tile_indices = tiling.get_tile_indices(points)
    for point in points:
        buffer.point[:] = point
        push_point(buffer)
    assert np.array_equal(buffer.active_features[:200], tile_indices)
    assert (
        (tile_indices >= tiling.first_indices)
        & (tile_indices < tiling.first_indices + tiling.sizes)
    ).all()
    loaded = Tiling.from_json(json.loads(json.dumps(tiling.to_json())))
    assert np.array_equal(loaded.get_tile_indices(points), tile_indices)
    assert tiling.tiles.any(axis=0).all()


def test_one_tiling_is_plain_binning():
    points = np.array([-9, -1, -0.21, -0.19, 1.39, 1.41, 2.99, 3, 9])[:, None]
    indices = create_test_tiling(1, tilings=1, tiles=5).get_tile_indices(points)[:, 0].tolist()
    assert indices == [0, 0, 0, 1, 2, 3, 4, 4, 4]


def test_shared_tile_count_falls_linearly_with_distance():
    tiling = create_test_tiling(2, tilings=8, tiles=4)
    for eighths in range(9):
        tile_indices = tiling.get_tile_indices(np.array([[0.01, 0.01], [0.01, 0.01 + eighths / 8]]))
        assert (tile_indices[0] == tile_indices[1]).sum() == 8 - eighths


def test_hash_collisions_match_a_random_function():
    tiling = create_test_tiling(7, tilings=16, tiles=10)
    assert tiling.shifts.all()
    points = np.random.default_rng(0).uniform(-1, 3, (5000, 7))
    expected = tiling.sizes[0] * -np.expm1(-5000 / tiling.sizes[0])
    assert min(len(set(column)) for column in tiling.get_tile_indices(points).T) > 0.99 * expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("size", 3),
        ("strides", [1, 10**6]),
        ("strides", [-1, 1]),
        ("tiles", [40, 4]),
        ("tiles", [4]),
        ("offsets", [-1.0, 0.0]),
        ("offsets", [float("nan"), 0.0]),
        ("shift", 40),
    ],
)
def test_tiling_with_out_of_range_indices_is_rejected(name, value):
    document = create_test_tiling(2, tilings=1, tiles=4).to_json()
    document["tilings"][0][name] = value
    with pytest.raises(ValueError, match="tiling"):
        Tiling.from_json(document)
