import csv
import itertools
import runpy
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "examples" / "maintenance.py"
CONDITIONS = ["good", "worn", "vibrating", "leaking", "failed"]


def compute_policy_costs(policy, rows):
    """Return the discounted cost of `policy` from each condition, by one linear solve."""
    transitions = np.zeros((5, 5))
    costs = np.zeros(5)
    for state, action, next_state, percentage, cost in rows:
        index = CONDITIONS.index(state)
        probability = float(percentage.rstrip("%")) / 100
        if action == policy[index]:
            transitions[index, CONDITIONS.index(next_state)] += probability
            costs[index] += probability * float(cost.replace(",", ""))
    return np.linalg.solve(np.eye(5) - 0.99 * transitions, costs)


def test_policy_has_minimum_cost_among_all_policies(capsys):
    rows = list(csv.reader(EXAMPLE.with_suffix(".csv").read_text().splitlines()))[3:]
    legal_actions = [{row[1] for row in rows if row[0] == state} for state in CONDITIONS]
    optimal_policy = min(
        itertools.product(*legal_actions),
        key=lambda policy: compute_policy_costs(policy, rows).sum(),
    )

    runpy.run_path(str(EXAMPLE), run_name="__main__")
    output = capsys.readouterr().out

    assert tuple(line.split()[1] for line in output.splitlines()[1:6]) == optimal_policy
    assert f"best plan costs ${compute_policy_costs(optimal_policy, rows)[0]:,.0f}." in output
    baseline_cost = compute_policy_costs(["run"] * 4 + ["replace"], rows)[0]
    assert f"run to failure costs ${baseline_cost:,.0f}," in output
