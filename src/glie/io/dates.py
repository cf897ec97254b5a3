"""Parse dates and times in common formats."""

import polars as pl

_UNAMBIGUOUS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%B %d %Y", "%d-%B-%Y"]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y"]
_TIME_FORMATS = [
    " %H:%M:%S",
    "T%H:%M:%S",
    "",
    " %H:%M:%S%.f",
    " %H:%M",
    " %I:%M:%S%.f %p",
    " %I:%M %p",
]
_YEAR_1000_MICROSECONDS = -30_610_224_000 * 10**6
_ZONED_TIME_FORMATS = [" %H:%M:%S%.f%#z", " %H:%M%#z"]


def parse_dates(texts: pl.Series) -> list[pl.Series]:
    """Return day-first and month-first parses, as Unix microseconds. Failures are null."""
    unambiguous = _parse_with_formats(texts, ["%Y-%m-%d"])
    if unambiguous.null_count() == 0:
        return [unambiguous, unambiguous]
    normalized = (
        texts.str.replace_all(r"[\s,]+", " ")
        .str.strip_chars()
        .str.replace(r"(\d)T(\d)", "$1 $2")
        .str.replace(r" ?(UTC|GMT)$", "Z")
        .str.replace(r"(\d) ([+-]\d\d:?\d\d)$", "$1$2")
        .str.replace(r"^(\d\d?:\d\d)", "1970-01-01 $1")
        .str.replace(r"^(\d{4}-\d\d)$", "$1-01")
    )
    # Two-digit years pivot as in POSIX: 69 is 1969, and 68 is 2068.
    for century, years in (("19", r"69|[7-9]\d"), ("20", r"\d\d")):
        short_year = rf"^(\d\d?[./ -](?:\d\d?|[A-Za-z]+)[./ -])({years})( |$)"
        normalized = normalized.str.replace(short_year, f"${{1}}{century}${{2}}${{3}}")
    year_first = normalized.str.contains(r"^\d{4}")
    unambiguous = _parse_with_formats(normalized.set(~year_first, None), _UNAMBIGUOUS[:3])
    year_last = normalized.set(year_first, None)
    unambiguous = unambiguous.fill_null(_parse_with_formats(year_last, _UNAMBIGUOUS[3:]))
    return [
        unambiguous.fill_null(_parse_with_formats(year_last, date_formats))
        for date_formats in (_DAY_FIRST, _MONTH_FIRST)
    ]


def _parse_with_formats(texts: pl.Series, date_formats: list[str]) -> pl.Series:
    """Repeatedly apply a format that matches a sample of the unparsed cells, until none does."""
    result = pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
    unparsed_rows = texts.is_not_null().arg_true()
    patterns = [
        date_format + time_format
        for date_format in date_formats
        for time_format in _TIME_FORMATS + _ZONED_TIME_FORMATS
    ]
    while not unparsed_rows.is_empty():
        unparsed = texts.gather(unparsed_rows)
        sample = unparsed.gather_every(len(unparsed) // 1000 + 1)
        pattern = next(
            (candidate for candidate in patterns if _parse_timestamps(sample, candidate).count()),
            None,
        )
        if pattern is None:
            break
        timestamps = _parse_timestamps(unparsed, pattern)
        result.scatter(unparsed_rows, timestamps)
        unparsed_rows = unparsed_rows.filter(timestamps.is_null())
    return result


def _parse_timestamps(texts: pl.Series, pattern: str) -> pl.Series:
    timestamps = texts.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    # %Y also takes one or two digits, which would put 01-02-24 in the year 1.
    microseconds = timestamps.cast(pl.Int64)
    return microseconds.set((microseconds < _YEAR_1000_MICROSECONDS).fill_null(False), None)
