"""Monte Carlo methods, which average the returns of complete episodes.

A truncated episode bootstraps from its last state, so its returns are biased.
"""

from typing import ClassVar, Literal

from glie.core.errors import ConfigurationError, validate_integer
from glie.jit.saved_state import SavedState, StateReader
from glie.methods.exploration import UCB, Directed, EpsilonGreedy, Exploration, Greedy
from glie.methods.method import Method, Prediction
from glie.methods.returns import EpisodeBuffer, ImportanceWeight
from glie.methods.schedules import ByRecency, PerVisit, Schedule
from glie.methods.setup import Setup
from glie.methods.targets import ExpectedTarget
from glie.runtime.loop import Step
from glie.runtime.settings import Settings, setting

_ALPHA_CONFLICT_MESSAGE = (
    "alpha={} does not apply to weighted importance sampling, whose step size is W/ΣW. Omit alpha"
)


class _MonteCarlo(Settings):
    visit: Literal["auto", "first", "every"] = setting(
        default="auto", help="the visits to average; auto is first, or every for off-policy control"
    )

    def requires_complete_episodes(self) -> bool:
        return True


class MCPrediction(_MonteCarlo, Prediction):
    """V(S) ⇐ G. Off-policy, returns are weighted by importance sampling.

    See Sutton and Barto 5.1, 5.5 and 5.6. It also takes the settings of `Prediction`.

    Args:
        visit: "first" (or "auto") averages the return of a state's first visit in each episode,
            and "every" those of all its visits.
        sampling: Off-policy, "weighted" divides by the sum of the importance weights and takes no
            `alpha`. "ordinary" divides by their number.
        estimate: "v" for state values, or "q" for action values.
    """

    sampling: Literal["weighted", "ordinary"] = setting(
        default="weighted", help="off-policy, divide by the sum of the weights or by their number"
    )
    estimate: Literal["v", "q"] = setting(default="v", help="state values, or action values")

    def default_alpha(self, setup: Setup) -> Schedule:
        return PerVisit()

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        self.uses_weighted_sampling = self.sampling == "weighted" and setup.behaviour is not None
        if self.uses_weighted_sampling:
            if self.alpha is not None:
                message = _ALPHA_CONFLICT_MESSAGE.format(self.alpha)
                raise ConfigurationError(f"{message}, or use sampling='ordinary'.")
            setup.require_table("Weighted importance sampling", "ordinary sampling, or td")
        self.estimates_action_values = self.estimate == "q"
        self.estimated_values = self.v
        if self.estimates_action_values:
            self.q = setup.action_values(self.step_size, setup.sign * self.initial)
            self.estimated_values = self.q
        action_count = self.estimated_values.table.shape[1]
        self.episode_buffer = EpisodeBuffer(setup, action_count, self.visit != "every")
        self.importance_weight = ImportanceWeight(self.estimated_values)

    def get_saved_state(self) -> SavedState:
        return {
            **super().get_saved_state(),
            "episode": self.episode_buffer,
            "importance_weights": self.importance_weight,
            "q": self.estimated_values,
        }

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        reader.restore("episode", self.episode_buffer)
        reader.restore("importance_weights", self.importance_weight)
        reader.restore("q", self.estimated_values)

    def learn(self, step: Step) -> None:
        action = step.action if self.estimates_action_values else 0
        if self.episode_buffer.record_step(step, action, self.ratio(step)):
            self.end_episode()

    def end_episode(self) -> None:
        buffer = self.episode_buffer
        weight = self.importance_weight
        values = self.estimated_values
        if self.estimates_action_values:
            buffer.compute_returns(self.policy.expected(values, buffer.last_state))
        else:
            buffer.compute_returns(values.value(buffer.last_state, 0))
        weight.reset()
        for index in range(buffer.get_size() - 1, -1, -1):
            state, action, discounted_return, ratio, is_counted = buffer.get_visit(index)
            # Q is conditional on the first action, so its weight excludes that action's ratio.
            weight.multiply(1.0 if self.estimates_action_values else ratio)
            if is_counted and not self.uses_weighted_sampling:
                values.update(state, action, weight.scale_value(discounted_return))
            elif is_counted and weight.mantissa > 0:
                weight.update_weighted_mean(state, action, discounted_return)
            weight.multiply(ratio if self.estimates_action_values else 1.0)
        buffer.clear()


class _MonteCarloControl(_MonteCarlo, Method):
    """Records episodes. A subclass decides in `end_episode` when to apply their returns."""

    def default_alpha(self, setup: Setup) -> Schedule:
        # On-policy, 1/N would never forget the returns of the early, bad policies.
        return PerVisit() if setup.is_one_step or self.learns_off_policy() else ByRecency()

    def default_exploration(self, setup: Setup) -> Exploration:
        # ε decays slowly, since only exploration takes a greedy policy out of a cycle. It is lower
        # on-policy, where each random action adds noise to every earlier return.
        if self.learns_off_policy():
            return EpsilonGreedy(epsilon=PerVisit(scale=5, power=0.32))
        return EpsilonGreedy(epsilon=PerVisit(scale=2, power=0.3))

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        is_first_visit = self.visit == "first" or (
            self.visit == "auto" and not self.learns_off_policy()
        )
        self.episode_buffer = EpisodeBuffer(setup, setup.actions, is_first_visit)
        self.bootstrap_target = ExpectedTarget(self.exploration_strategy)

    def get_saved_state(self) -> SavedState:
        return {**super().get_saved_state(), "episode": self.episode_buffer}

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        reader.restore("episode", self.episode_buffer)

    def learn(self, step: Step) -> None:
        if self.episode_buffer.record_step(step, step.action, 1.0):
            self.end_episode()

    def compute_on_policy_returns(self) -> None:
        buffer = self.episode_buffer
        buffer.compute_returns(self.bootstrap_target.compute_value(self.q, buffer.last_state))

    def apply_buffered_returns(self) -> None:
        buffer = self.episode_buffer
        for index in range(buffer.get_size() - 1, -1, -1):
            state, action, discounted_return, _, is_counted = buffer.get_visit(index)
            if is_counted:
                self.q.update(state, action, discounted_return)
        buffer.clear()


class MCControl(_MonteCarloControl):
    """Q(S,A) ⇐ G after each episode. Also with exploring starts, or off-policy.

    See Sutton and Barto 5.3, 5.4 and 5.7. It also takes the settings of `Method`.

    Args:
        visit: "first" averages the return of a pair's first visit in each episode, and "every"
            those of all its visits. "auto" is "every" if `off_policy`, and otherwise "first".
        exploring_starts: Whether each episode starts with a random state and action.
        off_policy: Whether to learn about the greedy policy, by weighted importance sampling.

    Raises:
        ConfigurationError: `off_policy` is combined with `alpha`, or with an exploration that
            gives some actions probability 0.
    """

    exploring_starts: bool = setting(
        default=False, help="start each episode with a random state and action"
    )
    off_policy: bool = setting(
        default=False, help="learn about the greedy policy, by weighted importance sampling"
    )

    def check(self) -> None:
        if self.off_policy and self.alpha is not None:
            raise ConfigurationError(f"{_ALPHA_CONFLICT_MESSAGE.format(self.alpha)}.")
        if self.off_policy and type(self.exploration) in (Directed, Greedy, UCB):
            raise ConfigurationError(
                "off_policy=True requires a positive probability for every action, which "
                f"exploration={self.exploration} does not give. Use epsilon or softmax."
            )

    def learns_off_policy(self) -> bool:
        return self.off_policy

    def uses_exploring_starts(self) -> bool:
        return self.exploring_starts

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        if self.off_policy:
            setup.require_table("Weighted importance sampling", "mc-control without off_policy")
        self.importance_weight = ImportanceWeight(self.q)

    def get_saved_state(self) -> SavedState:
        return {**super().get_saved_state(), "importance_weights": self.importance_weight}

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        reader.restore("importance_weights", self.importance_weight)

    def act(self, state: int) -> int:
        if self.exploring_starts and self.clock.get_episode_length() == 0:
            return self.legal.sample_action(state, self.rng.draw_uint32_pair()[0])
        return self.exploration_strategy.choose(self.q, state)

    def learn(self, step: Step) -> None:
        # Only 1/μ is stored: π depends on Q at the time when this step's return is applied.
        ratio = 1 / self.behaviour_probability(step) if self.off_policy else 1.0
        if self.episode_buffer.record_step(step, step.action, ratio):
            self.end_episode()

    def end_episode(self) -> None:
        if self.off_policy:
            self.apply_off_policy_returns()
        else:
            self.compute_on_policy_returns()
            self.apply_buffered_returns()

    def apply_off_policy_returns(self) -> None:
        """Update backward from the last step, as far as the last non-greedy action."""
        buffer = self.episode_buffer
        weight = self.importance_weight
        buffer.compute_returns(self.q.max(buffer.last_state))
        weight.reset()
        for index in range(buffer.get_size() - 1, -1, -1):
            state, action, discounted_return, ratio, is_counted = buffer.get_visit(index)
            if is_counted:
                weight.update_weighted_mean(state, action, discounted_return)
            weight.multiply(ratio * self.q.greedy_probability(state, action))
            if not weight.mantissa > 0:
                break
        buffer.clear()


class MCPolicyIteration(_MonteCarloControl):
    """Q(S,A) ⇐ G after each batch of episodes, during which the ε-greedy policy is fixed.

    See Sutton and Barto 5.3. It also takes the settings of `Method`.

    Args:
        visit: "first" (or "auto") averages the return of a pair's first visit in each episode,
            and "every" those of all its visits.
        batch: The number of episodes between policy improvements.
        restart: Whether to estimate Q from each batch alone. It requires an `alpha` such as 1/N.
    """

    batch: int = setting(default=20, help="episodes between improvements", check=validate_integer)
    restart: bool = setting(
        default=False, help="estimate from each batch alone, and forget earlier ones"
    )
    max_buffered_steps: ClassVar[int] = 10_000_000

    def default_alpha(self, setup: Setup) -> Schedule:
        return PerVisit() if self.restart else super().default_alpha(setup)

    def prepare(self, setup: Setup) -> None:
        super().prepare(setup)
        if self.restart and (self.step_size.weights_updates or not self.step_size.counts_visits):
            raise ConfigurationError(
                "restart=True resets the update count N, which requires an alpha such as 1/N; "
                f"got alpha={self.step_size}. Omit restart or change alpha."
            )
        self.pending_episode_count = 0

    def get_saved_state(self) -> SavedState:
        return {**super().get_saved_state(), "pending_episodes": self.pending_episode_count}

    def set_saved_state(self, reader: StateReader) -> None:
        super().set_saved_state(reader)
        self.pending_episode_count = reader.read_integer("pending_episodes")

    def has_pending_episodes(self) -> bool:
        return self.pending_episode_count > 0

    def end_episode(self) -> None:
        buffer = self.episode_buffer
        self.compute_on_policy_returns()
        self.pending_episode_count += 1
        if self.pending_episode_count < self.batch and buffer.get_size() < self.max_buffered_steps:
            return
        if self.restart:
            for index in range(buffer.get_size()):
                state, action, _, _, _ = buffer.get_visit(index)
                self.q.update_counts.set(state, action, 0)
        self.apply_buffered_returns()
        self.pending_episode_count = 0
