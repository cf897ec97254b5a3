"""The settings of a grid map, each a line such as `slip: 0.2` or `T: -5 end`."""

import dataclasses
import re
from typing import NamedTuple

from glie.core.errors import DataError, format_suggestion, validate_float, validate_integer

_CARDINAL_MOVES = ("up", "right", "down", "left")
_KING_MOVES = (*_CARDINAL_MOVES, "up-right", "down-right", "down-left", "up-left")
_MOVE_SETS = {
    "four": _CARDINAL_MOVES,
    "4": _CARDINAL_MOVES,
    "king": _KING_MOVES,
    "kings": _KING_MOVES,
    "8": _KING_MOVES,
}
_BOOLEAN_BY_WORD = {
    "yes": True,
    "true": True,
    "on": True,
    "no": False,
    "false": False,
    "off": False,
}

FLOOR = "."
WALL = "#"
START = "S"
GOAL = "G"
CLIFF = "C"
HOLE = "H"
SYMBOLS = ".F#SGCH"
"""F is floor too, as in FrozenLake's maps."""
SETTINGS = (
    *("title", "gamma", "time limit", "step", "goal", "cliff", "hole", "bump"),
    *("moves", "stay", "slip", "wind", "gusts"),
)


class CustomSymbol(NamedTuple):
    """A user-defined symbol. Its reward is for leaving with `jump`, and otherwise for entering."""

    reward: float
    is_terminal: bool = False
    jump: str | None = None


@dataclasses.dataclass
class GridSettings:
    title: str = ""
    gamma: float = 0.99
    time_limit: int | None = None
    step: float = -1.0
    goal: float | None = None
    cliff: float = -100.0
    hole: float = -100.0
    bump: float | None = None
    moves: tuple[str, ...] = _CARDINAL_MOVES
    stay: bool = False
    slip: float = 0.0
    wind: tuple[int, ...] = ()
    gusts: bool = False
    custom_symbols: dict[str, CustomSymbol] = dataclasses.field(default_factory=dict)

    def parse_setting(self, key: str, text: str) -> None:
        """Parse and set one setting. `key` is in lower case, or is one symbol in upper case."""
        if len(key) == 1:
            self.custom_symbols[key] = _parse_custom_symbol(key, text)
        elif key in SETTINGS:
            setattr(self, key.replace(" ", "_"), _parse_value(key, text))
        else:
            hint = format_suggestion(key, SETTINGS) or f" The settings are {', '.join(SETTINGS)}."
            raise DataError(f"there is no setting {key!r}.{hint}")

    def get_entry_rewards(self) -> dict[str, float]:
        """Return the reward for entering each symbol that overrides `step`."""
        goal = (self.step or 1.0) if self.goal is None else self.goal
        custom_rewards = {
            symbol: custom.reward
            for symbol, custom in self.custom_symbols.items()
            if not custom.jump
        }
        return {GOAL: goal, CLIFF: self.cliff, HOLE: self.hole, **custom_rewards}


def _parse_value(key: str, text: str) -> object:
    if key == "title":
        return text
    if key in ("moves", "stay", "gusts"):
        choices, expected = (
            (_MOVE_SETS, "four or king") if key == "moves" else (_BOOLEAN_BY_WORD, "yes or no")
        )
        word = re.sub("['’]", "", text.lower())
        if word not in choices:
            raise DataError(f"{key} must be {expected}, not {text!r}.")
        return choices[word]
    if key == "wind":
        words = text.replace(",", " ").replace("−", "-").split()
        words = list(words[0]) if len(words) == 1 else words
        if not words or not all(re.fullmatch(r"[-+]?\d{1,3}", word) for word in words):
            raise DataError(f"wind must be one integer (-999 to 999) per column, not {text!r}.")
        return tuple(map(int, words))
    if key == "time limit":
        return validate_integer(key, _parse_number(text))
    return validate_float(key, _parse_number(text), *((0, 1) if key in ("gamma", "slip") else ()))


def _parse_number(text: str) -> float | str:
    """Parse a number, or return `text` unchanged for the caller's error message."""
    # A comma before exactly three digits may group thousands, so it is left unparsed.
    digits = re.sub(r",(?!\d{3}\b)|(?<=\b0),", ".", text.replace("−", "-"))
    numerator, _, denominator = digits.replace("%", "/100").partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return text


def _parse_custom_symbol(symbol: str, text: str) -> CustomSymbol:
    if symbol in SYMBOLS:
        raise DataError(
            f"{symbol} is a reserved symbol. Use another symbol, or a setting such as goal."
        )
    match = re.fullmatch(r"(\S+?),?(?:\s+(ends?)|\s+jump\s+(?:to\s+)?(\S))?", text, re.IGNORECASE)
    if match is None:
        raise DataError(
            f"expected '{symbol}: 5', '{symbol}: 5 end' or '{symbol}: 5 jump X', not {text!r}."
        )
    reward = validate_float(f"the reward of {symbol}", _parse_number(match[1]))
    return CustomSymbol(reward, bool(match[2]), match[3] and uppercase_symbols(match[3]))


def uppercase_symbols(symbols: str) -> str:
    """Convert to upper case, except symbols that would expand to several characters."""
    if symbols.isascii():
        return symbols.upper()
    return "".join(symbol.upper() if len(symbol.upper()) == 1 else symbol for symbol in symbols)
