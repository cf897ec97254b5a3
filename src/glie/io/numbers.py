"""Parse formatted numbers: 1,234.5 and 1.234,5, 12%, $3, and (4) or −4 for a negative."""

from collections.abc import Iterable

import polars as pl

_CURRENCY = r"\p{Sc}"
_SPACING = r"[\s'’]"
_AMBIGUOUS_PATTERN = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"


def _build_number_pattern(point: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(([{group} ][0-9]{{2}})*[{group} ][0-9]{{3}})+"
    return rf"^(({grouped}|[0-9]+)([{point}][0-9]*)?|[{point}][0-9]+)([eE][+-]?[0-9]+)?$"


_NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


def _split_number_parts(texts: pl.Series) -> pl.DataFrame:
    """Split each cell into its digits, a negative flag and a percent flag."""
    text = pl.first().str.normalize("NFKC").str.replace_all("[−–]", "-")
    # A symbol between digits is kept, so that parsing fails: 1€50 is not 150.
    without_currency = text.str.replace(rf"^([^0-9]*){_CURRENCY}|{_CURRENCY}([^0-9]*)$", "$1$2")
    without_currency = without_currency.str.strip_chars()
    # (4) is negative, but (4,) is a tuple.
    digits = without_currency.str.replace(r"^\((.*[^,])\)$|^[+-](.*)$|^(.*)-$", "$1$2$3")
    digits = digits.str.strip_chars_end("% ")
    return texts.to_frame().select(
        digits=digits.str.strip_chars().str.replace_all(_SPACING, " "),
        negative=without_currency.str.contains(r"^\(.*\)$|^-|-$"),
        percent=without_currency.str.contains("%", literal=True),
    )


def detect_decimal_marks(columns: Iterable[pl.Series]) -> set[str]:
    """Return the separators that some cell proves to be decimal: 0,5 does and 1,234 does not."""
    marks = set()
    for texts in columns:
        digits = _split_number_parts(texts.unique())["digits"]
        point, comma = (digits.str.contains(_NUMBER_PATTERNS[mark]) for mark in ".,")
        marks |= {
            mark
            for mark, is_exclusive in ((".", point & ~comma), (",", comma & ~point))
            if is_exclusive.any()
        }
    return marks


def parse_plain_numbers(texts: pl.Series) -> pl.Series | None:
    """Parse unformatted numbers whose first rows determine the decimal mark, else return None."""
    marks = detect_decimal_marks([texts.head(1000)])
    if len(marks) > 1 or texts.str.contains_any(list({".", ","} - marks)).any():
        return None
    values = texts.str.strip_chars().str.replace(",", ".", literal=True).cast(float, strict=False)
    return None if values.has_nulls() else values


def parse_numbers(
    texts: pl.Series, mark: str | None, prefers_decimal_point: bool
) -> tuple[pl.Series, pl.Series]:
    """Return the values (null where parsing fails) and a mask of the ambiguous cells.

    `mark` is the decimal mark. If it is None, cells such as 1,234 are ambiguous, except that
    1.234 is a fraction with `prefers_decimal_point`.
    """
    distinct = texts.drop_nulls().unique()
    parts = _split_number_parts(distinct)
    digits = pl.col("digits")

    def parse_digits(point: str) -> pl.Expr:
        ungrouped = digits.str.replace_all("[ ,]" if point == "." else "[ .]", "").str.replace(
            ",", "."
        )
        return pl.when(digits.str.contains(_NUMBER_PATTERNS[point])).then(
            ungrouped.cast(pl.Float64, strict=False)
        )

    magnitude = (
        pl.coalesce(parse_digits(","), parse_digits("."))
        if mark == ","
        else pl.coalesce(parse_digits("."), parse_digits(","))
    )
    magnitude = pl.when("percent").then(convert_percent(magnitude)).otherwise(magnitude)
    ambiguous = digits.str.contains(_AMBIGUOUS_PATTERN) & (mark is None)
    if prefers_decimal_point:
        ambiguous &= digits.str.contains(",")
    result = parts.select(
        value=pl.when("negative").then(-magnitude).otherwise(magnitude), ambiguous=ambiguous
    )
    indices = texts.cast(pl.Enum(distinct)).to_physical()
    return result["value"].gather(indices), result["ambiguous"].gather(indices).fill_null(False)


def parse_ratios(texts: pl.Series) -> pl.Series:
    """Parse cells such as 1/3. Any other cell gives null."""
    parts = texts.str.extract_groups(r"^\s*([0-9]+)\s*/\s*([0-9]+)\s*$").struct.unnest()
    numerator, denominator = parts.cast(pl.Float64)
    return numerator / denominator


def convert_percent(value: pl.Expr) -> pl.Expr:
    """Divide by 100 and round, so that 33.3% gives 0.333 and not 0.33299999999999996."""
    return (value / 100).round_sig_figs(15)
