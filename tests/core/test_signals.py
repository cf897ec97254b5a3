import ctypes
import signal
import threading

import pytest

from glie.core.signals import interrupt_on_sigterm


def test_sigterm_inside_a_c_callback_is_not_lost():
    callback = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))

    def run_callback_and_wait():
        with interrupt_on_sigterm():
            callback()
            for _ in range(1000):
                threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        run_callback_and_wait()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
