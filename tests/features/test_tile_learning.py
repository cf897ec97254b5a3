"""Learning on continuous states, from end to end."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import glie
from glie.core.errors import ConfigurationError, DivergenceError
from glie.core.labels import Labels
from glie.features.tile_coding import TileCoding
from glie.features.tile_layout import create_tiling
from glie.training.run_config import RunConfig
from glie.training.state_index import LinearStateIndex


def step_line(x, action, rng):
    """Each step costs 1. Right by 0.1 is the quickest way to 1, and from x takes ⌈10(1 − x)⌉."""
    x = max(x + 0.1 * action, 0.05)
    return x, 1.0, x >= 1


def sample_start(rng):
    return rng.random()


def get_legal_actions(x):
    """Action 2 is legal only in the first half, and 5 only where the initial walk never goes."""
    return [-1, 1, 2] if x < 0.5 else [-1, 1, 5] if 0.7 < x < 0.7002 else [-1, 1]


LINE = glie.Simulator(
    step_line, start=sample_start, actions=(-1, 1), gamma=1, costs=True, time_limit=500
)


class Corridor(gymnasium.Env):
    """The same problem as an environment. With `masked`, action 2 is legal in the first half."""

    observation_space = Box(0, 1.2, (1,), np.float64)

    def __init__(self, scale=1.0, masked=False):
        self.scale = scale
        self.masked = masked
        self.action_space = Discrete(3 if masked else 2)

    def get_info(self):
        return {"action_mask": np.int8([1, 1, self.x < 0.5])} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.random()
        return np.array([self.x]), self.get_info()

    def step(self, action):
        assert action < 2 or self.x < 0.5
        self.x, cost, terminated = step_line(self.x, (-1, 1, 2)[action], None)
        return np.array([self.x]), -cost * self.scale, terminated, False, self.get_info()


@pytest.fixture(scope="module")
def line_run():
    return glie.learn(LINE, steps=60_000)


def test_defaults_find_the_optimal_policy_and_costs(line_run):
    assert line_run.settings["name"] == "sarsa-lambda"
    assert "continuous states in 1-D" in line_run.problem_description
    assert line_run.value == pytest.approx(5.5, abs=0.3)
    for x in (0.05, 0.45, 0.85):
        assert line_run.policy(x) == 1
        assert line_run.at(x).v == pytest.approx(np.ceil(10 * (1 - x)), abs=0.6)


def test_surface_and_frame_match_single_readings(line_run):
    surface = line_run.surface(points=7)
    frame = line_run.to_frame()
    assert surface.y is None
    np.testing.assert_allclose(surface.q, [line_run.at(x).q for x in surface.x])
    state, action, q, _ = frame.row(101)
    assert q == pytest.approx(line_run.at(float(state)).q[line_run.actions.index(action)])


def test_resumed_run_is_bit_identical(line_run, tmp_path):
    glie.learn(LINE, steps=23_457, checkpoint=tmp_path / "run.npz")
    resumed = glie.learn(LINE, steps=60_000, resume=tmp_path / "run.npz")
    assert np.array_equal(resumed.policy.weights, line_run.policy.weights)
    assert resumed.curve.equals(line_run.curve)
    resumed.save(tmp_path / "run.npz")
    loaded = glie.load(tmp_path / "run.npz")
    assert np.array_equal(loaded.q, line_run.q)
    assert (loaded.ranges.tolist(), loaded.kept_at) == (line_run.ranges.tolist(), line_run.kept_at)


def test_sweep_defaults_to_sarsa_lambda():
    sweep = glie.sweep(LINE, settings={"lam": [0.5, 0.8]}, seeds=2, steps=20_000, workers=1)
    assert sweep.runs["method"].unique().to_list() == ["sarsa-lambda"]
    assert sweep.runs["value"].to_list() == pytest.approx([5.5] * 4, abs=1)


def test_compiled_prediction_grows_its_feature_buffer_and_resumes():
    method = glie.TD(n=150, alpha="1/N", tilings=1, tiles=10, ranges=[(0, 1)])
    full_run = glie.learn(LINE, method, steps=1_000_000, policy="uniform")
    # The expected length of a symmetric walk from the kth of ten bins, reflected at the first.
    expected = [110 - k * (k + 1) for k in range(10)]
    costs = [full_run.at(x).v for x in np.arange(0.05, 1, 0.1)]
    np.testing.assert_allclose(costs, expected, rtol=0.06)
    partial_run = glie.learn(LINE, method, steps=777, policy="uniform")
    resumed = glie.learn(LINE, steps=1_000_000, resume=partial_run, policy="uniform")
    assert np.array_equal(resumed.v, full_run.v)


def test_tile_policy_is_evaluated_off_policy(line_run):
    method = glie.TD(alpha=0.1, tilings=1, tiles=10, ranges=[(0, 1)])
    run = glie.learn(LINE, method, steps=200_000, policy=line_run, behaviour="uniform")
    costs = [run.at(x).v for x in np.arange(0.05, 1, 0.1)]
    np.testing.assert_allclose(costs, np.arange(10, 0, -1), atol=0.01)
    assert run.value == pytest.approx(5.5, abs=0.3)


def test_function_policy_is_evaluated_but_not_saved(tmp_path):
    method = glie.ExpectedSarsa(alpha=0.5, tilings=1, tiles=10, ranges=[(0, 1)])
    run = glie.learn(LINE, method, policy=lambda x: 1, behaviour="uniform", steps=8000)
    assert (run.at(0.25).v, run.at(0.25).q[0]) == pytest.approx((8, 10), abs=0.01)
    run.save(tmp_path / "run.npz")
    loaded = glie.load(tmp_path / "run.npz")
    assert (loaded.value, loaded.policy, loaded.v.tolist()) == (run.value, None, run.v.tolist())


def test_simulator_respects_legal_actions_and_adds_new_ones():
    def step_checking_legality(x, action, rng):
        if action not in get_legal_actions(x):
            raise ValueError("illegal")
        return step_line(x, action, rng)

    simulator = glie.Simulator(
        step_checking_legality, start=sample_start, actions=get_legal_actions, gamma=1, costs=True
    )
    assert "compiled" in simulator.describe()
    assert 5 not in simulator.actions
    run = glie.learn(simulator, steps=100_000)
    assert 5 in run.actions
    assert run.policy(0.25, legal=get_legal_actions(0.25)) == 2
    assert run.value == pytest.approx(4.6, abs=0.25)


def test_live_action_masks_are_respected():
    run = glie.learn(Corridor(masked=True), steps=10_000)
    assert [run.at(x).action for x in (0.25, 0.75)] == [2, 1]
    assert glie.evaluate(Corridor(masked=True), run, episodes=200).value > -5


def test_reward_scale_does_not_change_the_run():
    small, large = (glie.learn(Corridor(scale), steps=20_000) for scale in (2.0**-20, 2.0**20))
    assert np.array_equal(small.q * 2.0**40, large.q)
    assert small.policy([0.5]) == 1


def test_best_policy_is_retained_after_a_late_collapse():
    class CollapsingCorridor(Corridor):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps <= 7000:
                return super().step(action)
            return np.array([self.x]), -50.0 * action - 1, False, False, {}

    run = glie.learn(glie.problem(CollapsingCorridor(), time_limit=30), steps=9000)
    latest_policy = glie.TilePolicy(
        run.tiling, run.saved_state["learner.rule0.q.table"], run.actions
    )
    bin_centers = np.arange(0.05, 1, 0.1)
    assert [run.policy(x) for x in bin_centers] == [1] * 10
    assert [latest_policy(x) for x in bin_centers] != [1] * 10


def test_divergence_suggests_a_smaller_alpha():
    method = glie.SarsaLambda(alpha=1, lam=1, trace="accumulating", epsilon=1, tilings=8, tiles=2)
    with pytest.raises(DivergenceError, match=r"diverged.*smaller alpha"):
        glie.learn(LINE, method, steps=50_000)


def test_agent_learns_and_continues_identically_after_loading(tmp_path):
    def run_episodes(agent, episodes):
        env = Corridor()
        actions = []
        for seed in episodes:
            observation, _ = env.reset(seed=seed)
            terminated = False
            while not terminated:
                actions.append(agent.act(observation))
                next_observation, reward, terminated, *_ = env.step(actions[-1])
                agent.observe(observation, actions[-1], reward, next_observation, terminated)
                observation = next_observation
        return actions

    agent = glie.Agent(actions=2, states=Corridor.observation_space, seed=0)
    run_episodes(agent, range(500))
    agent.save(tmp_path / "agent.npz")
    assert run_episodes(glie.load(tmp_path / "agent.npz"), range(200)) == run_episodes(
        agent, range(200)
    )
    assert [agent.policy([x]) for x in (0.1, 0.5, 0.9)] == [1, 1, 1]
    with pytest.raises(ConfigurationError, match="range of number 1"):
        glie.Agent(actions=2, states=gymnasium.make("CartPole-v1").observation_space)


def test_command_shows_sets_and_saves_ranges(cli, tmp_path):
    path = tmp_path / "car.npz"
    arguments = ("learn", "MountainCar-v0", "--time-limit", 20)
    arguments += ("--gamma", 0.5, "--ranges", "-1:0.5 auto")
    text_result = cli(*arguments, "--steps", 300, "--out", path)
    assert "-0.07" in text_result.out
    report = cli(*arguments, "--steps", 600, "--resume", path, "--json").json
    assert (report["method"], report["steps"], report["ranges"][0]) == (
        "sarsa-lambda",
        600,
        [-1, 0.5],
    )
    evaluation = cli("evaluate", "MountainCar-v0", "--policy", path, "--episodes", 2, "--json").json
    assert evaluation["limited_return"] == -200
    csv_result = cli("learn", "MountainCar-v0", "--out", tmp_path / "car.csv")
    assert (csv_result.code, ".json" in csv_result.err) == (2, True)
    assert cli("evaluate", "CartPole-v1", "--policy", path).code == 2


def test_surface_axes_follow_the_chosen_dimensions():
    run = glie.learn("CartPole-v1", glie.SarsaLambda(ranges=[(-1, 1)] * 4), steps=3000)
    surface = run.surface(3, 2, at=(0.1, -0.2, 0, 0), points=5)
    assert surface.v[2, 1] == pytest.approx(run.at((0.1, -0.2, surface.y[2], surface.x[1])).v)
    assert surface.v[2, 1] != pytest.approx(surface.v[1, 2])


def test_dimension_that_ends_at_an_integer_is_still_sampled_continuously():
    agent = glie.Agent(glie.SarsaLambda(ranges=[(0, 1)]), actions=1, seed=0)
    for step in range(4000):
        state = min(step / 50, 1.0) if step % 2 else 0.0
        agent.observe(state, 0, 1.0, state, terminated=True)
    assert len(agent.states) == 200


def step_inventory(stock, order, rng):
    stock += order - rng.gamma(4.0, 2.5)
    return stock, 30.0 * (order > 0) + max(stock, -9 * stock), False


INVENTORY = glie.Simulator(step_inventory, start=0.0, actions=(0, 20, 40), gamma=0.95, costs=True)


def test_ranges_narrow_to_the_region_of_a_good_policy():
    partial_run = glie.learn(INVENTORY, steps=3000)
    run = glie.learn(INVENTORY, steps=400_000)
    assert np.ptp(partial_run.ranges) > 5000 > 20 * np.ptp(run.ranges)
    reorder_rule = glie.evaluate(INVENTORY, lambda stock: 0 if stock > 8 else 20, episodes=100)
    assert run.value < 1.1 * reorder_rule.value
    resumed_run = glie.learn(INVENTORY, steps=50_001, resume=partial_run)
    assert np.array_equal(glie.learn(INVENTORY, steps=400_000, resume=resumed_run).q, run.q)


@pytest.mark.parametrize("settings", [{"ranges": [(-5000, 5000)]}, {"tiles": 8}])
def test_explicit_tile_settings_fix_the_ranges(settings):
    partial_run, long_run = (
        glie.learn(INVENTORY, glie.SarsaLambda(**settings), steps=n) for n in (10, 50_000)
    )
    assert np.array_equal(partial_run.ranges, long_run.ranges)


def test_remapping_preserves_values():
    tiles = TileCoding(create_tiling(np.array([[0.0, 10.0]]), 1), max_width_ratios=np.array([3.0]))
    config = RunConfig(glie.Sarsa(epsilon=1), features=tiles, gamma=0)
    state_index = LinearStateIndex(config, Labels([0], "action"), [], dimension_count=1)
    learner_state = state_index.learner_state
    for x in np.random.default_rng(0).uniform(4, 5, 3000):
        state = state_index.register_state(x)
        learner_state.learner.observe(state, 0, 10 * x, state, True, False, np.nan)
    recent_points = learner_state.feature_buffer.get_recent_points()
    learner_state.remap_features(learner_state.feature_map.fit_ranges(recent_points))
    value_map = learner_state.create_value_map()
    np.testing.assert_allclose(value_map.ranges, [[3.75, 5.25]], atol=0.02)
    values = [value_map.evaluate_state(x).v for x in (4.2, 4.5, 4.8)]
    assert values == pytest.approx([42, 45, 48], abs=0.5)


def test_probing_discovers_a_delayed_reward():
    def step_harvest(size, action, rng):
        return size + 0.1 + 0.01 * rng.random(), action * (5 if size > 1 else 1.0), action == 1

    harvest = glie.Simulator(step_harvest, start=0.0, actions=(0, 1), gamma=0.99, time_limit=50)
    assert glie.learn(harvest, steps=50_000).value > 4
