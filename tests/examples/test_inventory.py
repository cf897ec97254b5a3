import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import poisson

EXAMPLE = Path(__file__).parents[2] / "examples" / "inventory.py"


def compute_optimal_cost():
    """Run value iteration over (stock, arriving, order), with the parameters restated."""
    stock, arriving, order, demand = np.ix_(*[np.arange(31)] * 4)
    leftover = np.maximum(stock - demand, 0)
    demand_probabilities = poisson.pmf(np.arange(31), 4)
    cost = (
        0.4 * leftover + 6 * np.maximum(demand - stock, 0) + 12 * (order > 0)
    ) @ demand_probabilities
    cost = np.where((stock + arriving + order)[..., 0] <= 30, cost, np.inf)
    is_next_stock = np.minimum(leftover + arriving, 30)[:, :, 0, :, None] == np.arange(31)
    transitions = is_next_stock.transpose(0, 1, 3, 2) @ demand_probabilities
    v = np.zeros((31, 31))
    for _ in range(300):
        v = np.nan_to_num((cost + 0.95 * transitions @ v).min(axis=2), posinf=0)
    return v[10, 0]


def test_learned_policy_is_near_optimal_and_beats_the_baselines(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    learned, *baselines = (
        float(line.split()[-3]) for line in capsys.readouterr().out.splitlines()[-3:]
    )
    assert learned == pytest.approx(compute_optimal_cost(), rel=0.02)
    assert learned < min(baselines)
