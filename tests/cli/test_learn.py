import json
import signal
import subprocess
import sys
import time

import pytest
from numpy.testing import assert_array_equal
from pytest import approx

import glie
from glie.cli import COMMAND_SUMMARIES


def test_default_method_reaches_optimal_value_on_taxi(cli):
    summary = cli("learn", "Taxi-v4", "--json").json
    assert summary["value"] == approx(6.32746431492) == summary["optimal_value"]
    assert summary["limited_return"] == approx(7.93)
    stdout = cli("learn", "Taxi-v4").out
    assert all(
        text in stdout for text in ("compiled table", "γ = 0.99", "6.3275", "random", "100.0%")
    )


def test_grid_policy_is_printed_as_arrows(cli):
    assert "→ → → → → → → → → → → ↓\n↑ ░" in cli("learn", "cliff-walking", "--steps", "100k").out


def test_options_match_python_keyword_arguments(cli, tmp_path):
    arguments = (
        "--alpha 0.1 --epsilon 1/k --gamma 0.9 --seed 4 --episodes 500 --env-arg is_slippery=False"
    )
    summary = cli(
        "learn", "FrozenLake-v1", *arguments.split(), "--out", tmp_path / "x.npz", "--json"
    ).json
    problem = glie.problem("FrozenLake-v1", gamma=0.9, is_slippery=False)
    run = glie.learn(problem, glie.QLearning(alpha=0.1, epsilon="1/k"), episodes=500, seed=4)
    assert (summary["method"], summary["steps"]) == ("q-learning", run.steps)
    assert_array_equal(glie.load(tmp_path / "x.npz").q, run.q)


@pytest.mark.parametrize("suffix", ["npz", "csv", "json"])
def test_saved_policy_can_be_evaluated(cli, tmp_path, suffix):
    path = tmp_path / f"policy.{suffix}"
    assert cli("learn", "cliff-walking", "--steps", 1e5, "--out", path).code == 0
    assert cli("evaluate", "cliff-walking", "--policy", path, "--json").json["value"] == -13


def test_policy_option_runs_td_prediction(cli):
    summary = cli("learn", "random-walk-5", "--policy", "uniform", "--steps", "1M", "--json").json
    assert (summary["method"], summary["exact_value"]) == ("td", approx(0.5))
    assert summary["value"] == approx(0.5, abs=0.02)
    assert 0 < summary["error"] < 0.02


def test_live_problem_reports_an_interval_and_no_optimal_value(cli):
    summary = cli("learn", "Blackjack-v1", "--steps", 5000, "--json").json
    assert "live" in summary["description"]
    assert "optimal_value" not in summary
    assert (
        summary["random_value"] < summary["interval"][0] < summary["value"] < summary["interval"][1]
    )


def test_infinite_value_is_null_with_a_note(cli):
    method = "sarsa:alpha=0.5,epsilon=0.1"
    summary = cli("learn", "cliff-walking", "--method", method, "--episodes", 5, "--json").json
    assert summary["value"] is None
    assert "never end" in summary["note"]


def test_user_prints_go_to_stderr_and_labels_are_escaped(cli, tmp_path):
    (tmp_path / "printing.py").write_text(
        "import glie\nprint('hello')\nproblem = glie.MDP.from_function("
        "lambda s, a: [(1, s, 1, True)], start='[red]\\x1b[2J', actions=['[/x]'], gamma=1)"
    )
    arguments = "learn", f"{tmp_path / 'printing.py'}:problem", "--steps", 10
    assert cli(*arguments, "--json").json["value"] == 1
    assert "[red]\\x1b[2J  [/x]" in cli(*arguments).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("learn Taxi-v9", "Taxi-v4"),
        ("learn Taxi-v4 --method sarsaa", "Did you mean 'sarsa'"),
        ("learn Taxi-v4 --method sarsa --lam 0.5", "sarsa has no setting 'lam'"),
        ("learn Taxi-v4 --method dyna-q --memory 1e12", "from 1 to 1024"),
        ("learn Taxi-v4 --steps lots", "--steps"),
        ("learn Taxi-v4 --gamma 2", "from 0 to 1"),
        ("learn Taxi-v4 --start 900", "no state"),
        ("learn Taxi-v4 --steps 1e15 --out no/such/x.npz", "Cannot write"),
        ("learn Taxi-v4 --steps 1e15 --out x.pickle", ".npz"),
        ("learn Taxi-v4 --resume", "needs a saved run"),
        ("learn Taxi-v4 --resume missing.npz", "Cannot read"),
        ("evaluate Taxi-v4", "--policy"),
        ("fly", "Choose from: learn"),
        ("--fly", "See `glie --help`"),
        ("learn Taxi-v4 --step 5", "See `glie learn --help`"),
        ("learn Taxi-v4 --steps", "requires an argument"),
        ("learn Taxi-v4 --env-arg x", "NAME=VALUE"),
        ("plan Taxi-v4 --state 1 --simulations lots", "simulations"),
    ],
)
def test_invalid_input_exits_2_with_one_line(cli, arguments, message):
    exit_code, stdout, stderr = cli(*arguments.split())
    assert (exit_code, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert message in stderr


def test_list_names_builtin_problems_and_methods(cli):
    listing = cli("list", "--json").json
    assert {"blackjack", "elevator"} <= listing["problems"].keys()
    assert {"q-learning", "mc-policy-iteration", "td"} <= listing["methods"].keys()
    assert "river-swim" in cli("list").out


def test_help_imports_no_numba():
    program = f"""
import sys
from glie.cli import main
for arguments in [[], *([name] for name in {list(COMMAND_SUMMARIES)})]:
    assert main([*arguments, "--help"]) == 0
    assert "numba" not in sys.modules, arguments
"""
    assert "--planning-steps" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_sigint_saves_a_run_that_resumes_exactly(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = """
import contextlib, pathlib, signal, sys
from glie.cli import main
from glie.reporting import progress
signal.signal(signal.SIGINT, signal.default_int_handler)
def mark_started(step_count, total):
    if step_count:
        pathlib.Path("started").touch()
progress.show_progress = lambda *_: contextlib.nullcontext(mark_started)
sys.exit(main(["learn", "FrozenLake-v1", "--steps", "1e12", "--json"]))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        while process.poll() is None and not (tmp_path / "started").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate()
    assert process.returncode == 130, stderr
    assert "--resume glie-run-1.npz" in stderr
    steps = json.loads(stdout)["steps"] + 1000
    assert cli("learn", "FrozenLake-v1", "--steps", steps, "--resume", "glie-run-1.npz").code == 0
    assert_array_equal(glie.load("glie-run-1.npz").q, glie.learn("FrozenLake-v1", steps=steps).q)


def test_interrupt_during_evaluation_saves_the_run(cli, tmp_path, monkeypatch):
    def raise_interrupt(run):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        glie.Run, "optimal_value", property(lambda run: run.problem and raise_interrupt(run))
    )
    assert cli("learn", "FrozenLake-v1", "--steps", 10).code == 130
    assert glie.load("glie-run-1.npz").steps == 10
    arguments = "learn FrozenLake-v1 --steps 20 --out glie-run-1.npz --resume glie-run-1.npz"
    assert cli(*arguments.split()).err.endswith(f"To resume: glie {arguments}\n")


@pytest.mark.parametrize("stage", ["training.result.Run.compute_scores", "cli.learn._print_run"])
def test_exception_after_learning_still_saves_the_policy(cli, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(f"glie.{stage}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("learn", "FrozenLake-v1", "--steps", 10, "--out", tmp_path / "policy.csv")
    assert glie.load(tmp_path / "policy.csv")(0) in range(4)


def test_full_disk_exits_2(cli, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    exit_code, _, stderr = cli(
        "learn", "FrozenLake-v1", "--steps", 10, "--out", tmp_path / "run.npz"
    )
    assert exit_code == 2
    assert "No space left" in stderr


def test_json_separates_training_episodes_from_rollouts(cli):
    table_summary = cli("learn", "Taxi-v4", "--episodes", 7, "--json").json
    live_summary = cli("learn", "Blackjack-v1", "--episodes", 7, "--json").json
    assert (table_summary["episodes"], live_summary["episodes"]) == (7, 7)
    assert live_summary["rollouts"] > 1000
