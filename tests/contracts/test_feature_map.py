"""The `FeatureMap` protocol, for glie's maps and for a user's."""

import pickle

import numpy as np
import pytest
from user_feature_maps import PairTuples, StateAggregation

from glie.features.feature_buffer import FeatureBuffer, push_point
from glie.features.feature_map import OneHot
from glie.features.tile_coding import TileCoding
from glie.features.tile_layout import create_tiling

RNG = np.random.default_rng(0)
CASES = {
    "one-hot": (OneHot(9), RNG.integers(9, size=(60, 1))),
    "tiles": (TileCoding(create_tiling(np.tile([0, 1.0], (3, 1)), 2)), RNG.normal(size=(60, 3))),
    "aggregation": (StateAggregation(7), RNG.random((60, 2))),
    "tuples": (PairTuples([(0, 1), (1, 2), (2, 3)]), RNG.integers(2, size=(60, 4))),
}


@pytest.fixture(params=CASES)
def case(request):
    feature_map, points = CASES[request.param]
    return feature_map, points.astype(float)


def test_active_features_are_distinct_and_in_range(case):
    feature_map, points = case
    features = feature_map.get_features(points)
    assert features.shape == (len(points), feature_map.active_count)
    assert 0 <= features.min() < features.max() < feature_map.feature_count
    assert (np.diff(np.sort(features), axis=1) > 0).all()


def test_compiled_encode_matches_get_features(case):
    feature_map, points = case
    buffer = FeatureBuffer(feature_map, points.shape[1], slot_count=64)
    for expected_slot, point in enumerate(points):
        buffer.point[:] = point
        assert push_point(buffer) == expected_slot
        assert np.array_equal(buffer.point, point)
    assert np.array_equal(buffer.active_features[: len(points)], feature_map.get_features(points))


def test_get_features_keeps_the_leading_axes(case):
    feature_map, points = case
    expected = feature_map.get_features(points)
    grid = feature_map.get_features(points.reshape(6, 10, -1))
    assert np.array_equal(grid, expected.reshape(6, 10, -1))
    assert np.array_equal(feature_map.get_features(points[0]), expected[0])


def test_ranges_are_absent_or_have_positive_widths(case):
    feature_map, points = case
    ranges = feature_map.get_ranges()
    assert ranges is None or (ranges.shape == (points.shape[1], 2) and (np.diff(ranges) > 0).all())


def test_pickled_map_gives_the_same_features(case):
    feature_map, points = case
    restored = pickle.loads(pickle.dumps(feature_map))
    assert np.array_equal(restored.get_features(points), feature_map.get_features(points))
