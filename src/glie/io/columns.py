"""Convert columns of any pandas or Polars type to numbers, booleans, times or text."""

import collections
import datetime
import decimal
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from glie.core.labels import Label, to_json_label
from glie.io.cells import encode_cell

_SCALAR_TYPES = frozenset({int, float, str, bool, type(None)})
_CONTAINER_TYPES = (list, set, frozenset, Mapping, collections.deque)


def convert_pandas_column(column: Any, is_scalar: bool) -> pl.Series:
    """Convert a pandas Series. Polars' own conversion needs pyarrow for anything but numbers.

    A column with arrays, lists or dicts has the type `pl.Object`. With `is_scalar`, any object
    column that is not all text has that type too.
    """
    if hasattr(column.dtype, "pyarrow_dtype"):
        array = column.array.__arrow_array__()
        if column.dtype.kind in "biufmMU":
            return pl.Series(array)
        # Polars does not import every Arrow type: decimal256 and list_view fail.
        column = type(column)(array.to_pylist(), dtype=object)
    dtype = column.dtype
    if getattr(dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if dtype.kind in "mM":
        return pl.Series(column.dt.as_unit("us").to_numpy())
    if dtype.kind in "iu" and column.hasnans:
        # NumPy would hold the nulls as NaN, and float64 merges integers above 2**53.
        integers = pl.Series(column.fillna(0).to_numpy())
        return integers.set(pl.Series(column.isna().to_numpy()), None)
    if dtype.kind in "biuf" and (values := column.to_numpy()).dtype != object:
        return pl.Series(values.astype(np.float64) if values.dtype == np.longdouble else values)
    if str(dtype) == "object":
        cell_types = set(map(type, column.to_numpy()))
        if any(map(_is_container_type, cell_types)) or (is_scalar and cell_types != {str}):
            return _convert_objects(column)
    try:
        codes, distinct = column.factorize()
    except TypeError:  # A cell is unhashable, as a tuple of arrays is.
        return flatten_column(_convert_objects(column), is_scalar)
    texts = pl.Series([*map(format_cell, distinct), None], dtype=pl.String)
    return texts.gather(codes % len(texts))


def has_containers(column: pl.Series) -> bool:
    """Whether `flatten_column` has to convert this column cell by cell."""
    return _get_storage(column).dtype.is_nested() or column.dtype == pl.Object


def flatten_column(column: pl.Series, is_scalar: bool) -> pl.Series:
    """Write each array, list or dict as the text of a tuple, with every item in it.

    With `is_scalar`, an array of one item is that item, as vectorised environments return them.
    """
    column = _get_storage(column)
    if column.dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "$1")
    if not has_containers(column):
        return column
    values = map(_freeze_cell, column.to_list())
    format_value = functools.cache(format_scalar if is_scalar else format_cell)
    texts = [None if value is None else format_value(value) for value in values]
    return pl.Series(column.name, texts, dtype=pl.String)


def format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, decimal.Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return encode_cell(_freeze_cell(value)) if isinstance(value, tuple) else str(value)


def format_scalar(value: object) -> str:
    """Format a scalar. Floats use exponent notation, so that 1.234 is never read as 1234."""
    while isinstance(value, tuple) and len(value) == 1:
        (value,) = value
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.17e}"
    return format_cell(value)


def _convert_objects(column: Any) -> pl.Series:
    return pl.Series(column.to_numpy(na_value=None).tolist(), dtype=pl.Object)


def _get_storage(column: pl.Series) -> pl.Series:
    """Unwrap an Arrow extension type, such as a tensor."""
    return column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column


def _is_container_type(cell_type: type) -> bool:
    is_array = hasattr(cell_type, "__array__") and not issubclass(cell_type, np.generic)
    return is_array or hasattr(cell_type, "toarray") or issubclass(cell_type, _CONTAINER_TYPES)


def _freeze_cell(value: Any) -> Label:
    """Like `freeze_label`, but accept any library's arrays, and always return a hashable value."""
    if type(value) in _SCALAR_TYPES or isinstance(value, decimal.Decimal | datetime.date):
        return value
    if hasattr(value, "toarray"):
        value = value.toarray()
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple | collections.deque):
        is_flat = _SCALAR_TYPES.issuperset(map(type, value))
        return tuple(value if is_flat else map(_freeze_cell, value))
    return to_json_label(frozenset(value) if isinstance(value, set) else value)
