"""A progress bar that appears only after a delay, so that short jobs print nothing."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_DELAY_SECONDS = 0.5


@contextlib.contextmanager
def show_progress(title: str, unit: str) -> Iterator[Callable[[float, int], None] | None]:
    """Yield an `update(fraction_done, count)` callback, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    progress = Progress(
        title,
        BarColumn(),
        TaskProgressColumn(),
        f"{{task.fields[count]:,}} {unit}",
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task_id = progress.add_task(title, total=1.0, count=0)
    first_update_time: float | None = None

    def update(fraction_done: float, count: int) -> None:
        nonlocal first_update_time
        if first_update_time is None:
            first_update_time = time.monotonic()
        if time.monotonic() - first_update_time > _DELAY_SECONDS:
            progress.start()
            progress.update(task_id, completed=fraction_done, count=count)

    try:
        yield update
    finally:
        if progress.live.is_started:
            progress.stop()
