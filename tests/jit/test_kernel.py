"""Compile options and the disk cache."""

import os
import subprocess
import sys

import numpy as np
import pytest

from glie.jit.cache import get_cache_directory
from glie.jit.kernel import kernel


@kernel
def divide_and_cancel(numerator, denominator):
    return numerator / denominator, (numerator + 1e16) - 1e16


def test_kernels_keep_ieee_arithmetic_and_release_the_gil():
    assert divide_and_cancel(1.0, 0.0) == (np.inf, 0)
    assert divide_and_cancel._dispatcher.targetoptions["nogil"]


PROGRAM = """
import logging, helper
from glie.jit.kernel import kernel
logging.basicConfig(level="INFO")
@kernel
def call_helper(x):
    return helper.scale(x)
print(call_helper(2))
"""


@pytest.fixture
def start_program(tmp_path):
    """Starts a program whose kernel calls a function in another file."""
    (tmp_path / "main.py").write_text(PROGRAM)

    def start_process(factor=None, cache_directory=tmp_path / "cache"):
        if factor is not None:
            (tmp_path / "helper.py").write_text(f"K = {factor}\ndef scale(x):\n    return K * x\n")
        return subprocess.Popen(
            [sys.executable, "-B", tmp_path / "main.py"],
            env=os.environ | {"GLIE_CACHE_DIR": str(cache_directory)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start_process


def wait_for_result(process):
    """Return the printed integer, and whether the process compiled."""
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return int(stdout), "Compiling" in stderr


def test_a_cache_entry_is_reused_unless_it_is_corrupt_or_stale(start_program, tmp_path):
    concurrent_processes = [start_program(factor=3), start_program()]
    assert [wait_for_result(process)[0] for process in concurrent_processes] == [6, 6]
    assert wait_for_result(start_program()) == (6, False)
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert wait_for_result(start_program()) == (6, True)
    assert wait_for_result(start_program(factor=5)) == (10, True)


def test_an_unwritable_cache_directory_warns_once(start_program, tmp_path):
    process = start_program(factor=3, cache_directory=tmp_path / "main.py" / "cache")
    stdout, stderr = process.communicate()
    assert (stdout, stderr.count("GLIE_CACHE_DIR")) == ("6\n", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG directories")
def test_the_default_cache_directory_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("GLIE_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert get_cache_directory() == tmp_path / ".cache" / "glie"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert get_cache_directory() == tmp_path / "xdg" / "glie"
