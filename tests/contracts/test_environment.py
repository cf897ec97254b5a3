"""`Environment` and `CompiledEnvironment`: episodes on the ladder have the exact mean return."""

import functools

import numpy as np
import pytest
from toy_simulators import TOP_RUNG, create_ladder, create_ladder_mdp, get_ladder_outcomes

import glie
from glie.jit.kernel import kernel
from glie.problems.simulator.environment import SimulatorEnvironment
from glie.problems.tabular.bandit_environment import BanditEnvironment
from glie.problems.tabular.environment import TabularEnvironment
from glie.runtime.hash_index import HashIndex
from glie.runtime.legal_actions import LegalActions

EPISODE_COUNT = 400
ACTION = 1
"""Both a label and an index. It is legal in every state, and never makes the climber tired."""


def compute_expected_return():
    transitions = np.zeros((TOP_RUNG, TOP_RUNG))
    rewards = np.zeros(TOP_RUNG)
    for rung in range(TOP_RUNG):
        for probability, next_state, reward, terminated in get_ladder_outcomes(
            (rung, False), ACTION
        ):
            rewards[rung] += probability * reward
            if not terminated:
                transitions[rung, next_state[0]] += probability
    return np.linalg.solve(np.eye(TOP_RUNG) - transitions, rewards)[0]


def run_in_python(create_problem, seed):
    problem = create_problem()
    environment = problem.create_environment()
    returns = np.zeros(EPISODE_COUNT)
    for episode in range(EPISODE_COUNT):
        _, info = environment.reset(seed=None if episode else seed)
        step = environment.step_unchecked if episode % 2 else environment.step
        assert list(info["action_mask"]) == [1, 1, 1, 1]
        terminated = False
        while not terminated:
            assert info["action_mask"][ACTION]
            outcome = environment.validate_outcome(step(problem.action_space.decode(ACTION)))
            _, reward, terminated, truncated, info = outcome
            assert not truncated
            returns[episode] += reward
    return returns


@kernel
def run_episodes(environment, returns):
    for episode in range(len(returns)):
        state = environment.reset()
        terminated = False
        while not terminated:
            state, reward, terminated = environment.step(state, ACTION)
            returns[episode] += reward


def run_in_kernel(create_environment, seed):
    returns = np.zeros(EPISODE_COUNT)
    run_episodes(create_environment(seed), returns)
    return returns


def create_tabular_environment(seed):
    model = create_ladder_mdp().create_model(seed)
    return TabularEnvironment(model.sampler, model.rng, None)


def create_bandit_environment(seed):
    mdp = create_ladder_mdp()
    model = mdp.create_model(seed)
    return BanditEnvironment(model.sampler, model.rng, None, mdp.expected_reward)


def create_simulator_environment(seed):
    simulator = create_ladder()
    compiled = simulator.get_compiled()
    model = compiled.create_model(simulator.create_model(seed).rng)
    states = HashIndex(model.initial_state[:0], 2 * TOP_RUNG)
    actions = HashIndex(compiled.pack_actions(simulator.actions))
    legal = LegalActions(np.ones((states.get_capacity(), actions.count), bool))
    return SimulatorEnvironment(model, states, actions, legal, None)


CASES = {
    "table": (run_in_python, create_ladder_mdp),
    "simulator": (run_in_python, create_ladder),
    "gymnasium": (run_in_python, lambda: glie.problem(glie.to_gymnasium(create_ladder()))),
    "compiled-table": (run_in_kernel, create_tabular_environment),
    "compiled-bandit": (run_in_kernel, create_bandit_environment),
    "compiled-simulator": (run_in_kernel, create_simulator_environment),
}


@pytest.mark.parametrize(("run", "factory"), CASES.values(), ids=CASES)
def test_environment_contract(run, factory):
    sample_returns = functools.partial(run, factory)
    returns = sample_returns(seed=0)
    standard_error = returns.std() / EPISODE_COUNT**0.5
    assert returns.mean() == pytest.approx(compute_expected_return(), abs=4 * standard_error)
    assert np.array_equal(sample_returns(seed=0), returns)
    assert not np.array_equal(sample_returns(seed=1), returns)
