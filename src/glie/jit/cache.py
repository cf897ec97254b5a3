"""A disk cache of machine code, with one file for each kernel and signature.

Numba's own cache misses an edit to a callee, and two processes can race on its index file. Here
the file name is a hash of every input to the compiler, so there is no index and no stale entry.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType

import numba
import numpy as np
import platformdirs
from numba.core import serialize, types
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from glie.core.atomic_write import write_atomically
from glie.core.errors import logger
from glie.jit.compile_key import UNCACHEABLE_PREFIX, compute_compile_key
from glie.jit.fingerprint import compute_fingerprint

_CHECKSUM_BYTES = 32
_MAX_ENTRY_COUNT = 2000


def get_cache_directory() -> Path:
    override = os.environ.get("GLIE_CACHE_DIR")
    return Path(override or platformdirs.user_cache_dir("glie", appauthor=False))


@functools.cache
def _get_toolchain_key() -> tuple[object, ...]:
    """Return the versions, Numba settings and source of this package that affect machine code."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    settings = numba.config.BOUNDSCHECK, int(numba.config.OPT)
    return sys.version, numba.__version__, np.__version__, settings, compute_fingerprint(*sources)


@functools.cache
def _log_compilation_once() -> None:
    logger.info("Compiling machine code. Later runs load it from the cache.")


@functools.cache
def _warn_unwritable_once(directory: Path) -> None:
    logger.warning(
        "The cache directory %s is not writable, so every run will recompile. Set GLIE_CACHE_DIR "
        "to a writable directory.",
        directory,
    )


def get_entry_path(name: str, *key: object) -> Path:
    """Return the cache file for `key` under the current toolchain."""
    digest = compute_fingerprint(*key, _get_toolchain_key())
    return get_cache_directory() / f"{name}-{digest}.kernel"


def read_entry(path: Path) -> bytes | None:
    """Return the payload at `path`, or None if the file is missing or corrupt."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    payload = contents[_CHECKSUM_BYTES:]
    return payload if contents[:_CHECKSUM_BYTES] == hashlib.sha256(payload).digest() else None


def write_entry(path: Path, payload: bytes) -> None:
    """Store `payload` with its checksum, and evict the oldest entries."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(hashlib.sha256(payload).digest() + payload)
    except OSError:
        _warn_unwritable_once(path.parent)
    with contextlib.suppress(OSError):  # Another process may be deleting them too.
        entries = sorted(path.parent.glob("*.kernel"), key=os.path.getmtime)
        for entry in entries[:-_MAX_ENTRY_COUNT]:
            entry.unlink()


class DiskCache:
    """The cache interface of a Numba dispatcher. An unreadable entry only causes a recompile."""

    cache_path = None
    has_foreign_overloads = False
    """Set once this process has compiled a call to a third-party `@overload`. No key covers one."""

    def __init__(self, function: FunctionType, on_miss: Callable[[], None]) -> None:
        self.name = function.__name__
        self.code_key = compute_compile_key(function)
        self.on_miss = on_miss

    def _get_path(self, signature: tuple[types.Type, ...], codegen: Codegen) -> Path:
        return get_entry_path(self.name, self.code_key, str(signature), codegen.magic_tuple())

    def load_overload(
        self, signature: tuple[types.Type, ...], context: BaseContext
    ) -> CompileResult | None:
        if payload := read_entry(self._get_path(signature, context.codegen())):
            # Numba's cache loads all typing rules here, which takes as long as importing Numba.
            rtsys.initialize(context)
            with contextlib.suppress(ImportError, AttributeError):  # A pickled class has moved.
                return CompileResult._rebuild(context, *pickle.loads(payload))
        _log_compilation_once()
        self.on_miss()
        return None

    def save_overload(self, signature: tuple[types.Type, ...], result: CompileResult) -> None:
        is_uncacheable = UNCACHEABLE_PREFIX in f"{self.code_key}{signature}"
        if is_uncacheable or self.has_foreign_overloads or result.library.has_dynamic_globals:
            return
        write_entry(self._get_path(signature, result.codegen), serialize.dumps(result._reduce()))
