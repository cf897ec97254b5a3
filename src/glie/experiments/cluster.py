"""A Dask cluster as the worker pool of a sweep."""

import contextlib
import math
import time
from collections.abc import Iterator

from glie.core.errors import ConfigurationError, GlieError, logger, require_extra
from glie.experiments.executors import TASKS_PER_WORKER, WorkerPool
from glie.experiments.worker import release_plan

require_extra("cluster", "distributed")
from distributed import Client  # noqa: E402

_CONNECT_TIMEOUT_SECONDS = 10
_NO_WORKERS_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 1


class _WorkerMonitor:
    """Counts the cluster's threads, and raises if the cluster has died.

    It waits indefinitely for the first worker, which may be in a batch queue. It does not for a
    replacement, since the sweep itself may have killed the workers.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._thread_count = 0
        self._next_poll_time = -math.inf
        self._deadline = math.inf

    def count_threads(self) -> int:
        now = time.monotonic()
        if now < self._next_poll_time:
            return self._thread_count
        self._next_poll_time = now + _POLL_INTERVAL_SECONDS
        had_workers = self._thread_count > 0
        try:
            self._thread_count = int(sum(self._client.nthreads().values()))
        except Exception as error:  # The type depends on how far the client has closed.
            raise GlieError(
                "The connection to the Dask scheduler is lost. Start it, and sweep again."
            ) from error
        if self._thread_count:
            self._deadline = math.inf
        elif had_workers:
            self._deadline = now + _NO_WORKERS_TIMEOUT_SECONDS
            logger.warning(
                "The cluster has no workers left. Waiting %g s for one to join.",
                _NO_WORKERS_TIMEOUT_SECONDS,
            )
        elif now >= self._deadline:
            raise GlieError(
                f"The Dask cluster has had no workers for {_NO_WORKERS_TIMEOUT_SECONDS:g} s. "
                "Start a worker and sweep again. The finished runs are kept."
            )
        return self._thread_count

    def get_capacity(self) -> int:
        """One spare slot keeps tasks pending while the cluster has no workers."""
        return TASKS_PER_WORKER * (self.count_threads() + 1)


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfigurationError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Give the address that "
            "`dask scheduler` printed, such as tcp://127.0.0.1:8786."
        ) from None


@contextlib.contextmanager
def open_cluster_pool(scheduler: str | Client, plan_id: str) -> Iterator[WorkerPool]:
    """On exit, the workers release the plan. A client is closed only if it was opened here."""
    with contextlib.ExitStack() as stack:
        client = (
            stack.enter_context(_connect(scheduler)) if isinstance(scheduler, str) else scheduler
        )
        monitor = _WorkerMonitor(client)
        if not monitor.count_threads():
            logger.warning("The cluster has no workers yet. Waiting for one to join.")
        try:
            yield WorkerPool(client.get_executor(pure=False), monitor.get_capacity)
        finally:
            with contextlib.suppress(Exception):  # The scheduler may have stopped.
                client.run(release_plan, plan_id, on_error="ignore")
