"""The table's cached argmax, against scanning the row every time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from glie.jit.kernel import kernel
from glie.methods.schedules import Constant
from glie.runtime.legal_actions import LegalActions
from glie.value_functions.tabular import TabularValueFunction, WideTabularValueFunction

SET, ADD, UPDATE = range(3)


@kernel
def write_value(values, action, value, operation):
    if operation == SET:
        values.set(0, action, value)
    elif operation == ADD:
        values.add_uncached(0, action, value - values.value(0, action))
    else:
        values.update(0, action, value)


@kernel
def read_argmax(values, selected_actions):
    for index in range(len(selected_actions)):
        selected_actions[index] = values.select_greedy_action(0, index * 0x9E3779B9 % 2**32)
    return values.max(0), values.mean(0), values.greedy_probability(0, selected_actions[0])


WRITES = st.tuples(st.integers(0, 39), st.integers(-2, 2), st.integers(0, 2), st.booleans())
MASKS = st.lists(st.booleans(), min_size=4, max_size=6) | st.sampled_from(
    [[True] * 20, [False] * 3 + [True] * 37 + [False], [True] * 9 + [False] + [True] * 9]
)


@given(MASKS.filter(any), st.integers(-3, 1), st.lists(WRITES, min_size=30))
def test_argmax_is_correct_after_any_sequence_of_writes(mask, initial, changes):
    legal = np.flatnonzero(mask)
    row = np.full(len(mask), float(initial))
    table_class = WideTabularValueFunction if len(mask) > 6 else TabularValueFunction
    values = table_class(
        LegalActions(np.array([mask])), initial, Constant(value=0.5).instantiate(None)
    )
    for index, value, operation, is_read in changes:
        action = int(legal[index % len(legal)])
        write_value(values, action, float(value), operation)
        row[action] = (row[action] + value) / 2 if operation == UPDATE else value
        if is_read:
            selected_actions = np.zeros(1000, np.int64)
            best_actions = legal[row[legal] == row[legal].max()]
            assert read_argmax(values, selected_actions) == (
                row[legal].max(),
                row[legal].mean(),
                1 / len(best_actions),
            )
            assert set(selected_actions) == set(best_actions)


@pytest.mark.parametrize("row", [[1, 1], [0, 1, 1, 1, 0], [1, 1] + [0] * 30, [0, 1] * 20])
def test_ties_break_uniformly(row):
    values = WideTabularValueFunction(
        LegalActions(np.ones((1, len(row)), bool)), 0, Constant(value=1).instantiate(None)
    )
    values.table[0] = row
    selected_actions = np.zeros(200_000, np.int64)
    read_argmax(values, selected_actions)
    assert stats.chisquare(np.bincount(selected_actions)[np.flatnonzero(row)]).pvalue > 0.001


@pytest.mark.parametrize("table_class", [TabularValueFunction, WideTabularValueFunction])
@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_nan_never_yields_an_illegal_action(table_class, nan):
    values = table_class(
        LegalActions(np.arange(21)[None] > 0), nan, Constant(value=1).instantiate(None)
    )
    selected_actions = np.zeros(40, np.int64)
    read_argmax(values, selected_actions)
    assert set(selected_actions) <= set(range(1, 21))


@pytest.mark.parametrize("illegal", range(5))
def test_writing_an_illegal_action_keeps_the_ties(illegal):
    values = TabularValueFunction(
        LegalActions(np.arange(5)[None] != illegal), 0, Constant(value=1).instantiate(None)
    )
    selected_actions = np.zeros(1, np.int64)
    read_argmax(values, selected_actions)
    write_value(values, illegal, -1.0, SET)
    assert read_argmax(values, selected_actions) == (0, 0, 1 / 4)
