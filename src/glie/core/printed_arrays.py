"""Arrays, lists and dicts from their printed form, which is how pandas writes them to CSV."""

import ast
import re
from typing import Any

_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_CONSTRUCTOR = r"\b(?:array|tensor|list|np\.\w+)\("
_ARRAY_START = re.compile(rf"\[|\{{|{_CONSTRUCTOR}|\(.*(?:\[|\bnp\.)", re.DOTALL)
_TOKEN = re.compile(
    rf"""
      (?P<string>{_STRING})
    | (?P<constructor>{_CONSTRUCTOR})
    | (?P<keyword>,\s*(?:dtype=(?:{_STRING}|[\w.]+)|shape=\([\d,\s]*\)))
    | (?P<true>\b(?:np\.True_|true)\b) | (?P<false>\b(?:np\.False_|false)\b) | (?P<null>\bnull\b)
    | (?P<separator>(?<=[\w.'"\])])\s+(?=[\w'"\[(]|[+-]\d))
    """,
    re.VERBOSE,
)
_REPLACEMENTS = {
    "constructor": "(",
    "keyword": "",
    "true": "True",
    "false": "False",
    "null": "None",
    "separator": ",",
}
_ELLIPSIS = re.compile(r"(?:[\d.\]')]|True|False|None|nan|inf),?\s+(?:\.\.\.|…)[,\s\]]")


def may_be_array(text: str) -> bool:
    """A fast test that `parse_array` could succeed."""
    return _ARRAY_START.match(text) is not None


def parse_array(text: str) -> Any:
    """Return the list, tuple or dict that Python, NumPy or JSON prints as `text`, or None."""
    if not may_be_array(text) or is_abbreviated(text):
        return None
    source = _TOKEN.sub(lambda token: _REPLACEMENTS.get(token.lastgroup or "", token[0]), text)
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list | tuple | dict) else None


def is_abbreviated(text: str) -> bool:
    """Whether `text` holds an array that was printed with an ellipsis in place of some items."""
    if "..." not in text and "…" not in text:
        return False
    items = re.sub(_STRING, "''", text).partition("[")[2]
    return _ELLIPSIS.search(items) is not None
