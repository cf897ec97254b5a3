import subprocess
import sys

import pytest


@pytest.fixture
def log_arguments(tmp_path):
    rows = [f"{'xy'[i % 2]},{'ab'[i // 2 % 2]},{i // 2 % 2 + i // 4 % 2},note" for i in range(800)]
    (tmp_path / "visits.csv").write_text("\n".join(["ward,action,reward,remark", *rows]))
    return "--log", tmp_path / "visits.csv", "--column", "state=ward"


@pytest.mark.parametrize("verb", ["learn", "solve"])
def test_policy_is_learned_saved_and_evaluated(cli, log_arguments, tmp_path, verb):
    result = cli(verb, *log_arguments, "--out", tmp_path / "policy.csv", "--json").json
    assert (result["value"], result["ess"]) == pytest.approx((1.5, 400), rel=0.01)
    assert result["interval"][0] < 1.5 < result["interval"][1]
    assert (result["departures"], "converged" in result) == (2, verb == "solve")
    policies = "--policy", tmp_path / "policy.csv", "--policy", "uniform"
    result = cli("evaluate", *log_arguments, *policies, "--estimator", "is,fqe", "--json").json
    assert [estimate["value"] for estimate in result["estimates"]] == pytest.approx(
        [1.5, 1.5, 1, 1]
    )


def test_summary_starts_with_verdict_and_lists_inferences(cli, log_arguments):
    output = " ".join(cli("learn", *log_arguments).out.split())
    assert output.startswith("Better than the logged policy")
    for expected in (
        "one-step",
        "'remark'",
        "estimated",
        "Effective sample size",
        "x b yes 200 400",
    ):
        assert expected in output


def test_ends_and_gamma_are_passed_to_read_log(cli, tmp_path):
    (tmp_path / "log.csv").write_text("episode,state,action,cost\n" + "1,new,run,2\n" * 9)
    arguments = "evaluate", "--log", tmp_path / "log.csv", "--policy", "uniform", "--gamma", 0.5
    assert "--ends" in cli(*arguments).err
    output = cli(*arguments, "--ends", "truncated", "--estimator", "all").out
    assert output.startswith("The log cannot tell")
    assert "horizon of 9 steps" in output
    result = cli(*arguments, "--ends", "truncated", "--estimator", "fqe", "--json").json
    assert result["value"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["learn"], "PROBLEM or --log"),
        (["learn", "Taxi-v4", "--log", "x.csv"], "only one"),
        (["solve", "Taxi-v4", "--evidence", "3"], "--evidence does not apply"),
        (["solve", "--log", "x.csv", "--horizon", "3"], "--horizon does not apply to a log"),
        (["solve", "--log", "x.csv", "--time-limit", "0"], "--time-limit does not apply to a log"),
        (["solve", "Taxi-v4", "--ignore"], "--ignore does not apply"),
        (["solve", "Taxi-v4", "--at-limit", "truncated"], "--at-limit does not apply"),
        (["solve", "--log", "nowhere.csv"], "Cannot read nowhere.csv"),
        (["evaluate", "Taxi-v4", "--policy", "a", "--policy", "b"], "Give one --policy"),
    ],
)
def test_invalid_arguments_exit_with_one_message(cli, arguments, message):
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_tiles_option_with_log_exits_2(cli, log_arguments):
    outcome = cli("learn", *log_arguments, "--tiles", 4)
    assert outcome.code == 2
    assert "tiles=4 does not apply to a log" in outcome.err


@pytest.mark.parametrize(
    "ignore", [["--ignore"], ["--ignore", "age,lot"], ["--ignore", "age", "--ignore", "lot"]]
)
def test_ignore_option_skips_unused_columns(cli, tmp_path, ignore):
    (tmp_path / "log.csv").write_text("state,action,reward,age,lot\ns,a,1,40,x\ns,a,3,30,y\n")
    arguments = "evaluate", "--log", tmp_path / "log.csv", "--policy", "uniform", "--json"
    assert "--ignore age --ignore lot" in " ".join(cli(*arguments).err.split())
    assert cli(*arguments, *ignore).json["value"] == pytest.approx(2)


def test_layout_and_at_limit_are_passed_to_read_log(cli, tmp_path):
    rows = [
        f"{episode},s,a,{int(step > 0)},{int(step == 3)}"
        for episode in range(60)
        for step in range(4)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["episode,state,action,reward,done", *rows]))
    arguments = "evaluate", "--log", tmp_path / "log.csv", "--policy", "uniform", "--gamma", 0.5
    result = cli(*arguments, "--layout", "arrival", "--at-limit", "truncated", "--json").json
    assert result["value"] == pytest.approx(2)


def test_output_cannot_overwrite_log(cli, log_arguments):
    assert "overwrite an input" in cli("solve", *log_arguments, "--out", log_arguments[1]).err


def test_other_commands_do_not_import_polars():
    code = (
        "import sys, glie.cli.learn, glie.cli.solve, glie.cli.evaluate, glie.api.learn;"
        "assert not {'polars', 'glie.offline'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
