"""Run the benchmarks named on the command line, or all of them: `make bench ONLY=learning`.

Each `bench_NAME.py` has a function `rows()` that yields `harness.Row`s.
"""

import importlib
import platform
import sys
from pathlib import Path

from harness import Row


def format_target(row: Row) -> str:
    bounds = ("≥", row.at_least), ("≤", row.at_most)
    target = " ".join(f"{relation} {bound:g}" for relation, bound in bounds if bound is not None)
    return target if row.meets_target else f"{target}, missed"


def main(names: list[str]) -> int:
    paths = sorted(Path(__file__).parent.glob("bench_*.py"))
    available_names = [path.stem.removeprefix("bench_") for path in paths]
    for name in names:
        if name not in available_names:
            sys.exit(f"There is no benchmark {name!r}. Choose from: {' '.join(available_names)}")
    print(f"Python {platform.python_version()} on {platform.machine()}")
    missed_count = 0
    for name in names or available_names:
        print(f"\n## {name}\n\n| What | Measured | Target | Detail |\n|---|---|---|---|")
        for row in importlib.import_module(f"bench_{name}").rows():
            cells = row.description, f"{row.measured:.4g}", format_target(row), row.detail
            print(f"| {' | '.join(cells)} |", flush=True)
            if not row.meets_target:
                missed_count += 1
    print(f"\nTargets missed: {missed_count}")
    return 1 if missed_count else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
