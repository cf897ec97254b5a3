"""The `ValueFunction` protocol, for tables and for linear functions of each kind of feature map.

The methods run in Python here. The learning tests run them compiled.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from user_feature_maps import StateAggregation

from glie.features.feature_buffer import FeatureBuffer
from glie.features.feature_map import OneHot
from glie.features.tile_coding import TileCoding
from glie.features.tile_layout import create_tiling
from glie.methods.schedules import Constant, PerVisit
from glie.runtime.clock import Clock
from glie.runtime.legal_actions import LegalActions
from glie.value_functions.linear import LinearValueFunction
from glie.value_functions.tabular import TabularValueFunction, WideTabularValueFunction

ACTION_COUNT = 20
INITIAL_VALUE = 2.0
LEGAL = np.arange(ACTION_COUNT) < np.array([[ACTION_COUNT], [3], [0], [1]])
"""State 0 has every action, state 1 has three, and state 2 has none."""


def create_linear_factory(feature_map, points):
    def create(legal, initial, alpha):
        buffer = FeatureBuffer(feature_map, 1, slot_count=len(points))
        buffer.active_features[:] = feature_map.get_features(np.array(points, float)[:, None])
        return LinearValueFunction(buffer, legal, initial, alpha)

    return create


TILES = TileCoding(create_tiling(np.array([[0.0, 4.0]]), ACTION_COUNT, 4, 8))
FACTORIES = {
    "table": TabularValueFunction,
    "wide-table": WideTabularValueFunction,
    "one-hot": create_linear_factory(OneHot(4), [0, 1, 2, 3]),
    "tiles": create_linear_factory(TILES, [0, 1, 2, 3]),
    "aggregation": create_linear_factory(StateAggregation(4), [0, 0.3, 0.6, 0.9]),
}
"""No two of the four states share a feature."""


@pytest.fixture(params=FACTORIES)
def create_values(request):
    def create(schedule=None):
        alpha = (schedule or Constant(value=0.25)).instantiate(SimpleNamespace(clock=Clock()))
        return FACTORIES[request.param](LegalActions(LEGAL), INITIAL_VALUE, alpha)

    return create


def test_writes_change_only_their_own_entry(create_values):
    values = create_values()
    values.set(0, 5, 10.0)
    values.add(0, 6, -3.0)
    values.update(1, 2, 6.0)
    expected = np.full(LEGAL.shape, INITIAL_VALUE)
    expected[[0, 0, 1], [5, 6, 2]] = [10, -1, 3]
    actual = [values.value(state, action) for state, action in np.ndindex(LEGAL.shape)]
    assert actual == pytest.approx(expected.ravel())


def test_reads_cover_only_legal_actions_after_any_write(create_values):
    values = create_values()
    expected = np.full(LEGAL.shape, INITIAL_VALUE)
    rng = np.random.default_rng(0)
    for _ in range(200):
        state = int(rng.integers(2))
        action = int(rng.integers(5))
        expected[state, action] = rng.integers(5)
        values.set(state, action, expected[state, action])
        row = expected[state, LEGAL[state]]
        is_best = row == row.max()
        assert values.max(state) == row.max()
        assert values.mean(state) == pytest.approx(row.mean())
        probabilities = [values.greedy_probability(state, index) for index in range(len(row))]
        assert probabilities == pytest.approx(is_best / is_best.sum())


def test_state_without_legal_actions_has_max_and_mean_zero(create_values):
    values = create_values()
    assert (values.max(2), values.mean(2)) == (0, 0)


def test_step_size_counts_each_entrys_updates(create_values):
    values = create_values(PerVisit(scale=1, power=1))
    assert [values.step_size(0, 0) for _ in range(3)] == pytest.approx([1, 1 / 2, 1 / 3])
    for target in (1.0, 2.0, 6.0):
        values.update(1, 0, target)
    assert values.value(1, 0) == pytest.approx(3)
