"""`glie.Redrawn`."""

import copy
from typing import Any, Self

from glie.api.problem import Overrides, find_builtin_problem, problem
from glie.core.errors import ConfigurationError
from glie.experiments.sweep_problem import ProblemDistribution, RewardSampler
from glie.io.user_modules import is_source_reference, load_object
from glie.jit.fingerprint import compute_fingerprint
from glie.problems.base import Problem


class Redrawn(ProblemDistribution):
    """A problem that a sweep draws again for each seed.

    The run with seed `s` is on `glie.problem(source, seed=s, **arguments)`.

    Args:
        source: A built-in problem's name, `file.py:name`, or a function that takes `seed`.
        **arguments: Further arguments for `glie.problem`.

    Raises:
        GlieError: If `source` takes no `seed`, or `arguments` includes one.
    """

    def __init__(self, source: object, /, **arguments: Any) -> None:
        if "seed" in arguments:
            raise ConfigurationError(
                f"seed={arguments['seed']!r} does not apply to a redrawn problem, which takes the "
                "seed of each run. Omit seed."
            )
        self.name = problem(source, seed=0, **arguments).name
        if isinstance(source, str) and is_source_reference(source):
            source = load_object(source)
        elif isinstance(source, str) and (builtin := find_builtin_problem(source)):
            _, source = builtin
        self.source = source
        self.arguments = arguments

    def __call__(self, seed: int) -> Problem:
        """Return the problem for `seed`."""
        return problem(self.source, seed=seed, **self.arguments)

    def replace(self, overrides: Overrides) -> Self:
        """Return a copy with another `gamma`, `start` or `time_limit`."""
        result = copy.copy(self)
        result.arguments = self.arguments | {
            name: value for name, value in overrides.items() if value is not None
        }
        return result

    def get_reward_sampler(self) -> RewardSampler | None:
        draw_rewards = getattr(self.source, "draw_rewards", None)
        # functools.wraps copies the attribute to a wrapper, which may change more than rewards.
        if draw_rewards is None or hasattr(self.source, "__wrapped__"):
            return None
        arguments = {
            name: value
            for name, value in self.arguments.items()
            if name not in Overrides.__optional_keys__
        }
        return lambda seeds: draw_rewards(seeds, **arguments)

    def compute_fingerprint(self) -> str:
        arguments = dict(sorted(self.arguments.items()))
        return compute_fingerprint(self.source, arguments, self(0).compute_fingerprint())

    def __repr__(self) -> str:
        return f"<{self.name}, redrawn for each seed>"
