"""The `Model` protocol: samples from any state match the ladder's exact outcomes."""

import numpy as np
import pytest
from toy_simulators import create_ladder, create_ladder_mdp, get_ladder_actions, get_ladder_outcomes

from glie.core.packed_labels import pack_labels
from glie.jit.kernel import kernel

SAMPLE_COUNT = 10_000
STATES = [(0, False), (2, True), (4, True), (5, False)]


@kernel
def sample_last_action(model, state_rows, row, action_rows, samples):
    """Fill `samples` with (reward, terminated), and return the state's number of actions."""
    state = model.read_state(state_rows, row)
    actions = model.get_legal_actions(state)
    model.write_action(action_rows, 0, model.get_action(actions, len(actions) - 1))
    for sample in samples:
        _, reward, terminated = model.step(state, model.read_action(action_rows, 0))
        sample[0] = reward
        sample[1] = terminated
    return len(actions)


def create_table_case(seed):
    mdp = create_ladder_mdp(costs=True)
    rows = np.array([[mdp.states.index(state)] for state in STATES])
    return mdp.create_model(seed), rows, sample_last_action


def create_compiled_case(seed):
    simulator = create_ladder(costs=True)
    compiled = simulator.get_compiled()
    model = compiled.create_model(simulator.create_model(seed).rng)
    return model, pack_labels(STATES, compiled.state_layout), sample_last_action


def create_interpreted_case(seed):
    rows = np.fromiter(STATES, object).reshape(-1, 1)
    return create_ladder(costs=True).create_model(seed), rows, sample_last_action.py_func


@pytest.mark.parametrize(
    "create_case", [create_table_case, create_compiled_case, create_interpreted_case]
)
def test_model_contract(create_case):
    def draw_samples(row, seed):
        model, state_rows, sample = create_case(seed)
        samples = np.zeros((SAMPLE_COUNT, 2))
        action_rows = np.zeros((1, 1), state_rows.dtype)
        return sample(model, state_rows, row, action_rows, samples), samples

    for row, state in enumerate(STATES):
        action_count, samples = draw_samples(row, seed=0)
        assert action_count == len(get_ladder_actions(state))
        outcomes = get_ladder_outcomes(state, get_ladder_actions(state)[-1])
        expected = sum(
            probability * np.array([-cost, terminated])
            for probability, _, cost, terminated in outcomes
        )
        standard_error = samples.std(axis=0) / SAMPLE_COUNT**0.5
        assert np.all(abs(samples.mean(axis=0) - expected) <= 4 * standard_error)
    assert np.array_equal(draw_samples(row, seed=0)[1], samples)
    assert not np.array_equal(draw_samples(row, seed=1)[1], samples)
