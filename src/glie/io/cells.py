"""Encode labels as cell text that round-trips and that spreadsheets do not convert."""

import ast
import json
import re
import unicodedata
from collections.abc import Sequence

from glie.core.labels import OBJECT_ADDRESS, Label, freeze_label, to_json_label
from glie.core.printed_arrays import is_abbreviated, may_be_array, parse_array

OTHER_STATES = "(any other)"
"""The state of a policy's last row, which gives the action for states that it does not list."""

_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_SPREADSHEET_CONVERTIBLE = re.compile(
    rf"""
      | [=+\-@\s].* | .*\s                                    # empty, a formula, or padded
      | [$€£¥.,]* \d [\d\s.,:/+\-%$€£¥etz]* (?:[ap]m)?        # a number, a date or a time
      | \( [\d.]+ \)                                          # accounting notation
      | \d+ [-/.\s]* {_MONTH} [\d\s,:/\-]* | {_MONTH} [-/.\s]* \d [\d\s,:/\-]*
      | true | false | \#n/a | \#[\w/]+[!?] | {re.escape(OTHER_STATES)}
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_INTEGER = r"(?:0|-?[1-9][0-9]{0,99})"
_INTEGER_PATTERN = re.compile(_INTEGER)
_ITEM = rf"""(?:{_INTEGER}|'[^'"\\(),\x00-\x1f]*')"""
_JSON_COMPATIBLE = re.compile(rf"{_INTEGER}|\({_ITEM}(?:, {_ITEM})+\)")
_TO_JSON_TABLE = str.maketrans("()'", '[]"')
_LITERAL = re.compile(r"\(.*\)|-?[0-9][0-9.e+\-]*|True|False|None", re.DOTALL)
_UNWRITABLE = re.compile(r"[\x00\ud800-\udfff]")
"""A NUL marks a file as binary, and UTF-8 cannot encode a surrogate."""
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)")
INVALID_LABEL_MARKERS = ["#", "...", "…", " at 0x"]
"""Any text that `describe_label_error` rejects contains one of these."""


def describe_label_error(text: str) -> str | None:
    """Return why `text` does not identify a unique value, or None if it does."""
    text = text.strip()
    if text.startswith("'"):
        return None
    if _SPREADSHEET_ERROR.fullmatch(text):
        return "a spreadsheet error. Fix the formula, or delete the row"
    if is_abbreviated(text):
        return (
            "an array printed with an ellipsis, so different arrays have the same text. Pass the "
            "data frame itself, save it as Parquet, or convert each array with .tolist() first"
        )
    if OBJECT_ADDRESS.search(text):
        return "an object's address, not its value. Use numbers, text or tuples"
    return None


def _needs_apostrophe(text: str) -> bool:
    """Whether `text` needs a leading apostrophe. Existing ones are ignored, for a 1:1 encoding."""
    unescaped = text.lstrip("'")
    if _SPREADSHEET_CONVERTIBLE.fullmatch(unescaped) or not unicodedata.is_normalized(
        "NFC", unescaped
    ):
        return True
    is_literal = _parse_literal(unescaped) is not unescaped or parse_array(unescaped) is not None
    return is_literal or describe_label_error(unescaped) is not None


def _format_literal(label: Label) -> str:
    """Return `repr(label)`. A string is parenthesized, to differ from a label with quotes."""
    return f"({label!r})" if isinstance(label, str) else repr(label)


def _parse_literal(text: str) -> Label:
    """Return the value whose `_format_literal` is exactly `text`, or `text` if there is none."""
    if _LITERAL.fullmatch(text):
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return text
        is_plain_text = isinstance(value, str) and not _UNWRITABLE.search(value)
        if not is_plain_text and _format_literal(freeze_label(to_json_label(value))) == text:
            return value
    return text


def encode_cell(label: Label) -> str:
    """Encode a label. Text that a spreadsheet would evaluate or convert gets an apostrophe."""
    if type(label) is not str:
        label = freeze_label(to_json_label(label))
        if not isinstance(label, str):
            return repr(label)
    if _UNWRITABLE.search(label):
        return _format_literal(label)
    return f"'{label}" if _needs_apostrophe(label) else label


def decode_cell(text: str) -> Label:
    """Decode an integer as an int, and other text without its padding or escaping apostrophe."""
    text = text.lstrip(" ")
    if text.startswith("'") and _needs_apostrophe(text[1:]):
        return text[1:]
    if "\\" in text:
        value = _parse_literal(text)
        if value is not text and isinstance(value, str):
            return value
    # Composed and decomposed accents look identical, so they must give the same label.
    text = unicodedata.normalize("NFC", text.strip())
    return int(text) if _INTEGER_PATTERN.fullmatch(text) else text


def decode_cells(texts: Sequence[str]) -> list[Label]:
    return list(map(decode_cell, texts))


def decode_written_cells(texts: Sequence[str]) -> list[Label]:
    """Invert the cell encoding, including tuples, floats and booleans. Arrays become tuples."""
    if all(map(_JSON_COMPATIBLE.fullmatch, texts)):  # A single JSON parse is ten times as fast.
        values = json.loads(f"[{','.join(texts).translate(_TO_JSON_TABLE)}]")
        return [tuple(value) if type(value) is list else value for value in values]
    labels = decode_cells(texts)
    scalars: dict[int, Label] = {}
    for index, text in enumerate(map(str.strip, texts)):
        if type(labels[index]) is not str:
            continue
        value = _parse_literal(text)
        if value is text and (array := parse_array(text)) is not None:
            value = freeze_label(to_json_label(freeze_label(array)))
        if isinstance(value, tuple):
            labels[index] = value
        elif not isinstance(value, str):
            scalars[index] = value
    parsed = [scalars.get(index, label) for index, label in enumerate(labels)]
    # 1, 1.0 and True are equal in Python. Keep the text if parsing would merge labels.
    return parsed if len(set(parsed)) >= len(set(labels)) else labels


def needs_escaping(label: Label) -> bool:
    """Whether `label` must be encoded as cell text to round-trip through a typed column."""
    if type(label) is not str:
        return type(label) not in (int, float, bool)
    is_unreadable = not label or _UNWRITABLE.search(label) or describe_label_error(label)
    return bool(is_unreadable) or decode_written_cells([label]) != [label]


def decode_model_cells(texts: Sequence[str]) -> list[Label]:
    """Decode cells as text or int. All printed forms of one array map to the first form."""
    labels = decode_cells(texts)
    if not any(may_be_array(text.strip()) for text in texts):
        return labels
    first_texts: dict[Label, Label] = {}
    return [
        first_texts.setdefault(value, label) if isinstance(value, tuple) else label
        for value, label in zip(decode_written_cells(texts), labels, strict=True)
    ]
