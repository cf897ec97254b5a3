"""Exploration strategies, which select actions during learning."""

import math
from typing import ClassVar

import numpy as np

from glie.core.errors import ConfigurationError
from glie.jit.saved_state import SavedState, StateReader
from glie.methods.schedules import Schedule, instantiate_schedule, validate_rate
from glie.methods.setup import Setup
from glie.runtime.loop import Step
from glie.runtime.settings import Settings, create_range_validator, parse_settings, setting
from glie.value_functions.base import BaseValueFunction
from glie.value_functions.tabular import TabularValueFunction

_MAX_PHASE_LENGTH_BITS = 10


class Exploration(Settings):
    """The base class of exploration strategies. Subclass it, and implement `choose`.

    Rules that use the action probabilities, such as Expected Sarsa, also require `probability`.
    These methods are compiled, and can use `self.legal` and `self.rng`.
    """

    _accepts_positional = True
    _reserved = ("legal", "rng")

    def prepare(self, setup: Setup) -> None:
        """Create the strategy's state, in Python. An override calls `super().prepare(setup)` first.

        Args:
            setup: The description of the run, and the factory of its tables.
        """
        self.legal = setup.legal
        self.rng = setup.rng

    def choose(self, q: BaseValueFunction, state: int) -> int:
        """Select an action.

        Args:
            q: The current action values.
            state: The index of the current state.

        Returns:
            The index of a legal action.
        """
        raise NotImplementedError

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        """Compute the probability that `choose` returns `action`.

        Args:
            q: The current action values.
            state: The index of a state.
            action: The index of an action that is legal in `state`.

        Returns:
            μ(action|state).
        """
        raise NotImplementedError

    def expected(self, q: BaseValueFunction, state: int) -> float:
        """Compute the expected value of the action that `choose` returns.

        Args:
            q: The current action values.
            state: The index of a state.

        Returns:
            Σ μ(a|state) Q(state, a) over the legal actions.
        """
        expected_value = 0.0
        for index in range(self.legal.count(state)):
            action = self.legal.action(state, index)
            expected_value += self.probability(q, state, action) * q.value(state, action)
        return expected_value

    def observe(self, step: Step) -> None:
        """Update the strategy's state. Called after the rule's `learn`.

        Args:
            step: The transition.
        """


class EpsilonGreedy(Exploration):
    """Each of m legal actions has probability ε/m, and the greedy ones share 1 − ε.

    Args:
        epsilon: A number from 0 to 1, a `Schedule`, or its text form such as "1/k".
    """

    epsilon: float | str | Schedule = setting(
        default=0.1, help="the probability of exploring", check=validate_rate
    )

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.epsilon_schedule = instantiate_schedule(self.epsilon, setup)
        self.state_visit_counts = setup.counts(actions=1)

    def get_saved_state(self) -> SavedState:
        return {"rate": self.epsilon_schedule, "state_visits": self.state_visit_counts}

    def set_saved_state(self, reader: StateReader) -> None:
        reader.restore("rate", self.epsilon_schedule)
        reader.restore("state_visits", self.state_visit_counts)

    def get_scheduled_epsilon(self, state: int) -> float:
        schedule = self.epsilon_schedule
        return schedule.at(
            self.state_visit_counts.of(state, 0) + 1 if schedule.counts_visits else 0
        )

    def choose(self, q: BaseValueFunction, state: int) -> int:
        explore_bits, action_bits = self.rng.draw_uint32_pair()
        if explore_bits < self.get_scheduled_epsilon(state) * 2.0**32:
            return self.legal.sample_action(state, action_bits)
        return q.select_greedy_action(state, action_bits)

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        epsilon = self.get_scheduled_epsilon(state)
        greedy_probability = q.greedy_probability(state, action)
        return epsilon / self.legal.count(state) + (1 - epsilon) * greedy_probability

    def expected(self, q: BaseValueFunction, state: int) -> float:
        epsilon = self.get_scheduled_epsilon(state)
        return epsilon * q.mean(state) + (1 - epsilon) * q.max(state)

    def observe(self, step: Step) -> None:
        if self.epsilon_schedule.counts_visits:
            self.state_visit_counts.add(step.state, 0)


class Greedy(Exploration):
    """Always a greedy action. With a high `initial`, this is optimistic initialization."""

    def choose(self, q: BaseValueFunction, state: int) -> int:
        return q.select_greedy_action(state, self.rng.draw_uint32_pair()[1])

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        return q.greedy_probability(state, action)


class Softmax(Exploration):
    """Probabilities proportional to exp(Q / temperature).

    Args:
        temperature: A positive number, in units of reward.
    """

    temperature: float = setting(
        default=1.0, help="in units of reward", check=create_range_validator(1e-300)
    )

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.softmax_weights = np.zeros(setup.actions)

    def compute_softmax_weights(self, q: BaseValueFunction, state: int) -> float:
        """Fill `softmax_weights` for the legal actions, and return their sum."""
        max_value = q.max(state)
        weight_sum = 0.0
        for index in range(self.legal.count(state)):
            action = self.legal.action(state, index)
            weight = math.exp((q.value(state, action) - max_value) / self.temperature)
            self.softmax_weights[action] = weight
            weight_sum += weight
        return weight_sum

    def choose(self, q: BaseValueFunction, state: int) -> int:
        remaining_weight = self.rng.uniform() * self.compute_softmax_weights(q, state)
        selected_action = self.legal.action(state, 0)
        for index in range(self.legal.count(state)):
            action = self.legal.action(state, index)
            weight = self.softmax_weights[action]
            selected_action = action if (remaining_weight >= 0) & (weight > 0) else selected_action
            remaining_weight -= weight
        return selected_action

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        weight_sum = self.compute_softmax_weights(q, state)
        return float(self.softmax_weights[action] / weight_sum)

    def expected(self, q: BaseValueFunction, state: int) -> float:
        weight_sum = self.compute_softmax_weights(q, state)
        weighted_value_sum = 0.0
        for index in range(self.legal.count(state)):
            action = self.legal.action(state, index)
            weighted_value_sum += self.softmax_weights[action] * q.value(state, action)
        return weighted_value_sum / weight_sum if weight_sum else 0.0


class UCB(Exploration):
    """The action with the highest Q + c √(ln N(s) / N(s,a)), untried actions first.

    See Auer, Cesa-Bianchi and Fischer (2002), and Sutton and Barto 2.7.

    Args:
        c: The scale of the bonus, in units of reward. The default, √2, is UCB1's.
    """

    c: float = setting(
        default=math.sqrt(2), help="in units of reward", check=create_range_validator(0)
    )

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.visits = setup.visits
        self.upper_bounds = TabularValueFunction(setup.legal, 0.0, instantiate_schedule(1.0, setup))

    def compute_upper_bounds(self, q: BaseValueFunction, state: int) -> None:
        state_visits = 0
        for index in range(self.legal.count(state)):
            state_visits += self.visits.of(state, self.legal.action(state, index))
        log_state_visits = math.log(max(state_visits, 1))
        for index in range(self.legal.count(state)):
            action = self.legal.action(state, index)
            pair_visits = self.visits.of(state, action)
            bonus = self.c * math.sqrt(log_state_visits / pair_visits) if pair_visits else math.inf
            self.upper_bounds.set(state, action, q.value(state, action) + bonus)

    def choose(self, q: BaseValueFunction, state: int) -> int:
        self.compute_upper_bounds(q, state)
        return self.upper_bounds.select_greedy_action(state, self.rng.draw_uint32_pair()[1])

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        self.compute_upper_bounds(q, state)
        return self.upper_bounds.greedy_probability(state, action)


class Directed(EpsilonGreedy):
    """Moves toward the least visited pairs, in phases of up to 1,025 steps.

    A second table learns the discounted novelty 1/N(s,a), so it leads to states that random actions
    almost never reach. With probability ε a whole phase is greedy in that table, since one step
    that is greedy in Q can undo a long path. The other phases use it on a fraction ε/2 of steps.

    Args:
        epsilon: A number from 0 to 1, a `Schedule`, or its text form such as "3/N^0.4".
        discount: The discount factor of the novelty table.
    """

    epsilon: float | str | Schedule = 0.4
    discount: float = setting(
        default=0.99, help="the discount factor of novelty", check=create_range_validator(0, 1)
    )

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.visits = setup.visits
        self.clock = setup.clock
        self.novelty = setup.action_values(instantiate_schedule(0.5, setup), initial=1.0)
        self.is_exploring_phase = False
        self.phase_end_step = 0

    def get_saved_state(self) -> SavedState:
        return {
            **super().get_saved_state(),
            "novelty": self.novelty,
            "is_exploring": self.is_exploring_phase,
            "phase_end_step": self.phase_end_step,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        reader.restore("novelty", self.novelty)
        self.is_exploring_phase = reader.read_flag("is_exploring")
        self.phase_end_step = reader.read_integer("phase_end_step")

    def get_exploring_probability(self, state: int) -> float:
        """Return the probability that a step in the current phase is greedy in `novelty`."""
        return 1.0 if self.is_exploring_phase else self.get_scheduled_epsilon(state) / 2

    def choose(self, q: BaseValueFunction, state: int) -> int:
        if self.clock.steps >= self.phase_end_step:
            self.is_exploring_phase = self.rng.uniform() < self.get_scheduled_epsilon(state)
            # At most 1/64 of the steps so far, so that one phase cannot consume a short run.
            length = min(1 << self.rng.below(_MAX_PHASE_LENGTH_BITS + 1), self.clock.steps >> 6)
            self.phase_end_step = self.clock.steps + 1 + length
        explore_bits, action_bits = self.rng.draw_uint32_pair()
        if explore_bits < self.get_exploring_probability(state) * 2.0**32:
            return self.novelty.select_greedy_action(state, action_bits)
        return self.select_exploiting_action(q, state, action_bits)

    def select_exploiting_action(self, q: BaseValueFunction, state: int, bits: int) -> int:
        """Return the action of a step that does not follow novelty. `bits` is 32 random bits."""
        return q.select_greedy_action(state, bits)

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        """Return the probability of `action`, conditional on the kind of the current phase."""
        weight = self.get_exploring_probability(state)
        novelty_probability = self.novelty.greedy_probability(state, action)
        return weight * novelty_probability + (1 - weight) * q.greedy_probability(state, action)

    expected = Exploration.expected

    def observe(self, step: Step) -> None:
        if self.epsilon_schedule.counts_visits:
            self.state_visit_counts.add(step.state, 0)
        bonus = 1 / (self.visits.of(step.state, step.action) + 1)
        # Termination bootstraps from the bonus. With 0, exploration would always postpone it.
        next_value = bonus if step.terminated else self.novelty.max(step.next_state)
        self.novelty.update(step.state, step.action, bonus + self.discount * (next_value - bonus))


class FollowBehaviour(Exploration):
    """Samples actions from the `behaviour` policy of the run."""

    name: ClassVar[str] = "follow"

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        assert setup.behaviour
        self.policy = setup.behaviour

    def choose(self, q: BaseValueFunction, state: int) -> int:
        return self.policy.sample_action(state, self.rng.uniform())

    def probability(self, q: BaseValueFunction, state: int, action: int) -> float:
        return self.policy.get_probability(state, action)


EXPLORATIONS: list[type[Exploration]] = [Directed, EpsilonGreedy, Greedy, Softmax, UCB]


def validate_exploration(name: str, value: object) -> Exploration | None:
    """Return `value` as an `Exploration` or None, parsing it if it is a string."""
    if isinstance(value, str):
        return parse_settings(value, EXPLORATIONS, name)
    if value is None or isinstance(value, Exploration):
        return value
    raise ConfigurationError(
        f"{name} must be an Exploration such as glie.Softmax(), or a string such as 'ucb:c=2', "
        f"not {value!r}."
    )
