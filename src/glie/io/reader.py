"""The shared reader for tables, policies and logs."""

import copy
import functools
import itertools
import os
import reprlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NoReturn, SupportsInt

import numpy as np
import polars as pl

from glie.core.arrays import Array, Flags, Floats
from glie.core.errors import ConfigurationError, DataError, logger
from glie.core.labels import Label, Labels
from glie.io import sheets
from glie.io.cells import (
    INVALID_LABEL_MARKERS,
    decode_cells,
    decode_model_cells,
    decode_written_cells,
    describe_label_error,
)
from glie.io.dates import parse_dates
from glie.io.delimited import read_delimited
from glie.io.label_encoding import (
    Codes,
    Decoder,
    combine_components,
    encode_columns,
    find_similar_labels,
    simplify_column,
)
from glie.io.numbers import (
    convert_percent,
    detect_decimal_marks,
    parse_numbers,
    parse_plain_numbers,
    parse_ratios,
)
from glie.io.roles import NUMBER_ROLES, Columns, Roles, is_frame

_TRUE_WORDS = ["true", "t", "yes", "y", "x", "1", "1.0", "1,0", "wahr", "ja", "vrai", "oui"]
_FALSE_WORDS = ["false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "nein", "faux", "non"]
_BOOLEAN_BY_WORD = dict.fromkeys(_TRUE_WORDS, 1) | dict.fromkeys(_FALSE_WORDS, 0)
_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = 80
_SHORT_REPR.maxother = 80


def read_rows(
    source: object,
    *,
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Columns | None = None,
) -> "TableReader":
    """Read a CSV, TSV, gzip, Parquet or xlsx file, or a pandas or Polars frame.

    Roles are assigned by their default headers, or by those in `columns`. Specifying a column
    for one of `reward` and `cost` disables the other.
    """
    roles = Roles(required, optional, columns or {})
    if not isinstance(source, str | os.PathLike):
        if not is_frame(source):
            raise ConfigurationError(
                f"Expected a path or a data frame, not a {type(source).__name__}."
            )
        return TableReader(sheets.read_frame(source, roles))
    path = Path(source)
    readers = dict.fromkeys([".xlsx", ".xlsm", ".xls"], sheets.read_workbook)
    readers |= dict.fromkeys([".parquet", ".pq"], sheets.read_parquet)
    try:
        return TableReader(readers.get(path.suffix.lower(), read_delimited)(path, roles))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None


class TableReader:
    """The non-blank rows of a table. Accessors raise DataError with an invalid cell's location."""

    def __init__(self, sheet: sheets.Sheet) -> None:
        self.name = sheet.name
        self._sheet = sheet
        self.unused_headers = list(sheet.unused_columns)
        self._data_rows = _find_data_rows(
            [part for parts in sheet.columns.values() for part in parts]
        )
        self._columns = {
            role: list(map(self._select_data_rows, parts)) for role, parts in sheet.columns.items()
        }
        if not len(self):
            raise DataError(f"{self.name} has a header but no rows.")

    def _select_data_rows(self, column: pl.Series) -> pl.Series:
        return column if self._data_rows is None else column.gather(self._data_rows)

    def with_role(self, header: str, role: str) -> "TableReader":
        """Return a reader with only the unused column `header`, assigned to `role`."""
        rows = copy.copy(self)
        rows._columns = {role: [self._select_data_rows(self._sheet.unused_columns[header]())]}
        return rows

    def read_unused_column(self, header: str) -> pl.Series:
        """The cells of a column that has no role."""
        return self._select_data_rows(self._sheet.unused_columns[header]())

    def get_cells(self, role: str) -> pl.Series:
        """Return the cells of a role that has one column, without validation."""
        return self._columns[role][0]

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()))[0])

    def __contains__(self, role: str) -> bool:
        return role in self._columns

    def get_header(self, role: str) -> str:
        """Return the table's header for `role`."""
        return ", ".join(part.name for part in self._columns[role])

    def get_first_cell(self, role: str) -> object:
        """Return the first cell of `role`, without validation."""
        return self._columns[role][0][0]

    def format_row_location(self, row: SupportsInt) -> str:
        """Format a location such as "line 7". It may reread the file, so use it for errors only."""
        return self._sheet.format_location(
            int(row if self._data_rows is None else self._data_rows[int(row)])
        )

    def format_source_location(self, row: SupportsInt) -> str:
        """Format a location such as "model.csv, line 7"."""
        return f"{self.name}, {self.format_row_location(row)}"

    def _raise_invalid_cell(
        self, column: pl.Series, is_invalid: pl.Series | Flags, reason: str
    ) -> NoReturn:
        row = int(np.argmax(np.asarray(is_invalid)))
        cell = column[row]
        if cell is None or not str(cell).strip():
            raise DataError(
                f"{self.format_source_location(row)}: {column.name!r} is empty. Fill it in, or "
                "delete the row."
            )
        raise DataError(
            f"{self.format_source_location(row)}: {column.name!r} is {_SHORT_REPR.repr(cell)}, "
            f"{reason}."
        )

    def read_labels(
        self, *roles: str, may_be_blank: Collection[str] = (), decoder: Decoder | None = None
    ) -> tuple[list[Codes], Labels]:
        """Return each role's codes and the shared labels. -1 is a blank in `may_be_blank` roles."""
        groups = [self._columns[role] for role in roles]
        if len(set(map(len, groups))) > 1:
            sizes = " and ".join(f"{len(self._columns[role])} for {role}" for role in roles)
            raise ConfigurationError(f"These roles need equal column counts, not {sizes}.")
        has_containers = not self._sheet.container_roles.isdisjoint(roles)
        decoder = decoder or (decode_written_cells if has_containers else decode_model_cells)
        parts = [encode_columns(columns, decoder) for columns in zip(*groups, strict=True)]
        # Check the few distinct labels first, and scan the cells only if one may be invalid.
        if has_containers or any(_has_invalid_marker(labels) for _, labels in parts):
            for column in itertools.chain(*groups):
                self._check_label_cells(column)
        for index, role in enumerate(roles):
            for column, (codes, _) in zip(groups[index], parts, strict=True):
                if role not in may_be_blank and codes[index].min() < 0:
                    self._raise_invalid_cell(column, codes[index] < 0, "which is not a label")
        label_kind = roles[0].removeprefix("next_")
        for _, labels in parts:
            pair = find_similar_labels(labels) if str in map(type, labels) else None
            if pair:
                logger.warning("%s has both %r and %r. They remain distinct.", self.name, *pair)
        codes, labels = parts[0] if len(parts) == 1 else combine_components(parts)
        return codes, Labels(labels, label_kind)

    def _check_label_cells(self, column: pl.Series) -> None:
        """Reject text that does not identify a unique value, such as an abbreviated array."""
        if not isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
            return
        texts = column.cast(pl.String)
        for text in texts.filter(texts.str.contains_any(INVALID_LABEL_MARKERS)).unique(
            maintain_order=True
        ):
            if reason := describe_label_error(text):
                reason = f"which is {reason}. If this text is the label, prefix an apostrophe"
                self._raise_invalid_cell(texts, texts.eq_missing(text), reason)

    def read_ids(self, role: str) -> pl.Series:
        """Return integer or text ids, as a Polars series since millions may be distinct."""
        parts = [simplify_column(column) for column in self._columns[role]]
        for part in parts:
            if part.has_nulls():
                self._raise_invalid_cell(part, part.is_null(), "which is not an id")
        for part in parts:
            self._check_label_cells(part)
        if len(parts) == 1 and parts[0].dtype.is_integer():
            return parts[0]
        texts = [pl.lit(part).cast(pl.String) for part in parts]
        return pl.select(pl.concat_str(texts, separator=", ") if texts[1:] else texts).to_series()

    def read_numbers(self, role: str, may_be_blank: bool = False) -> Floats:
        """Return finite floats. Probabilities may be ratios, or percentages if the header has %.

        With `may_be_blank`, a blank cell is NaN.
        """
        (column,) = self._columns[role]
        values = self._parse_floats(column)
        if role in ("probability", "propensity"):
            if column.dtype == pl.String and values.has_nulls():
                values = values.fill_null(parse_ratios(column))
            if "%" in column.name:
                values = self._scale_percentages(column, values, sums_to_one=role == "probability")
        array: Floats = values.to_numpy(writable=True)
        is_invalid = ~np.isfinite(array)
        if may_be_blank and is_invalid.any():
            texts = column.cast(pl.String).str.strip_chars().str.to_lowercase()
            is_invalid &= ~texts.is_in(["", "nan"]).fill_null(True).to_numpy()
        if is_invalid.any():
            self._raise_invalid_cell(column, is_invalid, "which is not a finite number")
        return array

    def _scale_percentages(
        self, column: pl.Series, values: pl.Series, sums_to_one: bool
    ) -> pl.Series:
        """Scale a column whose header has %. A workbook stores 50% as 0.5, so it may be scaled.

        With `sums_to_one`, the later check that rows sum to 1 detects a wrong scale.
        """
        has_percent_sign = column.cast(pl.String).str.contains("%").fill_null(False)
        if (values > 1).any():
            return values.zip_with(
                has_percent_sign, pl.select(convert_percent(pl.lit(values))).to_series()
            )
        if not sums_to_one and not has_percent_sign.all():
            reason = "which could be a fraction or a percentage. Put % in the cells, not the header"
            self._raise_invalid_cell(column, ~has_percent_sign, reason)
        return values

    def _parse_floats(self, column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return column.cast(pl.Float64)
        if not isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum):
            self._raise_invalid_cell(column, column.is_not_null(), "which is not a number")
        texts = column.cast(pl.String)
        plain_values = parse_plain_numbers(texts)
        if plain_values is not None:
            return plain_values
        symbols = texts.unique(maintain_order=True).str.extract(r"(\p{Sc})").drop_nulls()
        if symbols.n_unique() > 1:
            is_other_currency = texts.str.extract(r"(\p{Sc})").ne(symbols[0]).fill_null(False)
            self._raise_invalid_cell(
                column, is_other_currency, "in another currency than the rows above. Use one"
            )
        marks = detect_decimal_marks([texts]) or self._decimal_marks
        mark = next(iter(marks)) if len(marks) == 1 else None
        values, ambiguous = parse_numbers(
            texts, mark, self._sheet.prefers_decimal_point and not marks
        )
        if ambiguous.any():
            reason = "which could be a fraction or thousands. Add a decimal place, or drop the mark"
            self._raise_invalid_cell(column, ambiguous, reason)
        return values

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        columns = (self._columns[role][0] for role in NUMBER_ROLES if role in self)
        return detect_decimal_marks(column for column in columns if column.dtype == pl.String)

    def read_flags(self, role: str) -> Flags:
        """Parse true/false, yes/no or 1/0 as booleans. A blank cell is false."""
        (column,) = self._columns[role]
        if column.dtype == pl.Boolean or (
            column.dtype.is_integer() and column.is_between(0, 1).all()
        ):
            return column.cast(bool).fill_null(False).to_numpy(writable=True)
        (codes,), words = encode_columns([column], decode_cells)
        word_values = [_BOOLEAN_BY_WORD.get(str(word).lower(), -1) for word in words]
        values = np.array([*word_values, 0], np.int8)[codes]
        if -1 in word_values:
            self._raise_invalid_cell(
                column, values < 0, "which is neither true nor false. Write 1 or 0"
            )
        return values.view(np.bool_)

    def read_times(self, role: str) -> Array:
        """Return numbers that sort chronologically. Dates become Unix microseconds."""
        (column,) = self._columns[role]
        if column.has_nulls():
            self._raise_invalid_cell(column, column.is_null(), "")
        if isinstance(column.dtype, pl.Categorical | pl.Enum):
            column = column.cast(pl.String)
        if column.dtype == pl.Int32:
            return column.to_numpy(writable=True)
        if column.dtype in (pl.Date, pl.Datetime("ms")):
            column = column.cast(pl.Datetime("us"))
        if column.dtype.is_temporal():
            column = column.to_physical()
        if column.dtype != pl.String and not column.dtype.is_integer():
            return self.read_numbers(role)
        integers = column.cast(pl.Int64, strict=False)
        if not integers.has_nulls():
            return integers.to_numpy(writable=True)
        if column.dtype != pl.String or parse_numbers(column.head(1), ".", True)[0].count():
            return self.read_numbers(role)
        parses = sorted(parse_dates(column), key=pl.Series.null_count)
        if parses[0].has_nulls():
            self._raise_invalid_cell(
                column, parses[0].is_null(), "which is not a date like the others"
            )
        if not parses[1].has_nulls() and not parses[0].equals(parses[1]):
            reason = "where the day or the month could come first. Write dates as YYYY-MM-DD"
            self._raise_invalid_cell(column, parses[0] != parses[1], reason)
        return parses[0].to_numpy(writable=True)


def _has_invalid_marker(labels: Sequence[Label]) -> bool:
    if isinstance(labels, range):
        return False
    text = "".join(label for label in labels if type(label) is str)
    return any(marker in text for marker in INVALID_LABEL_MARKERS)


def _find_data_rows(columns: list[pl.Series]) -> pl.Series | None:
    """Return the indices of rows that are neither blank nor repeated headers, or None if all."""
    rows = None
    for column in sorted(columns, key=lambda column: not column.dtype.is_numeric()):
        cells = column if rows is None else column.gather(rows)
        if isinstance(cells.dtype, pl.String | pl.Categorical):
            cells = cells.cast(pl.String).str.strip_chars()
            is_blank = cells.is_in(["", column.name.strip()]).fill_null(True)
        else:
            is_blank = cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()
        rows = is_blank.arg_true() if rows is None else rows.filter(is_blank)
        if rows.is_empty():
            return None
    return pl.Series(np.delete(np.arange(len(columns[0])), np.asarray(rows)))
