"""Randomized quasi-Monte Carlo for the first random draw of a simulator's step.

The samples of one state and action start from a random 64-bit word, and advance it by a fixed
irrational step. Each word is still uniform, so no estimate is biased, but together they are evenly
spaced: n samples give an outcome's frequency to about 1/n, where independent ones give 1/√n.
"""

import numpy as np

from glie.core.arrays import Array

_INCREMENT = np.uint64(0x9E3779B9_6A09E667)
"""Fractional bits of the golden ratio (high half, for `random`) and √2 (low, for `integers`)."""


def stratify_next_draw(state: Array, last_draw: np.uint64) -> np.uint64:
    """Make the SFC64 generator with this `state` return the word that follows `last_draw`.

    Returns that word. A `last_draw` of 0 starts a sequence at the generator's own next word.
    """
    if last_draw != 0:
        # SFC64 returns state[0] + state[1] + state[3].
        state[0] = last_draw + _INCREMENT - state[1] - state[3]
    state[4] = 0  # Discards a buffered half of an earlier word.
    return state[0] + state[1] + state[3]  # type: ignore[no-any-return]
