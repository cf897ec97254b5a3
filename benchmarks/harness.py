"""Shared benchmark code: interleaved timing, agreement checks, and the rows of the report."""

import time
from collections.abc import Callable, Iterable
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


class Row(NamedTuple):
    """A measurement and its target bounds. With neither bound, it is only reported."""

    description: str
    measured: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def meets_target(self) -> bool:
        meets_minimum = self.at_least is None or self.measured >= self.at_least
        return meets_minimum and (self.at_most is None or self.measured <= self.at_most)


def time_jobs(
    *jobs: Callable[[], object], rounds: int = 5, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Return each job's median seconds after one warm-up. Jobs are interleaved to cancel drift."""
    durations: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, job_durations in zip(jobs, durations, strict=True):
            start_time = clock()
            job()
            job_durations.append(clock() - start_time)
    return [median(job_durations[1:]) for job_durations in durations]


def create_mean_row(description: str, rows: Iterable[Row], at_least: float | None = None) -> Row:
    mean = geometric_mean(row.measured for row in rows)
    return Row(f"{description}, geometric mean", mean, at_least)


def require(condition: bool, description: str) -> None:
    """Exit unless `condition` holds: times are comparable only if the results agree."""
    if not condition:
        raise SystemExit(f"The results differ, so the times are not comparable: {description}")


def require_same_mean(samples: ArrayLike, peer_samples: ArrayLike, description: str) -> None:
    """Exit unless the means of independent runs agree within 4 standard errors or 1%."""
    standard_error = np.hypot(stats.sem(samples), stats.sem(peer_samples))
    tolerance = max(4 * standard_error, abs(np.mean(peer_samples)) / 100)
    require(abs(np.mean(samples) - np.mean(peer_samples)) <= tolerance, description)
