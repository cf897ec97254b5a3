"""The problems of a sweep: each is fixed, or is drawn from a distribution for each seed."""

import abc
from collections.abc import Callable
from typing import NamedTuple

from glie.core.arrays import Floats, Integers
from glie.problems.base import Problem

RewardSampler = Callable[[Integers], Floats]
"""Maps seeds to a (seeds, outcomes) array: the mean outcome rewards of each seed's problem."""


class ProblemDistribution(abc.ABC):
    """A family of problems, indexed by seed."""

    name: str

    @abc.abstractmethod
    def __call__(self, seed: int) -> Problem:
        """Return the problem for `seed`."""

    @abc.abstractmethod
    def get_reward_sampler(self) -> RewardSampler | None:
        """Return a sampler if the problems differ only in their rewards, and otherwise None."""

    @abc.abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a hash of the code and arguments that generate the problems."""


class SweepProblem(NamedTuple):
    """A problem with its target and behaviour policies, which are already loaded from any file."""

    label: str
    source: Problem | ProblemDistribution
    policies: tuple[object, ...]
    behaviour: object

    @property
    def is_redrawn(self) -> bool:
        return isinstance(self.source, ProblemDistribution)

    def get_problem(self, seed: int) -> Problem:
        return self.source(seed) if isinstance(self.source, ProblemDistribution) else self.source

    def get_reward_sampler(self) -> RewardSampler | None:
        if isinstance(self.source, ProblemDistribution):
            return self.source.get_reward_sampler()
        return None
