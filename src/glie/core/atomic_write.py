"""Atomic file writes: a crash or a full disk leaves the existing file intact."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from glie.core.errors import ConfigurationError, GlieError

FilePath = str | os.PathLike[str]

_ERRNO_HINTS = {
    errno.ENOENT: "Create its directory first",
    errno.ENOSPC: "Free some space, or save elsewhere",
}


class WriteError(GlieError, OSError):
    """A file could not be written. Any existing file at the path is unchanged."""


def get_suffix(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ConfigurationError(f"path must be a str or os.PathLike, not {path!r}.")
    return Path(path).suffix.lower()


@contextlib.contextmanager
def _use_temporary_path(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """Yield the resolved `path` and a temporary path in its directory, deleted on exit."""
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".glie-{os.urandom(6).hex()}.partial")
    try:
        # A rename would also replace a pipe, a device or a write-protected file.
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(target.stat().st_mode):
                raise OSError("it is a directory" if target.is_dir() else "not a regular file")
            if not os.access(target, os.W_OK):
                raise OSError("it is read-only")
        yield target, temporary_path
    except OSError as error:
        hint = _ERRNO_HINTS.get(error.errno or 0, "Save elsewhere")
        raise WriteError(f"Cannot write {path}: {error.strerror or error}. {hint}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


@contextlib.contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception."""
    with _use_temporary_path(path) as (target, temporary_path):
        with temporary_path.open("x+b") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            try:
                yield file
            except Exception:
                # Polars can report a full disk as a data error. This write exposes the OSError.
                file.write(bytes(2**16))
                raise
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)


def validate_output_path(path: FilePath, suffixes: tuple[str, ...]) -> None:
    """Raise if `path` is not writable or has none of `suffixes`. Call it before a long job."""
    if get_suffix(path) not in suffixes:
        raise ConfigurationError(
            f"Cannot write {path}: its suffix must be {' or '.join(suffixes)}."
        )
    with _use_temporary_path(path) as (_, temporary_path):
        temporary_path.write_bytes(b"0")  # Creating an empty file succeeds on a full disk.
