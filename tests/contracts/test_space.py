"""The `Space` protocol, on the state and action spaces of each kind of problem."""

import numpy as np
import pytest
from gymnasium import spaces

import glie
from glie.core.errors import DataError
from glie.core.labels import freeze_label
from glie.core.spaces import BoxSpace
from glie.problems.gymnasium.spaces import convert_action_space, convert_observation_space


def create_simulator(step, start):
    return glie.Simulator(step, start=start, actions=lambda state: ["a", "b"], gamma=0.9)


def create_discrete_simulator():
    return create_simulator(lambda state, action, rng: (state + 1, 0, False), 0)


def create_continuous_simulator():
    return create_simulator(lambda state, action, rng: ((1, rng.random()), 0, False), (0, 0))


MIXED_SPACE = spaces.Dict(speed=spaces.Box(0, 5, (2,)), gear=spaces.Discrete(3, start=1))
# Each case is (factory, distinct members, size, shape).
CASES = {
    "table": (lambda: glie.problem("cliff-walking").state_space, [(3, 0), (0, 5)], 38, ()),
    "gymnasium-actions": (
        lambda: convert_action_space(spaces.MultiDiscrete([2, 3])),
        [np.array([1, 2]), np.array([0, 1])],
        6,
        (),
    ),
    "gymnasium-open": (
        lambda: convert_observation_space(spaces.MultiDiscrete([1000] * 2)),
        [np.array([7, 8]), np.array([999, 0])],
        None,
        (),
    ),
    "gymnasium-box": (
        lambda: convert_observation_space(MIXED_SPACE),
        [{"speed": np.array([0.5, 4.0]), "gear": 2}, {"speed": np.array([0.5, 4.0]), "gear": 3}],
        None,
        (3,),
    ),
    "simulator-states": (lambda: create_discrete_simulator().state_space, [5, -1], None, ()),
    "simulator-actions": (lambda: create_discrete_simulator().action_space, ["b", "a"], None, ()),
    "simulator-box": (
        lambda: create_continuous_simulator().state_space,
        [(1, 0.25), (4, 0.5)],
        None,
        (2,),
    ),
    "unbounded-box": (lambda: BoxSpace(2), [(0.5, -1e9), (0.5, 0.0)], None, (2,)),
}


@pytest.mark.parametrize(("create_space", "members", "size", "shape"), CASES.values(), ids=CASES)
def test_space_contract(create_space, members, size, shape):
    space = create_space()
    assert (space.size, space.shape, space.is_continuous) == (size, shape, shape != ())
    encodings = [space.encode(member) for member in members]
    assert not np.array_equal(*encodings)
    for member, encoding in zip(members, encodings, strict=True):
        assert np.shape(encoding) == shape
        assert np.array_equal(space.encode(member), encoding)
        # Comparing the text also compares the number types.
        assert repr(freeze_label(space.decode(encoding))) == repr(freeze_label(member))
        if space.is_continuous:
            low, high = space.bounds.T
            assert np.all((low <= encoding) & (encoding <= high))
        else:
            assert space.bounds is None
            assert 0 <= encoding < (size or len(members))
    if size or space.is_continuous:
        with pytest.raises(DataError, match="absent"):
            space.encode("absent")
