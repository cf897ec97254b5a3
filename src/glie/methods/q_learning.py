"""Off-policy temporal-difference control: rules that learn about one policy and follow another."""

from typing import ClassVar

from glie.core.errors import ConfigurationError
from glie.jit.saved_state import SavedState, StateReader
from glie.methods.exploration import Exploration
from glie.methods.feature_traces import create_traces
from glie.methods.method import GLIE_EXPLORATION, Method
from glie.methods.setup import Setup
from glie.methods.targets import (
    EpsilonGreedyTarget,
    ExpectedTarget,
    MaxTarget,
    SampledTarget,
    Target,
)
from glie.methods.traces import TraceSettings
from glie.runtime.loop import Step
from glie.runtime.settings import allow_none, create_range_validator, setting


class QLearning(Method):
    """Q(S,A) ⇐ R + γ max Q(S′,·). Off-policy control.

    With a policy to evaluate, it samples A′ from that policy and bootstraps from Q(S′,A′).

    See Watkins (1989), and Sutton and Barto 6.5. It takes the settings of `Method`.
    """

    supports_prediction: ClassVar[bool] = True

    def learns_off_policy(self) -> bool:
        return True

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.bootstrap_target: Target = (
            SampledTarget(setup.policy, setup.rng) if setup.policy else MaxTarget()
        )

    def learn(self, step: Step) -> None:
        next_value = self.bootstrap_target.compute_value(self.q, step.next_state)
        self.q.update(step.state, step.action, step.reward + step.discount * next_value)


class ExpectedSarsa(QLearning):
    """Q(S,A) ⇐ R + γ Σ π(a|S′) Q(S′,a). Sarsa with less variance.

    π is the policy to evaluate, if there is one. Otherwise it is the exploration policy, or the
    greedy policy if a behaviour policy or a log supplies the actions.

    See van Seijen et al. (2009), and Sutton and Barto 6.6. It also takes the settings of `Method`.

    Args:
        target_epsilon: If given, π is the ε-greedy policy with this ε, so the rule is off-policy.
    """

    target_epsilon: float | None = setting(
        default=None,
        help="learn about the ε-greedy policy with this ε, and not the one followed",
        check=allow_none(create_range_validator(0, 1)),
    )

    def uses_adaptive_default_alpha(self) -> bool:
        return self.target_epsilon is not None

    def default_exploration(self, setup: Setup) -> Exploration:
        is_on_policy = self.target_epsilon is None and not setup.policy
        return GLIE_EXPLORATION if is_on_policy else super().default_exploration(setup)

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        if setup.policy and self.target_epsilon is not None:
            raise ConfigurationError(
                f"policy and target_epsilon={self.target_epsilon} both set the target policy. "
                "Omit one."
            )
        if self.target_epsilon is not None:
            self.bootstrap_target = EpsilonGreedyTarget(self.target_epsilon)
        elif setup.policy or not setup.behaviour:
            self.bootstrap_target = ExpectedTarget(setup.policy or self.exploration_strategy)


class DoubleQ(Method):
    """Q₁(S,A) ⇐ R + γQ₂(S′, argmax Q₁(S′,·)), or the reverse. It avoids maximization bias.

    Each step updates one of the two tables at random, and `q` is their mean.

    See van Hasselt (2010), and Sutton and Barto 6.7. It takes the settings of `Method`.
    """

    def learns_off_policy(self) -> bool:
        return True

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        initial = setup.sign * self.initial
        self.q_a = setup.action_values(self.step_size, initial)
        self.q_b = setup.action_values(self.step_size, initial)

    def get_saved_state(self) -> SavedState:
        return {**super().get_saved_state(), "q_a": self.q_a, "q_b": self.q_b}

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        reader.restore("q_a", self.q_a)
        reader.restore("q_b", self.q_b)

    def learn(self, step: Step) -> None:
        table_bits, action_bits = self.rng.draw_uint32_pair()
        updated_q = self.q_a if table_bits & 1 else self.q_b
        other_q = self.q_b if table_bits & 1 else self.q_a
        next_action = updated_q.select_greedy_action(step.next_state, action_bits)
        next_value = other_q.value(step.next_state, next_action)
        updated_q.update(step.state, step.action, step.reward + step.discount * next_value)
        total = updated_q.value(step.state, step.action) + other_q.value(step.state, step.action)
        self.q.set(step.state, step.action, total / 2)


class QLambda(TraceSettings, Method):
    """Watkins's Q(λ): Q-learning with eligibility traces, cleared by a non-greedy action.

    Q ← Q + αδE, where δ = R + γ max Q(S′,·) − Q(S,A), and the traces E decay by γλ on each step.

    See Watkins (1989), and Sutton and Barto 12.10. It also takes the settings of `Method`.

    Args:
        lam: λ, from 0 to 1.
        trace: "replacing" or "accumulating".
        cutoff: The value below which a trace is dropped. 0 keeps all traces.
    """

    def check(self) -> None:
        if self.trace == "true-online":
            raise ConfigurationError(
                "q-lambda does not support trace='true-online'. Use 'replacing' or 'accumulating'."
            )

    def learns_off_policy(self) -> bool:
        return True

    def uses_adaptive_default_alpha(self) -> bool:
        # Accumulating traces can diverge under the large steps of `Adaptive`.
        return self.trace == "replacing"

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.eligibility_traces = create_traces(self.q, setup, self)

    def get_saved_state(self) -> SavedState:
        return {**super().get_saved_state(), "traces": self.eligibility_traces}

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        reader.restore("traces", self.eligibility_traces)

    def learn(self, step: Step) -> None:
        if self.q.value(step.state, step.action) < self.q.max(step.state):
            self.eligibility_traces.clear()
        self.eligibility_traces.learn(step, step.action, self.q.max(step.next_state), 1.0)

    def end_episode(self) -> None:
        self.eligibility_traces.clear()
