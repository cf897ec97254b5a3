import pytest

import glie

HEADER = "state,action,next_state,probability,cost\n"


@pytest.fixture
def machine_csv(tmp_path):
    path = tmp_path / "machine.csv"
    path.write_text(HEADER + "good,run,worn,1,0\nworn,run,worn,1,4\nworn,repair,good,1,3\n")
    return path


def test_json_output_has_value_and_error_bound(cli):
    report = cli("solve", "FrozenLake8x8-v1", "--json").json
    assert report["value"] == pytest.approx(0.414640361799)
    assert report["limited_return"] == pytest.approx(0.862955379961)
    assert report["converged"] is True
    assert report["error_bound"] <= 1e-6


def test_cost_table_is_printed_and_saved_with_labels(cli, machine_csv, tmp_path):
    output_path = tmp_path / "policy.csv"
    result = cli("solve", machine_csv, "--gamma", 0.5, "--start", "good", "--out", output_path)
    lines = [line.split() for line in result.out.splitlines()]
    assert ["Optimal", "2"] in lines
    assert ["worn", "repair", "4"] in lines
    assert glie.load(output_path)("worn") == "repair"


def test_horizon_option_saves_a_timed_policy(cli, tmp_path):
    output_path = tmp_path / "policy.csv"
    arguments = "solve", "FrozenLake-v1", "--gamma", 1, "--horizon", 100
    assert cli(*arguments, "--json", "--out", output_path).json["value"] == pytest.approx(
        0.744190287829
    )
    assert glie.load(output_path).horizon == 100
    assert "Optimal over 100 steps" in cli(*arguments).out


def test_epsilon_option_finds_the_soft_optimum(cli):
    arguments = "CliffWalking-v1", "--gamma", 1, "--method", "policy-iteration", "--epsilon", 0.1
    assert cli("solve", *arguments, "--json").json["value"] == pytest.approx(-20.7076773987)


def test_infinite_value_is_null_with_a_note(cli, machine_csv):
    arguments = "--gamma", 1, "--method", "policy-evaluation", "--policy", "uniform", "--json"
    report = cli("solve", machine_csv, *arguments).json
    assert report["value"] is None
    assert "never end" in report["note"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Blackjack-v1"], "Use learn"),
        (["Taxi-v4", "--method", "value-iteration", "--max-iterations", 3], "max_iterations=3"),
        (["Taxi-v4", "--tol", -1], "tol must be"),
    ],
)
def test_invalid_request_exits_with_code_2(cli, arguments, message):
    result = cli("solve", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
