"""Checks for rewards that `R` assigns to terminal states, from which no step is taken.

Conventions disagree on such a reward: it may be paid on entry, one discounted step later, or
never. A state-specific reward raises an error, and a uniform placeholder logs a warning.
"""

from typing import NoReturn

import numpy as np

from glie.core.arrays import Array, Flags
from glie.core.errors import DataError, logger
from glie.problems.tabular.builder import MDPBuilder
from glie.problems.tabular.entries import Entries


def _raise_terminal_reward(builder: MDPBuilder, state: int, reward: float) -> NoReturn:
    raise DataError(
        f"R is {reward:g} in the terminal state {builder.states[state]!r}, but the episode ends on "
        "entering it, so that reward would be dropped. Set it to 0. To pay it, give R the shape "
        "of P and add it to the transitions into that state (times gamma, if it is the state's "
        "value)."
    )


def check_state_rewards(rewards: Array, is_terminal: Flags, builder: MDPBuilder) -> None:
    """Reject (S,) `rewards` that are nonzero in a terminal state, unless all are equal."""
    is_dropped = is_terminal & (rewards != 0) & np.isfinite(rewards)
    if is_dropped.any() and (rewards != rewards[0]).any():
        state = int(is_dropped.argmax())
        _raise_terminal_reward(builder, state, rewards[state])


def check_actionless_rewards(rewards: Array, legal: Flags, builder: MDPBuilder) -> None:
    """Reject (S, A) `rewards` whose row is specific to a state that has no legal action."""
    has_actions = np.asarray(legal.any(axis=1))
    states = np.flatnonzero(~has_actions)
    values = rewards[states, 0]
    is_specific = (rewards[states] == values[:, None]).all(axis=1)
    is_specific &= (values != 0) & np.isfinite(values)
    if is_specific.any():
        is_specific &= ~np.isin(values, rewards[has_actions])
    if is_specific.any():
        _raise_terminal_reward(builder, states[is_specific.argmax()], values[is_specific.argmax()])


class TerminalRewards:
    """The range of the rewards in each declared terminal state's rows."""

    def __init__(self, builder: MDPBuilder, legal: Flags) -> None:
        self.builder = builder
        self.states = np.flatnonzero(builder.is_declared_terminal)
        self.minimum = np.full(len(self.states), np.inf)
        self.maximum = np.full(len(self.states), -np.inf)
        self.legal_counts = legal[self.states].sum(axis=1)
        self.action_counts = np.zeros(len(self.states), np.int64)

    def add_entries(self, entries: Entries) -> None:
        if not len(self.states):
            return
        states = entries.pair // len(self.builder.actions)
        is_dropped = self.builder.is_declared_terminal[states] & np.isfinite(entries.reward)
        indices = self.states.searchsorted(states[is_dropped])
        np.minimum.at(self.minimum, indices, entries.reward[is_dropped])
        np.maximum.at(self.maximum, indices, entries.reward[is_dropped])
        np.add.at(self.action_counts, indices, np.diff(entries.pair[is_dropped], prepend=-1) > 0)

    def check_dropped(self) -> None:
        """Reject a reward that a terminal state has for all legal actions, and no other has."""
        is_dropped = (self.minimum < 0) | (self.maximum > 0)
        if not is_dropped.any():
            return
        stored_rewards = -self.maximum if self.builder.costs else self.maximum
        is_specific = is_dropped & (self.minimum == self.maximum)
        is_specific &= self.action_counts == self.legal_counts
        is_specific[is_specific] = ~np.isin(stored_rewards[is_specific], self.builder.payoffs)
        if is_specific.any():
            index = is_specific.argmax()
            _raise_terminal_reward(self.builder, self.states[index], self.maximum[index])
        logger.warning(
            "R is nonzero in terminal states, such as %r. Those rewards are never paid, since the "
            "episode ends on entry. Set them to 0.",
            self.builder.states[self.states[is_dropped.argmax()]],
        )
