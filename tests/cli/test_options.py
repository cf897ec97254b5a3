"""Argument parsing: help, and options that are derived from a method's settings."""

import sys

import click
import pytest

from glie.cli.base import SettingsCommand
from glie.cli.learn import find_method_classes
from glie.cli.options import parse_count

METHOD_SOURCE = """
import glie
print("imported")

class Custom(glie.QLearning):
    {fields}
"""


@pytest.fixture
def write_method(tmp_path):
    def write(*fields):
        path = tmp_path / "custom.py"
        path.write_text(METHOD_SOURCE.format(fields="\n    ".join(fields)))
        return f"{path}:Custom"

    return write


def parse_settings(*arguments):
    command = SettingsCommand("test", find_method_classes, params=[click.Option(["--method"])])
    return command.make_context("test", list(arguments)).params["settings"]


@pytest.mark.parametrize("value", ["-1", "-0.5", "-1e3", "-1,2"])
def test_value_may_start_with_a_minus_sign(value):
    assert parse_settings("--initial", value) == {"initial": value}


def test_user_method_adds_options_to_one_invocation_only(write_method, capsys):
    method = write_method("bonus: float = 0.1", "clip: bool = True", "is_lazy: bool = False")
    assert parse_settings("--method", method) == {}
    assert parse_settings("--bonus", "2", "--no-clip", "--is-lazy", f"--method={method}") == {
        "bonus": "2",
        "clip": False,
        "is_lazy": True,
    }
    assert capsys.readouterr().out == ""
    with pytest.raises(click.NoSuchOption):
        parse_settings("--bonus", "2")


@pytest.mark.parametrize("name", ["seed", "json", "help"])
def test_setting_that_collides_with_an_option_exits_2(cli, write_method, name):
    result = cli("learn", "two-doors", "--method", write_method(f"{name}: int = 0"))
    assert result.code == 2
    assert f"--{name} is taken" in result.err


@pytest.mark.parametrize("text", ["5000000", "5,000,000", "5e6", "5M", "5000k"])
def test_parse_count_accepts_separators_and_suffixes(text):
    assert parse_count(text) == 5_000_000


@pytest.mark.parametrize("arguments", [[], ["-h"], ["--help"]])
def test_top_level_help_lists_commands_without_importing_them(cli, monkeypatch, arguments):
    monkeypatch.setitem(sys.modules, "glie.cli.reproduce", None)
    result = cli(*arguments)
    assert result.code == 0
    assert "reproduce" in result.out
