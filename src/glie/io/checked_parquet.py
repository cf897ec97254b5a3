"""Parquet files with a CRC-32 in the metadata, since Polars writes no checksum."""

import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from glie.core.atomic_write import write_atomically

_CHECKSUM_PLACEHOLDER = b"glie-crc32:00000000"
_CHECKSUM_PATTERN = re.compile(rb"glie-crc32:([0-9a-f]{8})")
_CHUNK_BYTES = 2**20


def write_checksummed_parquet(path: Path, write: Callable[..., object], **options: object) -> None:
    """Write atomically with a checksum. `write` is a frame's `write_parquet` or `sink_parquet`."""
    with write_atomically(path) as file:
        write(file, metadata={"glie": _CHECKSUM_PLACEHOLDER.decode()}, **options)
        file.seek(0)
        checksum = 0
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
        tail_offset = file.seek(max(file.seek(0, os.SEEK_END) - _CHUNK_BYTES, 0))
        file.seek(tail_offset + file.read().rindex(_CHECKSUM_PLACEHOLDER))
        file.write(b"glie-crc32:%08x" % checksum)


def read_checksummed_parquet(path: Path) -> bytes:
    """Return the file's bytes, after verifying its checksum if it has one."""
    data = path.read_bytes()
    if match := _CHECKSUM_PATTERN.search(data, len(data) - _CHUNK_BYTES):
        original = data[: match.start()] + _CHECKSUM_PLACEHOLDER + data[match.end() :]
        if zlib.crc32(original) != int(match[1], 16):
            raise OSError("its checksum does not match")
    return data
