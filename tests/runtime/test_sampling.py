"""Random numbers and the alias sampler, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import glie
from glie.jit.kernel import kernel
from glie.problems.tabular.environment import AliasTable, TransitionSampler
from glie.runtime.rng import AGENT_STREAM, ENVIRONMENT_STREAM, Rng


@kernel
def fill_draws(rng, bits, uniforms, normals):
    for index in range(len(bits)):
        bits[index] = rng.draw_uint64()
    for index in range(len(uniforms)):
        uniforms[index] = rng.uniform()
        normals[index] = rng.normal()


def draw_samples(rng, count):
    arrays = np.zeros(5, np.uint64), np.zeros(count), np.zeros(count)
    fill_draws(rng, *arrays)
    return arrays


def test_generator_matches_reference_wyrand():
    def generate_wyrand(state):
        while True:
            state = (state + 0x2D358DCCAA6C78A5) % 2**64
            product = state * (state ^ 0x8BB84B93962EACC9)
            yield product >> 64 ^ product % 2**64

    rng = Rng(7, ENVIRONMENT_STREAM)
    expected = generate_wyrand(int(rng.state))
    assert draw_samples(rng, 0)[0].tolist() == [next(expected) for _ in range(5)]


def test_seeds_and_streams_are_uncorrelated():
    rows = [
        draw_samples(Rng(seed, stream), 20_000)[1]
        for seed in range(4)
        for stream in (ENVIRONMENT_STREAM, AGENT_STREAM)
    ]
    assert np.abs(np.corrcoef(rows) - np.eye(8)).max() < 0.03


def test_uniform_and_normal_match_their_distributions():
    _, uniforms, normals = draw_samples(Rng(0, ENVIRONMENT_STREAM), 1_000_000)
    assert stats.kstest(uniforms, "uniform").pvalue > 0.01
    assert stats.kstest(normals, "norm").pvalue > 0.01
    assert np.mean(np.abs(normals) > 3.5) == approx(2 * stats.norm.sf(3.5), rel=0.15)


@given(st.lists(st.lists(st.floats(1e-6, 1), max_size=30), min_size=1, max_size=4), st.booleans())
def test_alias_slots_sum_to_the_probabilities(rows, is_ragged):
    empty_rows = [[]] * 20_000 if is_ragged else []
    rows = [np.divide(row, sum(row)) for row in [*rows, [1], [1, 2], *empty_rows]]
    offsets = np.cumsum([0, *map(len, rows)])
    probabilities = np.concatenate(rows)
    outcome_codes = np.arange(len(probabilities), dtype=np.uint32)
    table = AliasTable(offsets, outcome_codes, probabilities, probabilities, np.empty(0))
    assert (table.width == 0) == is_ragged
    mass = np.zeros(len(probabilities))
    for row in np.flatnonzero(np.diff(offsets)):
        first, count = map(int, table.get_slot_range(row))
        for slot in table.slots[first : first + count]:
            own_share = slot["threshold"] / 2**32
            codes = slot["codes"] % 2**32, slot["codes"] >> 32
            assert offsets[row] <= min(codes) <= max(codes) < offsets[row + 1]
            np.add.at(mass, list(codes), [own_share / count, (1 - own_share) / count])
    assert mass == approx(probabilities, abs=1e-9)


@kernel
def sample_steps(sampler, rng, rows):
    for row in rows:
        row[0] = sampler.sample_initial_state(rng)
        next_state, row[2], terminated = sampler.step(0, 1, rng)
        row[1] = next_state
        row[3] = terminated


@pytest.mark.parametrize("is_noisy", [False, True])
def test_sampled_outcomes_keep_their_reward_noise_and_termination(is_noisy):
    def outcomes(state, action):
        yield 0.1, 1, glie.Normal(5, 2) if is_noisy else 5, False
        yield 0.7, 1, -1, True
        yield 0.2, 0, 3, False

    mdp = glie.MDP.from_function(outcomes, start={0: 0.25, 1: 0.75}, actions=[0, 1], gamma=1)
    rows = np.zeros((200_000, 4))
    sample_steps(
        TransitionSampler(*mdp.outcomes.get_columns(), mdp.start), Rng(0, ENVIRONMENT_STREAM), rows
    )
    start, next_state, reward, terminated = rows.T
    assert [start.mean(), next_state.mean(), terminated.mean()] == approx(
        [0.75, 0.8, 0.7], abs=0.004
    )
    assert (set(reward[terminated == 1]), set(reward[next_state == 0])) == ({-1}, {3})
    rare_rewards = reward[(next_state == 1) & (terminated == 0)]
    assert [rare_rewards.mean(), rare_rewards.std()] == approx([5, 2 if is_noisy else 0], abs=0.05)
