"""Renders blocks for a terminal, with Rich."""

from collections.abc import Iterable
from typing import TextIO

import rich.table
from rich.console import Console, RenderableType
from rich.text import Text

from glie.reporting.blocks import Block, Grid, Heading, Paragraph, Style, StyledText, Table

_RICH_STYLES = {
    Style.PLAIN: "",
    Style.STRONG: "bold",
    Style.WARNING: "bold yellow",
    Style.START: "bold reverse",
    Style.GOAL: "bold green",
    Style.WALL: "dim",
    Style.CLIFF: "red",
}


def render_blocks(blocks: Iterable[Block], stream: TextIO) -> str:
    """Return `blocks` separated by blank lines, in the width and colors that `stream` supports."""
    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    with console.capture() as capture:
        for index, block in enumerate(blocks):
            if index:
                console.print()
            console.print(_convert_block(block))
    return capture.get()


def _convert_block(block: Block) -> RenderableType:
    match block:
        case Heading():
            first_line = Text.assemble((block.title, "bold"), f": {block.subtitle}")
            return Text("\n").join([first_line, *map(Text, block.details)])
        case Paragraph():
            return Text("\n").join(map(_convert_text, block.lines))
        case Table():
            return _convert_table(block)
        case Grid():
            return Text("\n").join(Text(" ").join(map(_convert_text, row)) for row in block.rows)


def _convert_text(styled_text: StyledText) -> Text:
    return Text(styled_text.text, _RICH_STYLES[styled_text.style])


def _convert_table(table: Table) -> rich.table.Table:
    rich_table = rich.table.Table(
        box=None, header_style="bold", pad_edge=False, padding=(0, 2, 0, 0)
    )
    for header, is_numeric in zip(table.headers, table.is_numeric, strict=True):
        rich_table.add_column(
            Text(header), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in table.rows:
        rich_table.add_row(*map(Text, row))
    return rich_table
