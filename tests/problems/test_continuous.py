"""Continuous state spaces: how they are inferred, and the ranges that tiles cover."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import glie
from glie.api.feature_selection import create_tile_coding, sample_numeric_state
from glie.core.errors import DataError
from glie.core.spaces import BoxSpace
from glie.problems.simulator.live import LiveSimulator


def find_ranges(problem, ranges=None):
    example = sample_numeric_state(problem)
    return create_tile_coding(problem, glie.Sarsa(ranges=ranges), example).get_ranges()


class NoiseEnv(gymnasium.Env):
    """Observations are uniform on [2, 3], regardless of the declared space."""

    def __init__(self, space):
        self.observation_space = space
        self.action_space = Discrete(2)
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(2, 3, self.observation_space.shape), {}

    def step(self, action):
        self.step_count += 1
        return self.reset()[0], 0.0, False, False, {}


def create_box(*pairs):
    return Box(*np.array(pairs, float).T, dtype=np.float64)


def test_tight_bounds_are_kept_and_loose_bounds_are_estimated():
    space = create_box((0, 10), (-np.inf, np.inf), (-1e4, 1e4), (2, np.inf), (-np.inf, np.inf))
    ranges = find_ranges(glie.problem(NoiseEnv(space)), [None] * 4 + [(7, 8)])
    np.testing.assert_allclose(
        ranges, [(0, 10), (1.9, 3.1), (1.9, 3.1), (2, 3.1), (7, 8)], atol=0.01
    )


def test_range_estimation_stops_early():
    tight = NoiseEnv(create_box((0, 10)))
    unbounded = NoiseEnv(create_box((-np.inf, np.inf)))
    find_ranges(glie.problem(tight))
    find_ranges(glie.problem(unbounded), [(0, 1)])
    assert 0 < tight.step_count < 50
    assert unbounded.step_count == 0


def test_drifting_far_from_the_best_rewards_does_not_widen_a_range():
    def step(state, force, rng):
        x = state[0] + 0.1 * state[1]
        speed = state[1] + 0.1 * force
        return (x, speed), -x * x * penalty, False

    widths = []
    for penalty in (0, 1):  # noqa: B007
        cart = glie.Simulator(step, start=(2.0, 0.0), actions=(-1, 1), gamma=0.9, time_limit=200)
        widths.append(np.ptp(find_ranges(LiveSimulator(cart))[0]))
    assert widths[0] > 200
    assert 4 < widths[1] < 40


def test_bounds_and_points_flatten_in_one_order():
    space = Dict(
        {
            "speed": create_box((0, 5), (1, 6)),
            "gear": Tuple([Discrete(3, start=1), create_box((7, 8))]),
        }
    )
    problem = glie.problem(NoiseEnv(space))
    assert problem.state_space.bounds.tolist() == [[1, 3], [7, 8], [0, 5], [1, 6]]
    observation = {"speed": np.array([0.5, 1.5]), "gear": (2, np.array([7.5]))}
    label = problem.observation_to_label(observation)
    for state in (observation, label):
        assert problem.state_space.encode(state).tolist() == [2, 7.5, 0.5, 1.5]
    assert problem.state_space.decode(np.array([1.9, 7.5, 0.5, 1.5])) == label


@pytest.mark.parametrize(
    ("step", "start", "expected"),
    [
        (lambda x, a, rng: (x + rng.normal(), 0, False), 0.0, True),
        (lambda x, a, rng: ((x[0] + 1, rng.random()), 0, False), (0, 0.5), True),
        (lambda x, a, rng: (x + rng.normal(), 0, False), 0, True),
        (lambda x, a, rng: ((x[0] + x[1], x[1] + rng.normal()), 0, False), (0, 0), True),
        (lambda x, a, rng: (("on" if a else "off", rng.random()), 0, False), ("on", 0.5), True),
        (lambda x, a, rng: ((x + 0.25 * a) % 10, 0, False), 0.0, False),
        (lambda x, a, rng: (x + a, 0, False), 0.0, False),
        (lambda x, a, rng: (x + a, 0, False), 0, False),
    ],
)
def test_simulator_is_continuous_if_its_floats_take_many_values(step, start, expected):
    simulator = glie.Simulator(step, start=start, actions=(0, 1), gamma=0.9)
    assert simulator.state_space.is_continuous is expected


@pytest.mark.parametrize("state", [("on", 0.5), (("on", 0.5), 0.5), {"mode": ("on", 0.5)}])
def test_text_in_a_state_is_not_treated_as_a_dict_key(state):
    for size in (1, 2):
        with pytest.raises(DataError, match="finite number"):
            BoxSpace(size).encode(state)


def test_policy_receives_floats_if_start_is_an_integer():
    def step(x, action, rng):
        return rng.random(), action, x > 0

    problem = glie.Simulator(step, start=0, actions=(0, 1), gamma=1, compile=False)
    method = glie.ExpectedSarsa(alpha=1, tilings=1, tiles=10, ranges=[(0, 1)])
    run = glie.learn(problem, method, policy=lambda x: int(x > 0.2), steps=500)
    assert run.at(0.35).v == 1


@pytest.mark.parametrize(("digits", "warning_count"), [(9, 1), (2, 0)])
def test_tabular_agent_warns_about_continuous_states(digits, warning_count, caplog):
    agent = glie.Agent(glie.QLearning(), actions=2, seed=0)
    for state in np.random.default_rng(0).random((1200, 2)).round(digits):
        agent.act(state)
    assert len(agent.states) > 1000
    assert caplog.text.count("look continuous") == warning_count


def test_solve_and_continuous_actions_raise_with_an_alternative():
    with pytest.raises(glie.GlieError, match=r"transition probabilities.*continuous.*Use learn"):
        glie.solve("MountainCar-v0")
    with pytest.raises(glie.GlieError, match="DiscretizeAction"):
        glie.learn("Pendulum-v1")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ranges": [(0, 1)]}, "ranges has 1 entries, and a state has 2"),
        ({"ranges": [(1, 0), None]}, "greater high"),
        ({"ranges": "0:inf auto"}, "finite low"),
        ({"ranges": "0:1 2"}, "finite low"),
        ({"ranges": (0, 1)}, "each number"),
        ({"tiles": (4, 4, 4)}, "tiles has 3 entries"),
        ({"tiles": 0}, "must be an integer"),
        ({"tilings": 10**6}, "limit"),
    ],
)
def test_invalid_tile_settings_raise(settings, message):
    with pytest.raises(glie.GlieError, match=message):
        glie.learn("MountainCar-v0", glie.Sarsa(**settings))


def test_tiles_reject_images_and_tables():
    with pytest.raises(glie.GlieError, match="from 1 to 128"):
        glie.learn(NoiseEnv(Box(0, 1, (20, 20))))
    with pytest.raises(glie.GlieError, match="Omit features, tilings"):
        glie.learn("cliff-walking", glie.Sarsa(tilings=4))
