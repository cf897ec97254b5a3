"""Read table columns from a workbook, a Parquet file or a data frame."""

import functools
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import polars as pl

from glie.core.errors import DataError
from glie.io.columns import (
    convert_pandas_column,
    flatten_column,
    format_cell,
    format_scalar,
    has_containers,
)
from glie.io.formulas import find_uncalculated_formulas, parse_column_letters
from glie.io.roles import LABEL_ROLES, NUMBER_ROLES, Roles

MAX_HEADER_SEARCH_ROWS = 100
"""The number of leading rows that are searched for the header."""
MAX_WORKBOOK_BYTES = 2**30
"""The maximum decompressed size of a workbook."""
MAX_WORKBOOK_CELLS = 2**25
"""The maximum total cells, counting each sheet from A1 to its last used row and column."""

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,3})(\d{1,9})[^>]*(?<!/)>""")


class Sheet(NamedTuple):
    """The columns that have a role, named by their original headers, including blank rows."""

    name: str
    columns: dict[str, list[pl.Series]]
    unused_columns: dict[str, Callable[[], pl.Series]]
    """A lazy loader for each column that has no role, by header."""
    format_location: Callable[[int], str]
    """Formats a row index as a location in the source, such as "line 7"."""
    prefers_decimal_point: bool
    """Whether 1.234 is a fraction unless other cells prove that "." groups thousands."""
    container_roles: set[str]
    """The roles whose cells were arrays, lists or dicts, and are now the text of tuples."""


def find_header_row(rows: Sequence[Sequence[str]], roles: Roles) -> int:
    """Return the index of the row that names the most roles. Titles may precede it."""
    return max(range(len(rows)), key=lambda i: (roles.count_matches(rows[i]), any(rows[i]), -i))


def create_sheet(
    name: str,
    header: Sequence[str],
    load_column: Callable[[int], pl.Series],
    roles: Roles,
    format_location: Callable[[int], str],
    prefers_decimal_point: bool = True,
) -> Sheet:
    """Assign roles to the columns. `load_column` loads a column by its index."""

    def load_named_column(index: int) -> pl.Series:
        return load_column(index).alias(header[index])

    def load_unused_column(index: int) -> pl.Series:
        return flatten_column(load_named_column(index), is_scalar=False)

    role_indices = roles.locate_columns(header, name)
    used = {i for indices in role_indices.values() for i in indices}
    unused = (i for i, title in enumerate(header) if i not in used and title.strip())
    unused_columns: dict[str, Callable[[], pl.Series]] = {
        header[i]: functools.partial(load_unused_column, i) for i in unused
    }
    columns = {
        role: list(map(load_named_column, indices)) for role, indices in role_indices.items()
    }
    container_roles = {role for role, parts in columns.items() if any(map(has_containers, parts))}
    columns = {
        role: [flatten_column(part, is_scalar=role not in LABEL_ROLES) for part in parts]
        for role, parts in columns.items()
    }
    return Sheet(
        name, columns, unused_columns, format_location, prefers_decimal_point, container_roles
    )


def read_frame(frame: Any, roles: Roles) -> Sheet:
    """Read a pandas or Polars frame. Row locations are 0-based, like the frame's."""
    name = "The data frame"
    format_location = "row {}".format
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return create_sheet(name, frame.columns, frame.to_series, roles, format_location)
    for level in frame.index.names:
        if level is not None and level not in frame.columns:
            frame = frame.reset_index(level)
    header = [str(title) for title in frame.columns]
    role_indices = roles.locate_columns(header, name)
    scalars = {
        i for role, indices in role_indices.items() if role not in LABEL_ROLES for i in indices
    }

    def convert_column(index: int) -> pl.Series:
        return convert_pandas_column(frame.iloc[:, index], index in scalars)

    return create_sheet(name, header, convert_column, roles, format_location)


def read_parquet(path: Path, roles: Roles) -> Sheet:
    def collect_query(build_query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        try:
            scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            return build_query(scan).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause = str(error).partition("\n")[0]
            raise DataError(f"{path} is damaged, or is not a Parquet file ({cause}).") from None

    def load_column(index: int) -> pl.Series:
        return collect_query(lambda scan: scan.select(pl.nth(index))).to_series()

    header = collect_query(pl.LazyFrame.clear).columns
    return create_sheet(str(path), header, load_column, roles, lambda row: f"row {row + 1}")


def _read_cells(sheet: Any) -> list[list[Any]]:
    """Return a worksheet's cells. A vertically merged cell is repeated in each of its rows."""
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _check_size(path: Path) -> None:
    """Reject oversized workbooks. Calamine allocates blank cells up to the last used one."""
    with zipfile.ZipFile(path) as workbook:
        if sum(member.file_size for member in workbook.infolist()) > MAX_WORKBOOK_BYTES:
            limit = f"{MAX_WORKBOOK_BYTES / 2**30:g} GiB"
            raise DataError(f"{path} decompresses to more than {limit}. Save the table as CSV.")
        cell_count = 0
        for member in workbook.infolist():
            row_count, column = _find_last_cell(workbook.read(member))
            cell_count += row_count * parse_column_letters(column.decode())
            if cell_count > MAX_WORKBOOK_CELLS:
                raise DataError(
                    f"{path} has a sheet that reaches column {column.decode()} and row "
                    f"{row_count:,}, which exceeds the limit of {MAX_WORKBOOK_CELLS:,} cells. "
                    "Delete any stray cells, or save the table as CSV."
                )


def _find_last_cell(xml: bytes) -> tuple[int, bytes]:
    """Return the last non-empty row number and the letters of the last non-empty column."""
    columns = {b""}
    last_row = 0
    for cell in _FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    return last_row, max(columns, key=lambda letters: (len(letters), letters))


def read_workbook(path: Path, roles: Roles) -> Sheet:
    """Read the single worksheet whose header matches `roles`."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    try:
        if zipfile.is_zipfile(path):
            _check_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            grids = {
                title: _read_cells(workbook.get_sheet_by_name(title, load_merged_cells=True))
                for title in workbook.sheet_names
            }
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"{path} is damaged, or is not a workbook ({error}).") from None
    headers = {}
    for title, grid in grids.items():
        rows = [list(map(format_cell, row)) for row in grid[:MAX_HEADER_SEARCH_ROWS]]
        if rows:
            header_row = find_header_row(rows, roles)
            headers[title] = header_row, rows[header_row]
    if not headers:
        raise DataError(f"{path} is empty.")
    matching_titles = [title for title, (_, header) in headers.items() if roles.is_match(header)]
    if len(matching_titles) > 1:
        raise DataError(
            f"{path} has matching tables on sheets {' and '.join(map(repr, matching_titles))}. "
            "Save the intended sheet as a separate file."
        )
    title = max(
        matching_titles or headers, key=lambda title: roles.count_matches(headers[title][1])
    )
    header_row, header = headers[title]
    body = grids[title][header_row + 1 :]

    role_indices = roles.locate_columns(header, str(path))
    numeric = {i for role in NUMBER_ROLES for i in role_indices.get(role, ())}

    uncalculated_rows: dict[int, int] = {}
    if zipfile.is_zipfile(path):
        try:
            uncalculated_rows = find_uncalculated_formulas(path, title, header_row + 1)
        except (KeyError, ValueError, ParseError) as error:
            raise DataError(f"{path} is damaged, or is not a workbook ({error}).") from None

    def format_location(row: int) -> str:
        return f"sheet {title!r}, row {header_row + row + 2}"

    def load_column(index: int) -> pl.Series:
        if index in uncalculated_rows:
            location = format_location(uncalculated_rows[index] - header_row - 1)
            raise DataError(
                f"{path}, {location}: {header[index]!r} is "
                "a formula that has not been calculated. Open the workbook in a spreadsheet "
                "program, recalculate and save it, or write values in place of formulas."
            )
        cells = [None if row[index] == "" else row[index] for row in body]
        cell_types = set(map(type, cells))
        if CellError in cell_types:
            row = list(map(type, cells)).index(CellError)
            raise DataError(
                f"{path}, {format_location(row)}: {header[index]!r} is {body[row][index].value}. "
                "Fix the formula, or delete the row."
            )
        if cell_types <= {int, float, type(None)}:
            return pl.Series(cells, dtype=pl.Float64)
        format_value = format_scalar if index in numeric else format_cell
        texts = [None if cell is None else format_value(cell) for cell in cells]
        return pl.Series(texts, dtype=pl.String)

    return create_sheet(str(path), header, load_column, roles, format_location)
