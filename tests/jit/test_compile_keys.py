"""A compile key covers every value that compiled code reads, or else nothing is cached."""

import collections
import enum
import math
import os
import subprocess
import sys
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core import typed_passes
from numba.extending import overload

from glie.jit import strict
from glie.jit.cache import DiskCache
from glie.jit.kernel import kernel
from glie.jit.structs import JitStruct


def read_enum(amount):
    cost = enum.Enum("Cost", {"REPAIR": amount})
    return lambda: cost.REPAIR.value


def read_int_enum_member(amount):
    member = enum.IntEnum("Cost", {"REPAIR": amount}).REPAIR
    return lambda: member + 0


def read_namedtuple_default(amount):
    prices = collections.namedtuple("Prices", "unit repair", defaults=[amount])
    defaults = prices(1)
    return lambda: defaults.repair


def read_module_attribute(amount):
    module = ModuleType("prices")
    module.REPAIR = amount
    return lambda: module.REPAIR


def read_library_attribute(amount):
    module = ModuleType("scipy.constants")
    module.repair = amount
    return lambda: module.repair


def call_njit(amount):
    get_price = numba.njit(lambda: amount)
    return lambda: get_price()


def call_vectorize(amount):
    add = numba.vectorize(["int64(int64)"])(lambda x: x + amount)
    return lambda: add(0)


def call_cfunc(amount):
    get_price = numba.cfunc("int64()")(lambda: amount)
    return lambda: get_price()


def call_compiled(function):
    return kernel(lambda: function())()


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GLIE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(DiskCache, "has_foreign_overloads", False)
    return tmp_path


@pytest.mark.parametrize(
    ("create_function", "file_count"),
    [
        (read_enum, 2),
        (read_int_enum_member, 2),
        (read_namedtuple_default, 2),
        (read_module_attribute, 2),
        (read_library_attribute, 2),
        (call_njit, 2),
        (call_vectorize, 0),
        (call_cfunc, 0),
    ],
)
def test_an_edited_value_gets_new_machine_code(create_function, file_count, cache_directory):
    assert [call_compiled(create_function(amount)) for amount in (100, 9000)] == [100, 9000]
    assert len(list(cache_directory.iterdir())) == file_count


@kernel
def get_rate(account):
    return account.rate + 0


def test_an_edited_class_attribute_gets_new_machine_code():
    class Mixin:
        rate = 100

    class Account(JitStruct, Mixin):
        pass

    assert get_rate(Account()) == 100
    Mixin.rate = 9000
    assert get_rate(Account()) == 9000


def test_a_call_to_a_users_overload_is_not_cached(cache_directory):
    overload(np.base_repr)(lambda number: lambda number: 7)
    assert call_compiled(lambda: np.base_repr(1)) == 7
    assert not list(cache_directory.iterdir())


def test_calls_to_built_ins_are_cached(cache_directory):
    def call_built_ins():
        values = np.arange(3.0)
        extremes = min(1, 2) + max(1, 2) + abs(-4) + round(0.25) + hash(1) + pow(2, 1)
        return extremes + len(values) + sum(values) + bool(values[1]) + math.sqrt(4)

    assert call_compiled(call_built_ins) == call_built_ins()
    assert len(list(cache_directory.iterdir())) == 1


def test_glie_adds_no_overload_to_the_users_own_numba_code():
    assert call_compiled(lambda: float(np.clip(3, 0, 1) > 0)) == 1
    for function in (lambda x: float(x > 0), lambda x: np.clip(x, 0, 1)):
        with pytest.raises(numba.TypingError):
            numba.njit(function)(3)


def test_compiling_fails_if_the_checked_lowering_is_skipped(cache_directory, monkeypatch):
    monkeypatch.setattr(strict, "CheckedLowering", typed_passes.NativeLowering)
    with pytest.raises(RuntimeError, match="did not run"):
        call_compiled(lambda: 8191)


DISABLED_JIT_PROGRAM = """
import glie, numba
step = lambda state, action, rng: (state, 3.0, True)
simulator = glie.Simulator(step, start=0, actions=[0], gamma=1)
print(simulator.describe().endswith("compiled simulator"), numba.njit(step) is step)
"""


def test_numba_disable_jit_applies_only_to_the_users_own_decorators(cache_directory):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", DISABLED_JIT_PROGRAM], env=environment)
    assert output.split() == [b"True", b"True"]
