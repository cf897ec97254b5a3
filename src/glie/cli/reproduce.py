"""`glie reproduce`."""

import inspect
from collections.abc import Sequence
from pathlib import Path

import click

from glie.cli import COMMAND_SUMMARIES, options, output
from glie.cli.base import Command, create_section
from glie.core.atomic_write import WriteError, validate_output_path
from glie.core.errors import logger
from glie.views import figures

_option = create_section("Output")


@click.command(cls=Command, help=COMMAND_SUMMARIES["reproduce"])
@click.argument(
    "figure_names",
    nargs=-1,
    metavar="[FIGURE]...",
    help=f"by default all of: {', '.join(figures.get_figure_names())}",
)
@_option("--out", "output_directory", required=True, metavar="DIR", help="the images' directory")
@_option(
    "--format",
    "image_format",
    type=click.Choice(["png", "svg", "pdf"]),
    default="png",
    help="the image format (png)",
)
@options.add_json_option
def command(
    *, figure_names: Sequence[str], output_directory: str, image_format: str, as_json: bool
) -> None:
    from glie import plots
    from glie.reporting.blocks import Table

    names = figure_names or figures.get_figure_names()
    modules = {name: figures.load_figure(name) for name in names}
    paths = {name: Path(output_directory, f"{name}.{image_format}") for name in modules}
    try:
        Path(output_directory).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(
            f"Cannot create the directory {output_directory}: {error.strerror}."
        ) from None
    for path in paths.values():
        validate_output_path(path, (path.suffix,))
    records = {}
    for name, module in modules.items():
        plots.save(module.draw(module.compute()), paths[name])
        logger.info("Saved %s", paths[name])
        claim = (inspect.getdoc(module) or "").partition("\n")[0]
        records[name] = {"file": str(paths[name]), "claim": claim, "source": module.__file__}
    if as_json:
        output.print_json({"figures": records})
    else:
        rows = ((name, record["claim"]) for name, record in records.items())
        output.print_blocks([Table(["Figure", "Shows"], rows)])
