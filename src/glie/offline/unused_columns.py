"""Reject a log if a column that could change the result has no role and is not ignored.

Such a column could be part of the state, an ending flag, the episode id or the time. No statistic
can rule that out, so a column is exempt only if it adds no information to those that have roles.
"""

import shlex
from collections.abc import Sequence

import numpy as np
import polars as pl

from glie.core.arrays import Array
from glie.core.errors import ConfigurationError, DataError, GlieError
from glie.io.label_encoding import simplify_column
from glie.io.reader import TableReader
from glie.io.roles import Columns, find_headers, is_default_header
from glie.offline.ordering import OrderedRows

Ignore = bool | str | Sequence[str]
"""The headers to ignore, or True for all that have no role."""


def list_unused_headers(ordered: OrderedRows, columns: Columns | None) -> list[str]:
    """Return the headers with no role, including a one-step log's time unless `columns` has it."""
    rows = ordered.rows
    if "time" in rows and "time" not in (columns or {}) and ordered.last.all():
        return [*rows.unused_headers, rows.get_header("time")]
    return rows.unused_headers


def find_undeclared_headers(ordered: OrderedRows, unused: list[str], ignore: Ignore) -> list[str]:
    """Return the `unused` headers that are not in `ignore` or defaults of a disabled role."""
    rows = ordered.rows
    if ignore is True:
        return []
    names = [ignore] if isinstance(ignore, str) else ignore or []
    if not isinstance(names, Sequence):
        raise ConfigurationError(
            f"ignore must be True, a header or a list of headers, not {ignore!r}."
        )
    ignored: set[str] = set()
    for name in names:
        headers = find_headers(name, unused)
        if not headers:
            raise ConfigurationError(
                f"ignore has {name!r}, which is not one of the columns of {rows.name} that have "
                f"no role: {format_headers(unused) or 'none'}. To remove a column's role, "
                "give --column ROLE= with no name (in Python, columns={ROLE: None})."
            )
        ignored.update(headers)
    # Choosing a column for one of reward and cost disables the other.
    disabled_roles = [*ordered.options.absent_roles, "cost" if "reward" in rows else "reward"]
    return [
        header
        for header in unused
        if header not in ignored
        and not any(is_default_header(header, role) for role in disabled_roles)
    ]


def format_headers(headers: Sequence[str]) -> str:
    return ", ".join(map(repr, headers))


def check_unused_columns(ordered: OrderedRows, headers: Sequence[str]) -> None:
    """Raise one error that names all the `headers` that could change the result."""
    rows = ordered.rows
    absent_roles = ordered.options.absent_roles
    is_unconfounded = "propensity" in rows or "state" in absent_roles
    if ordered.one_step and "episode" in absent_roles and is_unconfounded:
        return
    if "time" in rows and "propensity" in rows:
        # Logged propensities already account for a policy that changes over time.
        headers = [header for header in headers if header != rows.get_header("time")]
    relevant = [header for header in headers if not _is_redundant(ordered, header)]
    if not relevant:
        return
    predicate = "has" if "state" in rows else "has no state column, and has"
    flags = " ".join(f"--ignore {shlex.quote(header)}" for header in relevant)
    structure_roles = (
        "or group the rows (episode; time has no effect while each row is its own episode)"
        if ordered.last.all()
        else "or group or order the rows (episode, time)"
    )
    raise DataError(
        f"{rows.name} {predicate} {format_headers(relevant)} with no role. That could change the "
        "result: a column may have influenced the decisions (role state, which takes several "
        f"columns), mark endings (terminated, truncated), {structure_roles}. "
        "Give a role with --column ROLE=NAME (in Python, columns={ROLE: NAME}). Ignore "
        f"the rest with {flags} (ignore={relevant!r}), or all with --ignore alone (ignore=True)."
    )


def _is_redundant(ordered: OrderedRows, header: str) -> bool:
    rows = ordered.rows
    try:
        cells = (
            rows.read_unused_column(header)
            if header in rows.unused_headers
            else rows.get_cells("time")
        )
        column = simplify_column(cells)
    except GlieError:
        return False
    if column.dtype == pl.String:
        column = column.str.strip_chars().str.normalize("NFC").fill_null("")
    if column.n_unique() == 1 or _is_counter(ordered, column):
        return True
    hashes = column.hash().to_numpy()[ordered.get_source_rows()]
    return any(_is_function_of(hashes, key) for key in _list_redundancy_keys(ordered, header))


def _is_counter(ordered: OrderedRows, column: pl.Series) -> bool:
    """Whether `column` is the row number, or the step number within each episode."""
    if not column.dtype.is_integer() or column.has_nulls():
        return False
    values = column.to_numpy()
    if (np.diff(values) == 1).all():
        return True
    offsets = values[ordered.get_source_rows()] - ordered.compute_step_indices()
    return bool((offsets == offsets[0]).all())


def _list_redundancy_keys(ordered: OrderedRows, header: str) -> list[Array]:
    """Return arrays of per-row codes. A column that is a function of one of them is redundant."""
    rows = ordered.rows
    columns = ordered.columns
    keys: list[Array] = []
    if "terminated" in rows and "truncated" in rows:
        keys.append(2 * columns["terminated"] + columns["truncated"])
        keys.append(np.roll(ordered.last, 1).astype(np.int8))
    elif header in rows.unused_headers and _is_boolean(rows, header):
        return keys  # It could be the missing ending flag, whatever it is a function of.
    is_ordered = "time" in rows or "next_state" in rows or "time" in ordered.options.absent_roles
    if is_ordered or ordered.last.all():
        keys.append(columns["state"])
        # Without propensities, a function of the action could be what determined the action.
        if "propensity" in rows:
            keys.append(ordered.compute_pair_codes())
    return keys


def _is_boolean(rows: TableReader, header: str) -> bool:
    try:
        rows.with_role(header, "terminated").read_flags("terminated")
    except GlieError:
        return False
    return True


def _is_function_of(values: Array, key: Array) -> bool:
    value_by_key = np.empty(int(key.max()) + 1, values.dtype)
    value_by_key[key] = values
    return bool(np.array_equal(value_by_key[key], values))
