"""The `.npz` container of every saved result: arrays and one JSON header, without pickle.

The last member, the seal, lists the CRC-32 of every other member. It detects a file that was
unzipped, edited and zipped again.
"""

import contextlib
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from glie.core.arrays import Array
from glie.core.atomic_write import FilePath, validate_output_path, write_atomically
from glie.core.errors import CheckpointError, GlieError
from glie.serialization.migration.archives import migrate_archive, requires_seal

FORMAT_VERSION = 3
_HEADER_MEMBER = "glie.json"
_SEAL_MEMBER = "glie.seal"
_MEMBER_REFERENCE_KEY = "glie.member"
_MAX_COMPRESSED_DENSITY = 1 / 8
"""Only mostly zero arrays, such as tile weights, deflate about as fast as a disk writes."""


class Archive(NamedTuple):
    kind: str
    """Identifies the class of the result, such as "run"."""
    header: dict[str, Any]
    """Decoded JSON, whose schema depends on `kind`."""
    arrays: dict[str, Array]


def add_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Rename each array to `prefix.name`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays that are named `prefix.name`, by `name`. The inverse of `add_prefix`."""
    selected = {}
    for full_name, array in arrays.items():
        head, _, name = full_name.partition(".")
        if head == prefix:
            selected[name] = array
    return selected


def write_archive(
    path: FilePath, kind: str, header: Mapping[str, object], arrays: Mapping[str, Array | None]
) -> None:
    """Write atomically. None arrays are omitted, and arrays inside `header` become members."""
    validate_output_path(path, (".npz",))
    members = {name: array for name, array in arrays.items() if array is not None}
    full_header = {"format": FORMAT_VERSION, "kind": kind, "members": list(members), **header}

    def encode_numpy_value(value: Array | np.generic) -> object:
        if isinstance(value, np.generic):
            return value.item()
        name = f"header.{len(members)}"
        members[name] = value
        return {_MEMBER_REFERENCE_KEY: name}

    header_bytes = json.dumps(full_header, default=encode_numpy_value).encode()
    members[_HEADER_MEMBER] = np.frombuffer(header_bytes, np.uint8)
    with write_atomically(path) as file, zipfile.ZipFile(file, "w", compresslevel=1) as zip_file:
        for name, array in members.items():
            _write_member(zip_file, name, array)
        _write_member(zip_file, _SEAL_MEMBER, _compute_seal(zip_file, members))


def _write_member(zip_file: zipfile.ZipFile, name: str, array: Array) -> None:
    is_sparse = np.count_nonzero(array) < array.size * _MAX_COMPRESSED_DENSITY
    zip_file.compression = zipfile.ZIP_DEFLATED if is_sparse else zipfile.ZIP_STORED
    with zip_file.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)


def _read_member(zip_file: zipfile.ZipFile, name: str) -> Array:
    with zip_file.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # zipfile verifies the CRC only at the end of a member.
            raise ValueError(f"{name} is longer than its shape declares")
    return array


def _compute_seal(zip_file: zipfile.ZipFile, names: Iterable[str]) -> Array:
    return np.array([zip_file.getinfo(f"{name}.npy").CRC for name in sorted(names)], "<u4")


def read_archive(path: FilePath) -> Archive:
    """Read, verify and migrate an archive, or raise `CheckpointError`."""
    try:
        with zipfile.ZipFile(path) as zip_file:
            archive = _read_contents(zip_file)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}.") from None
    except MemoryError:
        raise CheckpointError(f"{path} does not fit in memory, or is damaged.") from None
    except Exception as error:  # zipfile, zlib and NumPy raise about a dozen types.
        raise CheckpointError(
            f"{path} is damaged, or glie did not save it ({error}). Use another copy."
        ) from None
    if archive is None:
        raise CheckpointError(f"{path} was saved by a newer glie. Upgrade to open it.")
    return archive


def _read_contents(zip_file: zipfile.ZipFile) -> Archive | None:
    """Return None if the format is newer than `FORMAT_VERSION`."""

    def resolve_reference(entry: dict[str, Any]) -> object:
        if _MEMBER_REFERENCE_KEY in entry:
            return _read_member(zip_file, entry[_MEMBER_REFERENCE_KEY])
        return entry

    header_bytes = _read_member(zip_file, _HEADER_MEMBER).tobytes()
    header = json.loads(header_bytes, object_hook=resolve_reference)
    version = header.pop("format")
    if version > FORMAT_VERSION:
        return None
    names = {name.removesuffix(".npy") for name in zip_file.namelist()}
    if requires_seal(version) or _SEAL_MEMBER in names:
        expected_seal = _compute_seal(zip_file, names - {_SEAL_MEMBER})
        if not np.array_equal(_read_member(zip_file, _SEAL_MEMBER), expected_seal):
            raise ValueError("it has been changed since it was saved")
    arrays = {name: _read_member(zip_file, name) for name in header.pop("members")}
    kind = header.pop("kind")
    return Archive(kind, *migrate_archive(version, kind, header, arrays))


@contextlib.contextmanager
def open_archive(path: FilePath) -> Iterator[Archive]:
    """Yield a file's contents. A failure to interpret them raises `CheckpointError`."""
    archive = read_archive(path)
    try:
        yield archive
    except GlieError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CheckpointError(f"{path} is damaged ({error!r}). Use another copy.") from error
