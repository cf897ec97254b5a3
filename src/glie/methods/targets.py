"""Bootstrap targets: the value of a state under the policy that a rule learns about."""

from glie.jit.structs import JitStruct
from glie.methods.exploration import Exploration
from glie.policies.sampling import TablePolicy
from glie.runtime.rng import Rng
from glie.value_functions.base import BaseValueFunction


class MaxTarget(JitStruct):
    """The value under the greedy policy."""

    def compute_value(self, q: BaseValueFunction, state: int) -> float:
        return q.max(state)


class EpsilonGreedyTarget(JitStruct):
    """The expected value under the ε-greedy policy."""

    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon

    def compute_value(self, q: BaseValueFunction, state: int) -> float:
        return self.epsilon * q.mean(state) + (1 - self.epsilon) * q.max(state)


class ExpectedTarget(JitStruct):
    """The expected value under `policy`."""

    def __init__(self, policy: TablePolicy | Exploration) -> None:
        self.policy = policy

    def compute_value(self, q: BaseValueFunction, state: int) -> float:
        return self.policy.expected(q, state)


class SampledTarget(JitStruct):
    """The value of one action sampled from `policy`."""

    def __init__(self, policy: TablePolicy, rng: Rng) -> None:
        self.policy = policy
        self.rng = rng

    def compute_value(self, q: BaseValueFunction, state: int) -> float:
        return q.value(state, self.policy.sample_action(state, self.rng.uniform()))


Target = MaxTarget | EpsilonGreedyTarget | ExpectedTarget | SampledTarget
