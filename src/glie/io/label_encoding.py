"""Columns of labels as integer codes. A blank cell has the code -1."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glie.core.arrays import Array
from glie.core.labels import Label
from glie.io.cells import encode_cell

Codes = NDArray[np.int32]
Decoder = Callable[[Sequence[str]], list[Label]]
EncodedColumns = tuple[list[Codes], Sequence[Label]]
"""The codes of each column, and the labels that they share."""
_PLAIN_TEXT = r"^[A-Za-z](?:[ -~]*[!-(*-~])?$"
"""Text that decodes to itself. It skips the decoder, which costs a microsecond per cell."""


def create_categorical_dtype() -> pl.Categorical:
    """Return a dtype with private categories. Polars' default categories are process-wide."""
    return pl.Categorical(pl.Categories.random())


def encode_columns(columns: Sequence[pl.Series], decoder: Decoder) -> EncodedColumns:
    """Encode columns with shared labels: numbers sorted, others in order of first appearance."""
    keys, distinct_keys, cells = zip(*map(_factorize, columns), strict=True)
    indices, labels = _assign_label_indices([simplify_column(column) for column in cells], decoder)
    codes = []
    for key, distinct_key, label_indices in zip(keys, distinct_keys, indices, strict=True):
        if key.dtype == pl.Int32 and np.array_equal(distinct_key, label_indices):
            codes.append(key.fill_null(-1).to_numpy(writable=True))
            continue
        table = np.full(distinct_key.max(initial=0) + 2, -1, np.int32)
        table[distinct_key] = label_indices
        codes.append(table.take(key.fill_null(len(table) - 1).to_numpy()))
    return codes, labels


def _factorize(column: pl.Series) -> tuple[pl.Series, Array, pl.Series]:
    """Return a small integer key per cell, the distinct keys, and the cell for each of those."""
    if not isinstance(column.dtype, pl.Categorical):
        column = simplify_column(column)
    if column.dtype.is_integer() and column.count():
        low, high = (int(bound) for bound in (column.min(), column.max()))  # type: ignore[arg-type]
        if high - low < min(4 * len(column), 2**31 - 1):
            keys = column - low if low else column
            is_present = np.zeros(high - low + 1, np.bool_)
            for chunk in keys.drop_nulls().get_chunks():
                is_present[chunk.to_numpy()] = True
            return keys, np.flatnonzero(is_present), pl.Series(np.flatnonzero(is_present) + low)
    if not isinstance(column.dtype, pl.String | pl.Categorical):
        cells = column.drop_nulls().unique().sort()
        return column.rank("dense"), np.arange(1, len(cells) + 1), cells
    column = column.cast(create_categorical_dtype()) if column.dtype == pl.String else column
    cells = column.head(1 << 16).drop_nulls().unique(maintain_order=True)
    if (column.to_physical() >= len(cells)).any():
        cells = column.drop_nulls().unique(maintain_order=True)
    return column.to_physical(), cells.to_physical().to_numpy(), cells.cast(pl.String)


def _assign_label_indices(
    cells: list[pl.Series], decoder: Decoder
) -> tuple[list[Array], Sequence[Label]]:
    """Return the label index of each distinct cell, by column, and the labels."""
    if any(column.dtype.is_integer() for column in cells):
        cells = [_strip_float_suffix(column) for column in cells]
    split_points = np.cumsum([len(column) for column in cells[:-1]], dtype=np.int64)
    if len({column.dtype for column in cells}) > 1:
        cells = [_cast_to_text(column) for column in cells]
    joined = pl.concat([column.alias("cell") for column in cells])
    if joined.dtype == pl.String and _has_significant_padding(cells):
        escaped = [encode_cell(text) if text else text for text in joined]
        joined = pl.Series(escaped, dtype=pl.String)
    if joined.dtype != pl.String:
        values, indices = np.unique(joined.to_numpy(), return_inverse=True)
        is_consecutive = joined.dtype.is_integer() and np.all(np.diff(values) == 1)
        if is_consecutive and len(values) and values[-1] < 2**62:
            return np.split(indices, split_points), range(int(values[0]), int(values[-1]) + 1)
        return np.split(indices, split_points), values.tolist()
    texts = joined.filter(joined.str.strip_chars() != "").unique(maintain_order=True)
    decoded = texts.to_list()
    needs_decoding = (
        ~texts.str.contains(_PLAIN_TEXT) | texts.is_in(["True", "False", "None"])
    ).arg_true()
    for index, label in zip(
        needs_decoding.to_list(), decoder(texts.gather(needs_decoding).to_list()), strict=True
    ):
        decoded[index] = label
    labels = list(dict.fromkeys(decoded))  # Cells that differ only in their padding are one label.
    if all(type(label) in (int, float, bool) for label in labels):
        labels.sort()
    indices = np.arange(len(decoded))
    if labels != decoded:
        index_by_label = {label: i for i, label in enumerate(labels)}
        indices = np.array([index_by_label[label] for label in decoded])
    codes = joined.replace_strict(texts, indices, default=-1, return_dtype=pl.Int64)
    return np.split(codes.to_numpy(), split_points), labels


def _has_significant_padding(cells: list[pl.Series]) -> bool:
    """Whether all labels have one width and stripping would merge some, as "X  " and " X "."""
    columns = [column.filter(column != "").alias("cell") for column in cells]
    texts = pl.concat(columns)
    if texts.str.len_chars().n_unique() > 1 or texts.str.starts_with("'").any():
        return False
    return any(column.str.strip_chars().n_unique() < len(column) for column in columns)


def compute_typo_keys(labels: Iterable[Label]) -> pl.Series:
    """Return equal keys for labels that differ only in case, spaces, or a final "." or ".0"."""
    texts = [str(label).encode(errors="backslashreplace").decode() for label in labels]
    keys = pl.Series(texts, dtype=pl.String).str.normalize("NFKC")
    keys = keys.str.to_lowercase().str.replace_all(r"\s", "")
    return keys.str.strip_suffix(".0").str.strip_suffix(".")


def find_similar_labels(labels: Sequence[Label]) -> tuple[Label, Label] | None:
    keys = compute_typo_keys(labels).hash()
    if keys.n_unique() == len(keys):
        return None
    first, second = (keys == keys.filter(keys.is_duplicated())[0]).arg_true()[:2]
    return labels[first], labels[second]


def simplify_column(column: pl.Series) -> pl.Series:
    """Cast to integers if every cell is an integer, else to floats, booleans or text."""
    if column.dtype in (pl.Boolean, pl.Int32):
        return column
    if column.dtype.is_float():
        column = column.cast(pl.Float64).fill_nan(None)
        integers = column.cast(pl.Int64, strict=False)
        return integers if integers.eq_missing(column).all() else column
    cells = column if column.dtype.is_integer() else _cast_to_text(column)
    for part in (cells.head(100), cells):
        integers = part.cast(pl.Int64, strict=False)
        if integers.null_count() > part.null_count():
            return _cast_to_text(cells)
    if cells.dtype == pl.String:
        # 007, +7 and -0 stay text. They all sort before "1".
        padded_candidates = cells.filter(cells < "1").unique()
        return (
            integers
            if padded_candidates.cast(pl.Int64).cast(pl.String).equals(padded_candidates)
            else cells
        )
    return integers


def _strip_float_suffix(column: pl.Series) -> pl.Series:
    """pandas writes integers as 1.0, 2.0 in a column with nulls, so strip the suffix."""
    if column.dtype == pl.String and column.str.ends_with(".0").all():
        integers = simplify_column(column.str.strip_suffix(".0"))
        return integers if integers.dtype.is_integer() else column
    return column


def _cast_to_text(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.Boolean, pl.Binary, pl.Duration):
        cells = [None if value is None else encode_cell(value) for value in column.to_list()]
        return pl.Series(column.name, cells, dtype=pl.String)
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def combine_components(parts: Sequence[EncodedColumns]) -> EncodedColumns:
    """Combine encoded components into tuple labels. Any blank component gives the code -1."""
    components = [np.concatenate(codes) for codes, _ in parts]
    is_complete = np.logical_and.reduce([component >= 0 for component in components])
    if not is_complete.all():
        components = [component[is_complete] for component in components]
    ranks = components[0]
    label_count = 0
    for component, (_, labels) in zip(components[1:], parts[1:], strict=True):
        (ranks,), distinct = encode_columns(
            [pl.Series(ranks.astype(np.int64) * len(labels) + component)], list
        )
        label_count = len(distinct)
    example_rows = np.empty(label_count, np.int64)
    example_rows[ranks] = np.arange(len(ranks))
    items = (
        map(labels.__getitem__, component[example_rows].tolist())
        for component, (_, labels) in zip(components, parts, strict=True)
    )
    codes = np.full(len(is_complete), -1, np.int32)
    codes[is_complete] = ranks
    return np.split(codes, len(parts[0][0])), list(zip(*items, strict=True))
