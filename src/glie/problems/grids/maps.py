"""Parse a grid map: an optional title, settings, and rows of cells."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glie.core.errors import ConfigurationError, DataError, GlieError, format_suggestion
from glie.io.text import decode_text
from glie.problems.grids.dynamics import build_grid
from glie.problems.grids.rules import (
    CLIFF,
    SETTINGS,
    START,
    SYMBOLS,
    WALL,
    GridSettings,
    uppercase_symbols,
)
from glie.problems.tabular.mdp import MDP

MAX_CHARACTERS = 4_000_000

_SETTING = re.compile(r"([^\s:=]|[^\W\d][\w -]{1,30}?)\s{0,30}[:=](.*)")
_ALIASES = {"name": "title", "γ": "gamma", "discount": "gamma"}


class _Line(NamedTuple):
    number: int
    text: str

    @property
    def cells(self) -> str:
        return uppercase_symbols("".join(self.text.split()))


def read_map(path: Path) -> MDP:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(4 * MAX_CHARACTERS + 8)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return from_map(decode_text(data), path.name)


def from_map(text: str, name: str) -> MDP:
    if not isinstance(text, str):
        raise ConfigurationError(
            f"text must be a str with one line per row, not a {type(text).__name__}."
        )
    if len(text) > MAX_CHARACTERS:
        raise DataError(f"{name} is past the limit of {MAX_CHARACTERS:,} characters for a map.")
    if "\0" in text:
        raise DataError(f"{name} is not plain text. Save it as UTF-8.")
    parser = _MapParser(name)
    for number, line in enumerate(text.lstrip("\ufeff").splitlines(), 1):
        parser.parse_line(_Line(number, line.partition("//")[0].strip()))
    rows = parser.get_rows()
    cells = np.array(rows).view("U1").reshape(len(rows), -1)
    return build_grid(cells, parser.grid_settings, parser.grid_settings.title or name)


class _MapParser:
    def __init__(self, name: str) -> None:
        self.name = name
        self.grid_settings = GridSettings()
        self.setting_lines: dict[str, _Line] = {}
        self.grid_lines: list[_Line] = []

    def create_error(self, line: _Line, message: object) -> DataError:
        return DataError(f"{self.name}, line {line.number}: {message}")

    def parse_line(self, line: _Line) -> None:
        match = _SETTING.fullmatch(line.text)
        if match is None:
            if line.text:
                self.grid_lines.append(line)
            return
        key = re.sub("[-_ ]+", " ", match[1].lower())
        value = match[2].strip()
        key = _ALIASES.get(key, uppercase_symbols(match[1]) if len(key) == 1 else key)
        is_first = not (self.setting_lines or self.grid_lines)
        is_known = (
            len(key) == 1
            or format_suggestion(key, SETTINGS)
            or re.fullmatch(r"[-+−\d.,%/ ]+", value)
        )
        if is_first and not is_known:
            key = "title"
            value = line.text
        if key in self.setting_lines:
            raise self.create_error(
                line, f"{key} is set on line {self.setting_lines[key].number} too. Remove one."
            )
        self.setting_lines[key] = line
        try:
            self.grid_settings.parse_setting(key, value)
        except GlieError as error:
            raise self.create_error(line, error) from None

    def get_rows(self) -> list[str]:
        custom_symbols = self.grid_settings.custom_symbols
        known_symbols = {
            *SYMBOLS,
            *custom_symbols,
            *(custom.jump for custom in custom_symbols.values() if custom.jump),
        }
        lines = self._strip_title(known_symbols)
        if not lines:
            raise DataError(f"{self.name} has no rows of cells. Draw some, such as 'S . # G'.")
        rows = [line.cells for line in lines]
        for line, row in zip(lines, rows, strict=True):
            unknown_symbols = set(row) - known_symbols
            if unknown_symbols:
                symbol = min(unknown_symbols, key=row.index)
                raise self.create_error(
                    line,
                    f"{symbol!r} is not a cell. Use . floor, # wall, S start, G goal, C cliff and "
                    f"H hole, or give it a reward on a line such as '{symbol}: 5'.",
                )
            if len(line.text.split()) not in (1, len(row)):
                raise self.create_error(
                    line, "the row has a gap. Draw floor as '.', not as a space."
                )
            if len(row) != len(rows[0]):
                raise self.create_error(
                    line,
                    f"the row has {len(row)} cells, but line {lines[0].number} has {len(rows[0])}. "
                    "Make them equal, with '.' for floor.",
                )
        self._check_settings(lines, rows)
        return rows

    def _strip_title(self, known_symbols: set[str]) -> list[_Line]:
        """Remove the title lines above the grid, but not a first row that contains a typo."""
        lines = self.grid_lines
        first = next(
            (i for i, line in enumerate(lines) if set(line.cells) <= known_symbols), len(lines)
        )
        width = len(lines[first].cells) if first < len(lines) else 0
        for index, line in enumerate(lines[:first]):
            cells = line.cells
            is_adjacent = index + 1 < len(lines) and lines[index + 1].number == line.number + 1
            grid_symbols = known_symbols if is_adjacent and len(cells) == width else ".#"
            if 2 * sum(cell in grid_symbols for cell in cells) >= len(cells) or _is_space_separated(
                line
            ):
                return lines[index:]
            self.grid_settings.title = self.grid_settings.title or line.text.strip("#=-* ")
        return lines[first:] or lines[-1:]

    def _check_settings(self, lines: list[_Line], rows: list[str]) -> None:
        wind = self.grid_settings.wind
        all_cells = "".join(rows)
        if wind and len(wind) != len(rows[0]):
            message = f"wind has {len(wind)} numbers for {len(rows[0])} columns. Give one for each."
            raise self.create_error(self.setting_lines["wind"], message)
        if self.grid_settings.gusts and not wind:
            raise self.create_error(
                self.setting_lines["gusts"], "gusts vary the wind. Add a 'wind:' line."
            )
        for symbol, custom in self.grid_settings.custom_symbols.items():
            jump = custom.jump
            if jump and (all_cells.count(jump) != 1 or jump in WALL + CLIFF):
                message = f"a jump needs exactly one cell {jump} that is not a wall or cliff."
                raise self.create_error(self.setting_lines[symbol], message)
        if CLIFF in all_cells and START not in all_cells:
            line = next(line for line, row in zip(lines, rows, strict=True) if CLIFF in row)
            raise self.create_error(line, "a cliff leads back to the start. Draw an S.")
        if not all_cells.strip(WALL):
            raise self.create_error(lines[0], "every cell is a wall. Draw floor as '.'.")


def _is_space_separated(line: _Line) -> bool:
    """Whether the line consists of space-separated single symbols, unlike a title."""
    return len(line.text.split()) == len(line.cells) > 1
