import json
import signal
from typing import NamedTuple

import pytest
from hypothesis import settings

from glie.cli import main

settings.register_profile("glie", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("glie")
# A process that is started in the background inherits SIG_IGN for SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _reject_json_constant(constant):
    raise ValueError(f"{constant} is not strict JSON")


class CommandResult(NamedTuple):
    """The exit code, standard output and standard error of one command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=_reject_json_constant)


@pytest.fixture
def cli(capsys):
    """A function that runs the `glie` command in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        exit_code = main([str(argument) for argument in arguments])
        return CommandResult(exit_code, *capsys.readouterr())

    return run_command
