"""Bandits: one state, and every episode is one pull."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from glie.core.arrays import Floats, Integers
from glie.core.errors import ConfigurationError, validate_integer
from glie.core.labels import Label
from glie.problems.tabular.mdp import MDP
from glie.problems.tabular.outcomes import Normal
from glie.runtime.rng import PROBLEM_STREAM, mix_bits

MAX_ARMS = 100_000


def two_doors() -> MDP:
    """Greedy play locks onto the worse of two doors (after Silver's UCL lectures on RL, no. 5).

    The left door pays 10 or nothing, for a mean of 4. The right one always pays, with a mean of 2.
    """
    doors = {"left": [(0.6, 0), (0.4, 10)], "right": [(1 / 3, 1), (1 / 3, 2), (1 / 3, 3)]}
    return _create_bandit(doors, "two-doors")


def testbed(arms: int = 10, seed: int = 0) -> MDP:  # noqa: PT028  Not a pytest test.
    """Arms with means drawn from N(0, 1), and unit noise (Sutton and Barto, Section 2.3)."""
    (means,) = _sample_arm_means(np.array([validate_integer("seed", seed, 0)]), arms).tolist()
    return _create_bandit({arm: [(1, Normal(mean))] for arm, mean in enumerate(means)}, "testbed")


def _sample_arm_means(seeds: Integers, arms: int = 10) -> Floats:
    """Return (seeds, arms) means by the Box-Muller transform of hashes, vectorized over seeds."""
    streams = mix_bits(mix_bits(seeds) + np.uint64(PROBLEM_STREAM))[:, None]  # type: ignore[arg-type, index]
    bits = mix_bits(streams + mix_bits(np.arange(_validate_arm_count(arms)))).ravel()  # type: ignore[arg-type]
    radius, angle = (np.array(np.divmod(bits, 2**32)) + 0.5) * 2.0**-32
    # NumPy's log and cos vary with the CPU's SIMD support, so use the C library's.
    logarithms = np.fromiter(map(math.log, radius.tolist()), float)
    cosines = np.fromiter(map(math.cos, (math.tau * angle).tolist()), float)
    return np.asarray(np.sqrt(-2 * logarithms) * cosines).reshape(len(seeds), -1)


testbed.draw_rewards = _sample_arm_means  # type: ignore[attr-defined]


def bernoulli_testbed(arms: int = 10, seed: int = 0) -> MDP:
    """Arms that pay 1 or 0, with uniform probabilities (after Sutton and Barto, Section 2.3)."""
    probabilities = np.random.default_rng(validate_integer("seed", seed, 0)).random(
        _validate_arm_count(arms)
    )
    reward_distributions = {
        arm: [(probability, 1), (1 - probability, 0)]
        for arm, probability in enumerate(probabilities)
    }
    return _create_bandit(reward_distributions, "bernoulli-testbed")


def _create_bandit(
    reward_distributions: Mapping[Label, Sequence[tuple[float, float | Normal]]], name: str
) -> MDP:
    """`reward_distributions` lists each arm's probabilities and rewards."""
    return MDP.from_function(
        lambda state, arm: [
            (probability, state, reward, True) for probability, reward in reward_distributions[arm]
        ],
        start=0,
        actions=list(reward_distributions),
        gamma=1,
        name=name,
    )


def _validate_arm_count(arms: int) -> int:
    if validate_integer("arms", arms) > MAX_ARMS:
        raise ConfigurationError(f"arms must be at most {MAX_ARMS:,}, not {arms:,}.")
    return int(arms)
