from collections import Counter

import numpy as np
import pytest
from dense_mdp import compute_optimal_value, get_outcomes
from hypothesis import given, settings
from hypothesis import strategies as st

from glie import DataError
from glie.problems.tabular.builder import build_mdp


def build_single_row_mdp(probabilities, reward=1.0, **options):
    count = len(probabilities)
    zeros = [0] * count
    states = ["new", *range(1, count + 1)]
    return build_mdp(
        states, ["run"], zeros, zeros, states[1:], probabilities, reward, gamma=0.9, **options
    )


@pytest.mark.parametrize(
    "probabilities",
    [[0.33] * 3, [0.17] * 6, [0.14] * 7, [0.333, 0.333, 0.333], [0.667, 0.0333, 0.3]],
)
def test_rounded_rows_are_rescaled_and_reported(probabilities, caplog):
    mdp = build_single_row_mdp(probabilities)
    assert mdp.outcomes.probability == pytest.approx(
        np.divide(probabilities, sum(probabilities)), abs=1e-15
    )
    assert "state 'new', action 'run'" in caplog.text


@pytest.mark.parametrize("exact", [[0.1] * 10, np.full(3, 1 / 3, np.float32)])
def test_floating_point_error_is_normalized_without_warning(exact, caplog):
    assert build_single_row_mdp(exact).outcomes.probability.sum() == pytest.approx(1, abs=1e-14)
    assert not caplog.text


@pytest.mark.parametrize(
    "probabilities",
    [[0.45, 0.9, 0.45], [0.99], [0.5, 0.49], [0.331, 0.331, 0.331], [0.08] * 12, [0.0], [0.3] * 3],
)
def test_row_sum_beyond_rounding_error_raises(probabilities):
    with pytest.raises(
        DataError, match=f"state 'new', action 'run'.* sum to {sum(probabilities):g}"
    ):
        build_single_row_mdp(probabilities)


def test_explicit_slack_overrides_inferred_precision():
    with pytest.raises(DataError, match=r"sum to 0\.99"):
        build_single_row_mdp([0.33] * 3, slack=0.0005)


@pytest.mark.parametrize(
    ("probabilities", "options", "message"),
    [
        ([-0.5, 1.5], {}, "probability is -0.5"),
        ([np.nan, 1], {}, "probability is nan"),
        ([1], {"reward": np.inf}, "reward is inf"),
        ([1], {"reward": np.nan, "costs": True}, "cost is nan"),
        ([1], {"noise": -1}, "standard deviation is -1"),
    ],
)
def test_invalid_numbers_raise(probabilities, options, message):
    with pytest.raises(DataError, match=f"'new', action 'run': the {message}"):
        build_single_row_mdp(probabilities, **options)


@pytest.mark.parametrize("entry", [(2, 0, 0), (-1, 0, 0), (0, 1, 0), (0, 0, 2), (0, 0, -1)])
def test_out_of_range_indices_raise(entry):
    with pytest.raises(DataError):
        build_mdp("ab", "x", *([index] for index in entry), [1], [1], gamma=1)


def test_error_names_the_input_location():
    columns = [1, 0, 0], [0, 0, 0], [0, 0, 1], [1, 0.5, 0.5], [0, 0, np.nan]
    with pytest.raises(DataError, match=r"^line 2 \(state 'a'"):
        build_mdp("ab", "x", *columns, gamma=1, format_location=lambda entry: f"line {entry}")


outcome_strategy = st.tuples(
    *(st.integers(0, maximum) for maximum in (2, 1, 2, 3)), st.integers(1, 2), *[st.booleans()] * 2
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(outcome_strategy, max_size=30))
def test_only_equal_outcomes_merge(entries):
    entries += [(state, 0, 0, 1, 1, False, False) for state in range(3)]
    totals = Counter()
    expected = Counter()
    for state, action, _, weight, *_ in entries:
        totals[state, action] += weight
    entries = [(s, a, t, w / totals[s, a], *rest) for s, a, t, w, *rest in entries if totals[s, a]]
    for state, action, next_state, probability, *rest in entries:
        expected[state * 2 + action, next_state, *rest] += probability
    *columns, noise = zip(*entries, strict=True)
    actual = build_mdp(range(3), range(2), *columns, noise=noise, gamma=1).outcomes
    noise = actual.noise if len(actual.noise) else np.zeros(len(actual.reward))
    keys = list(
        zip(
            actual.get_pair_indices(),
            actual.next_state,
            actual.reward,
            actual.terminated,
            noise,
            strict=True,
        )
    )
    assert len(keys) == len(+expected)
    assert dict(zip(keys, actual.probability, strict=True)) == pytest.approx(+expected)


def test_the_three_kinds_of_terminal_state():
    states = ["go", "declared", "absorbing", "no actions", "paying", "noisy"]
    state = [0] * 5 + [1, 1, 2, 4, 5]
    next_state = [1, 2, 3, 4, 5, 0, 4, 2, 4, 5]
    mdp = build_mdp(
        states,
        ["x"],
        state,
        [0] * 10,
        next_state,
        [0.2] * 5 + [np.nan, 7, 1, 1, 1],
        [0] * 5 + [9, 9, 0, 1, 0],
        noise=[0] * 9 + [1],
        terminal="declared",
        gamma=0.5,
    )
    assert mdp.terminal.tolist() == [False, True, True, True, False, False]
    assert get_outcomes(mdp, "declared", "x") == [("declared", 1, 0, True)]
    assert {transition[0] for transition in get_outcomes(mdp, "go", "x") if transition[3]} == set(
        states[1:4]
    )
    assert mdp.start.tolist() == pytest.approx([1 / 3, 0, 0, 0, 1 / 3, 1 / 3])


def test_costs_are_stored_as_negative_rewards():
    mdp = build_single_row_mdp([1], reward=3, costs=True)
    assert (compute_optimal_value(mdp), mdp.sign) == (-3, -1)


def test_pair_limit_raises_before_allocation():
    with pytest.raises(DataError, match="past the limit"):
        build_mdp(range(10**6), range(10**6), [0], [0], [0], [1], [1], gamma=1)


def test_empty_table_raises():
    with pytest.raises(DataError, match="No state has any action"):
        build_mdp("a", "x", [], [], [], [], [], gamma=1)


def test_blocks_preserve_rows_and_input_locations(monkeypatch):
    monkeypatch.setattr("glie.problems.tabular.builder.BLOCK_SIZE", 2)
    state = np.tile([2, 0, 1], 3)
    reward = np.arange(9.0)
    columns = state, state * 0, np.arange(9) // 3, np.full(9, 1 / 3)
    mdp = build_mdp(range(3), "x", *columns, reward, gamma=0.9)
    assert mdp.outcomes.reward.tolist() == [1, 4, 7, 2, 5, 8, 0, 3, 6]
    reward[3] = np.nan
    with pytest.raises(DataError, match=r"line 3 \(state 2"):
        build_mdp(range(3), "x", *columns, reward, gamma=0.9, format_location="line {}".format)
