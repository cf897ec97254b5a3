"""The `Problem` protocol, on each kind of problem."""

import pickle

import pytest
from toy_simulators import create_ladder, create_ladder_mdp

import glie
from glie.core.errors import ConfigurationError
from glie.problems.simulator.live import LiveSimulator

SETTINGS = {"gamma": 0.5, "time_limit": 7}
# Each case is (factory, state count, action count, has a model).
CASES = {
    "table": (lambda: create_ladder_mdp(**SETTINGS), len(create_ladder_mdp().states), 4, True),
    "bandit": (lambda: glie.problem("testbed", arms=3, **SETTINGS), 1, 3, True),
    "simulator": (lambda: create_ladder(actions=[0, 1], **SETTINGS), None, 2, True),
    "simulator-action-function": (lambda: create_ladder(**SETTINGS), None, None, True),
    "live-simulator": (lambda: LiveSimulator(create_ladder(**SETTINGS)), None, None, True),
    "gymnasium": (lambda: glie.problem("Blackjack-v1", **SETTINGS), 32 * 11 * 2, 2, False),
    "gymnasium-box": (lambda: glie.problem("CartPole-v1", **SETTINGS), None, 2, False),
}


@pytest.mark.parametrize(
    ("create_problem", "state_count", "action_count", "has_model"), CASES.values(), ids=CASES
)
def test_problem_contract(create_problem, state_count, action_count, has_model):
    problem = create_problem()
    fingerprint = problem.compute_fingerprint()
    assert (problem.gamma, problem.time_limit) == (0.5, 7)
    assert (problem.objective, problem.player_count, problem.costs) == ("discounted", 1, False)
    assert (problem.state_space.size, problem.action_space.size) == (state_count, action_count)

    environment = problem.create_environment()
    first_observation, _ = environment.reset(seed=0)
    next_observation, *_ = environment.step(problem.action_space.decode(0))
    for observation in (first_observation, next_observation):
        encoding = problem.state_space.encode(observation)
        assert getattr(encoding, "shape", ()) == problem.state_space.shape

    if has_model:
        assert problem.create_model(seed=1) is not problem.create_model(seed=1)
    else:
        with pytest.raises(ConfigurationError, match="Use learn"):
            problem.create_model()

    assert problem.compute_fingerprint() == fingerprint
    assert pickle.loads(pickle.dumps(problem)).compute_fingerprint() == fingerprint
