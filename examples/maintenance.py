"""When to service, overhaul or replace a pump, from an engineer's spreadsheet.

Each row of maintenance.csv is one possible outcome of a month, with its probability and cost.
A failure costs $9,000 in lost production. The same answer comes from the command line:

    glie solve examples/maintenance.csv --gamma 0.99 --start good
"""

from pathlib import Path

import glie

SPREADSHEET = Path(__file__).with_suffix(".csv")
MONTHLY_DISCOUNT = 0.99

RUN_TO_FAILURE = {
    "good": "run",
    "worn": "run",
    "vibrating": "run",
    "leaking": "run",
    "failed": "replace",
}
BASELINE_POLICIES = {
    "run to failure": RUN_TO_FAILURE,
    "overhaul on a leak": RUN_TO_FAILURE | {"leaking": "overhaul"},
    "overhaul at any wear": RUN_TO_FAILURE
    | dict.fromkeys(["worn", "vibrating", "leaking"], "overhaul"),
}


def main() -> None:
    pump = glie.read_table(SPREADSHEET, gamma=MONTHLY_DISCOUNT, start="good")
    solution = glie.solve(pump)

    print(f"{'condition':<12}{'do':<10}{'cost from here':>14}")
    for condition, cost in zip(pump.states, solution.v, strict=True):
        print(f"{condition:<12}{solution.policy(condition):<10}{cost:>14,.0f}")

    print(f"\nFrom a good pump the best plan costs ${solution.value:,.0f}.")
    for name, policy in BASELINE_POLICIES.items():
        cost = glie.evaluate(pump, policy).value
        print(f"To {name} costs ${cost:,.0f}, or {cost / solution.value - 1:.0%} more.")


if __name__ == "__main__":
    main()
