"""SIGTERM as a KeyboardInterrupt, and signal handlers deferred past critical sections."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_REDELIVERY_SECONDS = 0.01


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def _redeliver_discarded_interrupts(sigterms: list[int]) -> Iterator[None]:
    """Python discards an exception raised in a C callback, and the compiler runs many of those."""
    previous_hook = sys.unraisablehook

    def handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            previous_hook(unraisable)
            return
        signal_number = signal.SIGTERM if sigterms else signal.SIGINT
        threading.Timer(_REDELIVERY_SECONDS, _thread.interrupt_main, [signal_number]).start()

    sys.unraisablehook = handle_unraisable
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook


@contextlib.contextmanager
def interrupt_on_sigterm() -> Iterator[list[int]]:
    """Raise KeyboardInterrupt on SIGTERM, unless it has a handler. Yields the signals received."""
    received_signals: list[int] = []
    outer_error = sys.exception()

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        # Supervisors often signal twice, and the second must not abort the save.
        error = sys.exception()
        while error is not None and error is not outer_error:
            if isinstance(error, KeyboardInterrupt):
                return
            error = error.__context__
        raise KeyboardInterrupt

    if not _is_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield received_signals
        return
    signal.signal(signal.SIGTERM, handle_signal)
    try:
        with _redeliver_discarded_interrupts(received_signals):
            yield received_signals
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextlib.contextmanager
def defer_signals(is_critical: Callable[[], bool]) -> Iterator[Callable[[], None]]:
    """Queue SIGINT and SIGTERM while `is_critical()`. Yields a function that delivers them."""
    handlers: dict[int, Callable[[int, FrameType | None], object]] = {}
    for signal_number in map(int, (signal.SIGINT, signal.SIGTERM)):
        handler = signal.getsignal(signal_number)
        if _is_main_thread() and callable(handler):
            handlers[signal_number] = handler
    pending_signals: list[int] = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        if is_critical():
            pending_signals.append(signal_number)
        else:
            handlers[signal_number](signal_number, frame)

    def deliver_signals() -> None:
        while pending_signals:
            signal_number = pending_signals.pop(0)
            handlers[signal_number](signal_number, None)

    for signal_number in handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield deliver_signals
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
