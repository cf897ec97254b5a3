"""`glie demo`."""

import contextlib
import threading
import webbrowser
from typing import Unpack

import click

from glie.cli import COMMAND_SUMMARIES, options
from glie.cli.base import Command, create_section
from glie.core.errors import logger, require_extra

_option = create_section("Demo")


@click.command(cls=Command, help=COMMAND_SUMMARIES["demo"])
@click.argument("problem", default="cliff-walking", help=options.PROBLEM_HELP)
@options.add_problem_options
@_option("--port", type=int, default=0, metavar="P", help="the server's port (any free one)")
@_option("--seed", type=int, default=0, metavar="S", help="the random seed (0)")
@_option("--no-browser", is_flag=True, help="print the URL without opening a browser")
def command(
    *,
    problem: str,
    port: int,
    seed: int,
    no_browser: bool,
    **problem_options: Unpack[options.ProblemOptions],
) -> None:
    require_extra("demo", "starlette", "uvicorn")
    from glie.reporting.demo.server import LOOPBACK, create_listener, create_server
    from glie.reporting.demo.session import Session

    with create_listener(port) as listener:
        session = Session(options.create_problem(problem, problem_options), seed)
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        logger.info("The demo is at %s (Ctrl-C stops it).", url)
        if not no_browser:  # With some browsers, `open` blocks until they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            create_server(session).run([listener])
