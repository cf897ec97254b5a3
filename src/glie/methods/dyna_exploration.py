"""The default method's variants of directed exploration, which differ in their greedy steps."""

from typing import ClassVar

import numpy as np

from glie.core.arrays import Floats
from glie.jit.saved_state import SavedState, StateReader
from glie.methods.exploration import Directed
from glie.methods.setup import Setup
from glie.runtime.loop import NO_ACTION_SELECTED, Step
from glie.value_functions.base import BaseValueFunction

MANY_ACTIONS = 16
"""With more actions in a state, the maximum of their estimates is dominated by sampling error."""
_MIN_PLAN_INTERVAL = 32
_PLAN_INTERVAL_DIVISOR = 4
"""A plan lasts for a quarter of the steps so far, so all plans cost about five times the last."""


class BalancedDirected(Directed):
    """Among m > `MANY_ACTIONS` actions, gives each about 1/m of the greedy action's samples.

    Novelty alone neglects the actions that end an episode or leave a region, and an estimate from
    a few samples then has the highest value.
    """

    name: ClassVar[str] = "directed"

    def select_exploiting_action(self, q: BaseValueFunction, state: int, bits: int) -> int:
        greedy_action = q.select_greedy_action(state, bits)
        action_count = self.legal.count(state)
        if action_count <= MANY_ACTIONS:
            return greedy_action
        action = self.legal.sample_action(state, bits)
        greedy_visits = self.visits.of(state, greedy_action)
        is_undersampled = self.visits.of(state, action) * action_count < greedy_visits
        return action if is_undersampled else greedy_action


class PlannedDirected(Directed):
    """For an `Agent` at γ near 1, where the highest Q can belong to a cycle that earns nothing.

    Its greedy steps follow the learned policy. It pauses the clock to request a new one.
    """

    name: ClassVar[str] = "directed"

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.planned_actions = np.full(setup.states, NO_ACTION_SELECTED, np.int32)
        self.next_plan_step = _MIN_PLAN_INTERVAL

    def get_saved_state(self) -> SavedState:
        return {
            **super().get_saved_state(),
            "planned_actions": self.planned_actions,
            "next_plan_step": self.next_plan_step,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        reader.read_into("planned_actions", self.planned_actions)
        self.next_plan_step = reader.read_integer("next_plan_step")
        is_valid = self.planned_actions.min() >= NO_ACTION_SELECTED
        is_valid &= self.planned_actions.max() < self.legal.actions.shape[1]
        reader.require(is_valid, "planned_actions", "hold valid actions")

    def select_exploiting_action(self, q: BaseValueFunction, state: int, bits: int) -> int:
        greedy_action = q.select_greedy_action(state, bits)
        action = int(np.int64(self.planned_actions[state]))
        has_plan = action != NO_ACTION_SELECTED and self.legal.is_legal(state, action)
        # The plan is pessimistic about untried actions, whose Q is what gets them tried.
        return action if has_plan and self.visits.of(state, greedy_action) else greedy_action

    observe_novelty = Directed.observe

    def observe(self, step: Step) -> None:
        self.observe_novelty(step)
        self.clock.is_paused |= self.clock.steps + 1 >= self.next_plan_step

    def is_plan_due(self) -> bool:
        return self.clock.steps >= self.next_plan_step

    def set_plan(self, preferences: Floats) -> None:
        """Follow the best actions of (S, A) `preferences`, where they have been tried."""
        actions = np.where(self.legal.get_mask(), preferences, -np.inf).argmax(axis=1)
        is_tried = self.visits.table[np.arange(len(actions)), actions] > 0
        self.planned_actions[:] = np.where(is_tried, actions, NO_ACTION_SELECTED)
        interval = max(self.clock.steps // _PLAN_INTERVAL_DIVISOR, _MIN_PLAN_INTERVAL)
        self.next_plan_step = self.clock.steps + interval
