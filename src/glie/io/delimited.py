"""Read CSV and TSV files. Malformed text is normalized before Polars parses it."""

import contextlib
import csv
import functools
import gzip
import io
import itertools
import mmap
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from glie.core.errors import DataError
from glie.io.label_encoding import create_categorical_dtype
from glie.io.roles import LABEL_ROLES, NUMBER_ROLES, Roles
from glie.io.sheets import MAX_HEADER_SEARCH_ROWS, Sheet, create_sheet, find_header_row
from glie.io.text import decode_text

MAX_DECOMPRESSED_BYTES = 2**32
"""The maximum decompressed size of a gzip file."""

_SEPARATORS = ",;\t|"
_CATEGORICAL_ROLES = ("state", "next_state", "action")
_HEAD_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 17

_Bytes = bytes | mmap.mmap


def read_delimited(path: Path, roles: Roles) -> Sheet:
    name = str(path)
    data = _read_bytes(path)
    # ASCII needs no decoding, which for a large file takes as long as parsing it.
    if np.frombuffer(data, np.uint8).max(initial=0) > 127:
        data = decode_text(data[:]).encode()
    if not re.search(rb"\S", data):
        raise DataError(f"{name} is empty.")
    offset = data.find(b"\0")
    if offset >= 0:
        line = data[:offset].count(b"\n") + 1
        raise DataError(
            f"{name} is not text: line {line} has a NUL byte. Remove it, save the file as UTF-8, "
            "or use a .csv, .tsv, .gz, .parquet or .xlsx file."
        )
    text = _DelimitedText(name, data, roles)
    frame = None
    if text.is_well_formed():
        with contextlib.suppress(pl.exceptions.PolarsError):  # A row has too many cells.
            frame = text.parse(
                data if isinstance(data, bytes) else path.resolve(), text.skipped_lines
            )
    if frame is None:
        frame = text.parse(text.rewrite_rows(), 1)
    return create_sheet(
        name, text.header, frame.to_series, roles, text.format_location, text.separator != ";"
    )


def _read_bytes(path: Path) -> _Bytes:
    if path.suffix.lower() != ".gz":
        with path.open("rb") as file:
            if path.stat().st_size < _HEAD_BYTES:
                return file.read()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    contents = io.BytesIO()
    try:
        with gzip.open(path) as gzip_file:
            while contents.write(gzip_file.read(1 << 24)):
                if contents.tell() > MAX_DECOMPRESSED_BYTES:
                    limit = f"{MAX_DECOMPRESSED_BYTES / 2**30:g} GiB"
                    raise DataError(f"{path} decompresses to more than {limit}. Unzip it first.")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is damaged, or is not a gzip file ({error}).") from None
    return contents.getvalue()


def _has_padded_integers(data: _Bytes) -> bool:
    """Whether any cell may be like 007, +7 or -0, which Polars would parse as an integer.

    Scanning the bytes is much faster than parsing labels as text.
    """
    byte_values = np.frombuffer(data, np.uint8)
    zero, point, minus, plus, comma, colon = b"0.-+,:"
    for start in range(0, len(byte_values), _BLOCK_BYTES):
        block = byte_values[start : start + _BLOCK_BYTES + 3]
        if len(block) < _BLOCK_BYTES + 3:
            block = np.append(block, np.zeros(3, np.uint8))
        before = block[:-3]
        first = block[1:-2]
        second = block[2:-1]
        third = block[3:]
        is_padded = (first == zero) & (second >= zero) & (second < colon) & (third != colon)
        is_padded |= (first == minus) & (second == zero) & (third != point) | (first == plus)
        # Line ends, spaces and quotes come before the comma in ASCII, and ; and | after the colon.
        if (is_padded & ((before <= comma) | (before > colon))).any():
            return True
    return False


class _DelimitedText:
    """UTF-8 text with a detected header and separator. Its grammar is that of Python's `csv`."""

    def __init__(self, name: str, data: _Bytes, roles: Roles) -> None:
        self.name = name
        self.data = data
        lines = data[:_HEAD_BYTES].splitlines(keepends=True)[:MAX_HEADER_SEARCH_ROWS]
        line_prefixes = (line[: csv.field_size_limit()].decode(errors="ignore") for line in lines)
        candidates = [
            (row, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            for row, line in enumerate(line_prefixes)
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True)
            if separator in f"{line},"
        ]
        best_index = find_header_row([cells for _, _, cells in candidates], roles)
        self.header_row, self.separator, _ = candidates[best_index]
        self.header_offset = sum(map(len, lines[: self.header_row]))
        self.header = next(self._iterate_records(b"".join(lines)))[1]
        first_line = b"".join(lines[self.header_row + 1 :][:1])
        self.first_cells = first_line.strip().split(self.separator.encode())
        self.skipped_lines = self.header_row + 1 + "".join(self.header).count("\n")
        self.role_indices = roles.locate_columns(self.header, name)
        self.named_column_count = max(
            i + 1 for i, title in enumerate(self.header) if title.strip() or not i
        )

    def _iterate_records(self, data: _Bytes) -> Iterator[tuple[int, list[str]]]:
        """Yield (first line number, cells) for the header and then for each row."""
        lines = io.TextIOWrapper(
            io.BytesIO(data[self.header_offset :]), "utf-8", "ignore", newline=""
        )
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self.header_row + 1
        try:
            for record in reader:
                yield line, record
                line = self.header_row + 1 + reader.line_num
        except csv.Error as error:
            raise DataError(
                f"{self.name}, line {line}: misplaced quote ({error}). Put quotes around "
                "the whole cell, and double any inside it."
            ) from None

    def format_location(self, row: int) -> str:
        if self.data.find(b'"') < 0:
            return f"line {self.skipped_lines + 1 + row}"
        return f"line {next(itertools.islice(self._iterate_records(self.data), row + 1, None))[0]}"

    def _infer_dtypes(self) -> dict[str, pl.DataType]:
        """Infer from the first row which columns Polars can parse as numbers or booleans."""
        types: dict[str, pl.DataType] = {}
        has_padded_integers = functools.cache(lambda: _has_padded_integers(self.data))
        for index in set(itertools.chain(*self.role_indices.values())):
            roles = {role for role, indices in self.role_indices.items() if index in indices}
            first_cell = b"".join(self.first_cells[index : index + 1]).lower()
            if roles.issubset(NUMBER_ROLES):
                if self.separator != ";":
                    types[str(index)] = pl.Float64()
            elif first_cell.isdigit() and (
                roles.isdisjoint(LABEL_ROLES) or not has_padded_integers()
            ):
                types[str(index)] = pl.Int32() if len(first_cell) < 8 else pl.Int64()
            elif first_cell in (b"true", b"false") and roles.isdisjoint(LABEL_ROLES):
                types[str(index)] = pl.Boolean()
        return types

    def parse(self, source: bytes | Path, skipped_lines: int) -> pl.DataFrame:
        text_schema = {str(index): pl.String() for index in range(len(self.header))}
        categorical_columns = {
            str(index) for role in _CATEGORICAL_ROLES for index in self.role_indices.get(role, ())
        }

        def read_frame(types: dict[str, pl.DataType]) -> pl.DataFrame:
            scan = pl.scan_csv(
                source,
                has_header=False,
                separator=self.separator,
                skip_lines=skipped_lines,
                schema=text_schema | types,
                missing_columns="insert",
                glob=False,
            )
            casts = (
                pl.col(name).cast(create_categorical_dtype())
                for name in categorical_columns - types.keys()
            )
            return scan.with_columns(casts).collect(engine="streaming")

        try:
            return read_frame(self._infer_dtypes())
        except pl.exceptions.ComputeError:  # A cell such as 12% or 1,5 must be read as text.
            return read_frame({})

    def is_well_formed(self) -> bool:
        """Whether the text has no comment, lone carriage return, or quote inside a cell.

        Polars checks none of these, and treats text that starts with x^ as a zlib stream.
        """
        data = self.data
        separator = re.escape(self.separator)
        cell = rf'(?:"[^"\n]*"|[^\n{separator}])*+'
        max_repeats = max(self.named_column_count - 2, 0)
        comment = rf"\n#{cell}(?:{separator}{cell}){{,{max_repeats}}}[{separator} ]*\r?$"
        has_hash = data.find(b"#") >= 0
        if has_hash and re.compile(comment.encode(), re.M).search(data, self.header_offset):
            return False
        byte_values = np.frombuffer(data, np.uint8)
        last = len(data) - 1
        quote_count = 0
        is_boundary = np.isin(np.arange(256), list(f'"{self.separator}\r\n'.encode()))
        needs_scan = data.find(b"\r") >= 0 or data.find(b'"') >= 0
        scan_length = len(data) if needs_scan else 0
        for start in range(0, scan_length, _BLOCK_BYTES):
            block = byte_values[start : start + _BLOCK_BYTES]
            returns, quotes = (start + np.flatnonzero(block == byte) for byte in b'\r"')
            quotes = quotes[quotes >= self.header_offset]
            opening = quotes[quote_count % 2 :: 2]
            closing = quotes[1 - quote_count % 2 :: 2]
            adjacent = np.concatenate([opening - 1, closing + 1]).clip(0, last)
            is_lone_return = byte_values[np.minimum(returns + 1, last)] != ord("\n")
            if is_lone_return.any() or not is_boundary[byte_values[adjacent]].all():
                return False
            quote_count += len(quotes)
        return quote_count % 2 == 0 and data[:2] != b"x^"

    def rewrite_rows(self) -> bytes:
        """Return the rows as well-formed CSV, with a blank line in place of the header."""
        column_count = len(self.header)
        text = io.StringIO()
        write = csv.writer(text, delimiter=self.separator).writerow
        write([])
        for line, record in itertools.islice(self._iterate_records(self.data), 1, None):
            # A line that starts with # is a comment, unless it is a full data row.
            if (
                record
                and record[0][:1] == "#"
                and (len(record) < self.named_column_count or not any(record[1:]))
            ):
                record.clear()
            if len(record) > column_count and any(cell.strip() for cell in record[column_count:]):
                raise DataError(
                    f"{self.name}, line {line}: it has {len(record)} cells, but the header has "
                    f"{column_count}. Put quotes around any cell that contains {self.separator!r}."
                )
            write(record[:column_count])
        return text.getvalue().encode()
