"""ICU-Sepsis (Choudhary, Gupta and Thomas 2024; MIT licence), from the `icu-sepsis` package."""

import functools
import importlib.util
from pathlib import Path

import numpy as np

import glie
from glie.core.arrays import Floats

_TERMINAL_STATES = [713, 714, 715]


@functools.cache
def sepsis(admissible: bool = False) -> tuple[glie.MDP, Floats]:
    """The problem with every action legal unless `admissible`, and the clinicians' policy."""
    package = importlib.util.find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise SystemExit("This benchmark needs `pip install icu-sepsis`.")
    assets = Path(package.origin).parent / "envs/assets"
    arrays = np.load(assets / "dynamics.npz")
    legal = None
    if admissible:
        rows = (assets / "admissible_actions.txt").read_text().splitlines()[1:]
        legal = np.array([np.isin(np.arange(25), [*map(int, row.split())]) for row in rows])
    mdp = glie.MDP.from_arrays(
        arrays["tx_mat"],
        arrays["r_mat"],
        gamma=1,
        start=arrays["d_0"],
        terminal=_TERMINAL_STATES,
        legal=legal,
    )
    return mdp, arrays["expert_policy"]
