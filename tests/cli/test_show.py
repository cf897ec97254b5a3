"""`glie show`: terminal output, JSON, plots and the report."""

import dataclasses
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import image
from plot_helpers import draw_plot, solve_cached, solve_one_step_problem, train_tiled_agent

import glie
from glie.core.errors import ConfigurationError
from glie.core.labels import Labels

METHOD = glie.Sarsa(alpha=0.5, epsilon=0.1)


def create_agent(method=METHOD, **options):
    agent = glie.Agent(method, actions=["wait", "call"], seed=0, **options)
    agent.observe("new", "call", 4.0, "new", terminated=True)
    return agent


def record_log():
    return glie.record("two-doors", "uniform", episodes=100)


# Each case is a factory, its kind in the JSON, and text that the summary must contain.
RESULT_CASES = {
    "run": (lambda: glie.learn("cliff-walking", METHOD, episodes=20), "run", "20 episodes"),
    "prediction": (
        lambda: glie.learn("random-walk-5", glie.TD(), policy="uniform", episodes=20),
        "run",
        "RMS error",
    ),
    "solution": (lambda: solve_cached("gridworld-5x5"), "solution", "24.419"),
    "horizon": (lambda: solve_cached("inventory", horizon=6), "solution", "At time 0, of 0 to 5"),
    "timed policy": (lambda: solve_cached("inventory", horizon=6).policy, "policy", "over 6 steps"),
    "agent": (create_agent, "agent", "Sarsa(alpha=0.5, epsilon=0.1): 1 step so far"),
    "evaluation": (lambda: glie.evaluate("random-walk-5", "uniform"), "evaluation", "0.5"),
    "plan": (lambda: glie.plan("gambler", 50, glie.Rollout(simulations=200)), "plan", "state 50"),
    "log evaluation": (
        lambda: glie.evaluate(record_log(), "uniform"),
        "log-evaluation",
        "as logged",
    ),
    "log run": (lambda: glie.solve(record_log()), "log-run", "Departs"),
    "tiled agent": (train_tiled_agent, "agent", "States are continuous"),
    "tiled policy": (lambda: train_tiled_agent().policy, "policy", "4 tilings"),
    "tiled run": (
        lambda: glie.learn("MountainCar-v0", glie.Sarsa(tilings=4), steps=400),
        "run",
        "States are continuous",
    ),
}


@pytest.fixture
def save_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(result, name="result.npz"):
        result.save(name)
        return name

    return save


def split_output(outcome):
    assert outcome.code == 0, outcome.err
    return [line.split() for line in outcome.out.splitlines()]


@pytest.mark.parametrize("name", RESULT_CASES)
def test_each_result_type_has_a_summary_a_report_and_json(name, cli, save_result, tmp_path):
    create_result, kind, expected_text = RESULT_CASES[name]
    path = save_result(create_result())
    outcome = cli("show", path, "--out", "report.html")
    assert outcome.code == 0, outcome.err
    report = (tmp_path / "report.html").read_text("utf-8")
    assert expected_text in outcome.out
    assert expected_text in report
    assert "<img" in report
    assert cli("show", path, "--json").json["kind"] == kind


def test_metric_option_selects_the_sweep_summary(cli, tmp_path):
    settings = {"alpha": [0.1, 0.5], "epsilon": 0.1}
    sweep = glie.sweep(
        "cliff-walking", "sarsa", settings=settings, seeds=3, episodes=5, out=tmp_path / "s"
    )
    summary = cli(
        "show", tmp_path / "s", "--metric", "online_return", "--json", "--out", tmp_path / "s.svg"
    ).json
    means = [sweep.runs.filter(alpha=alpha)["online_return"].mean() for alpha in (0.1, 0.5)]
    assert [row["mean"] for row in summary["summary"]["online_return"]] == pytest.approx(means)
    assert len(ElementTree.parse(tmp_path / "s.svg").findall("{*}svg")) == 3


@pytest.mark.parametrize("block_count", [0, 1, 3])
def test_unfinished_sweep_shows_its_completed_runs(block_count, cli, tmp_path):
    options = {"settings": {"alpha": [0.1, 0.5]}, "seeds": 2, "episodes": 3, "out": tmp_path}
    glie.sweep(["cliff-walking", "dyna-maze"], METHOD, **options)
    for path in [*tmp_path.glob("*.parquet"), *sorted(tmp_path.glob("parts/*.runs"))[block_count:]]:
        path.unlink()
    outcome = cli("show", tmp_path, "--out", tmp_path / "report.html")
    assert f"Only {2 * block_count} of 8 runs are done" in outcome.out
    assert ("<img" in (tmp_path / "report.html").read_text("utf-8")) == bool(block_count)
    assert cli("show", tmp_path, "--json").json["runs"] == 2 * block_count


@pytest.mark.parametrize("suffix", ["csv", "json", "npz"])
def test_policy_file_is_listed_in_each_format(suffix, cli, save_result):
    policy = solve_one_step_problem(["new", "worn"], ["keep", "swap"], np.eye(2)).policy
    assert ["worn", "swap"] in split_output(cli("show", save_result(policy, f"policy.{suffix}")))


def test_table_lists_ties_and_state_option_lists_each_action(cli, save_result):
    path = save_result(
        solve_one_step_problem(["new", "worn"], ["keep", "swap"], [[2, 2], [5, 3]], costs=True)
    )
    table = split_output(cli("show", path))[-3:]
    assert table == [
        ["State", "Action", "Ties", "Cost"],
        ["new", "keep", "swap", "2"],
        ["worn", "swap", "3"],
    ]
    assert split_output(cli("show", path, "--state", "worn"))[-2:] == [
        ["keep", "0", "5"],
        ["swap", "1", "3"],
    ]
    assert cli("show", path, "--state", "worn", "--json").json["at_states"] == [
        {
            "state": "worn",
            "value": 3,
            "actions": ["keep", "swap"],
            "probabilities": [0, 1],
            "q": [5, 3],
        }
    ]


def test_state_option_parses_a_continuous_state(cli, save_result):
    path = save_result(train_tiled_agent())
    (state_json,) = cli("show", path, "--state", "0.8,-0.3", "--json").json["at_states"]
    assert state_json["q"] == pytest.approx([0.8, 0.3], abs=0.1)


def test_time_option_selects_a_step_of_the_horizon(cli, save_result):
    solution = solve_cached("inventory", horizon=6)
    path = save_result(solution)
    assert solution.policy(0, 0) != solution.policy(0, 5)
    for time in (0, 5):
        (state_json,) = cli("show", path, "--time", time, "--state", 0, "--json").json["at_states"]
        assert state_json["actions"][state_json["probabilities"].index(1)] == solution.policy(
            0, time
        )
        assert state_json["value"] == solution.values[time, 0]


def test_table_and_report_sizes_are_bounded_for_a_million_states(cli, save_result, tmp_path):
    table = np.arange(10**6) % 2
    path = save_result(glie.Policy(Labels(range(10**6), "state"), Labels("ab", "action"), table))
    outcome = cli("show", path, "--out", "report.html")
    assert len(split_output(outcome)) < 35
    assert "first 25 of 1,000,000 states" in outcome.out
    assert (tmp_path / "report.html").stat().st_size < 500_000


def test_run_lists_its_most_visited_states(cli, save_result):
    run = glie.learn("cliff-walking", METHOD, episodes=20)
    top_counts = sorted(run.visits.sum(axis=1), reverse=True)[:3]
    table = split_output(cli("show", save_result(run), "--rows", 3))[-5:-2]
    assert [row[-1] for row in table] == [f"{count:,}" for count in top_counts]


def test_agent_that_requires_user_code_still_shows_its_policy(cli, save_result):
    outcome = cli(
        "show", save_result(create_agent(glie.QLearning(), behaviour=lambda state: "call"))
    )
    assert any(row[:2] == ["new", "call"] for row in split_output(outcome))
    assert "only its policy is shown" in outcome.err


@pytest.mark.parametrize("extra_dimensions", [0, 8])
def test_visited_states_between_mesh_points_are_listed_and_drawn(
    extra_dimensions, cli, save_result
):
    """A regular mesh misses integer coordinates, and most of a high-dimensional space."""
    method = glie.SarsaLambda(ranges=[(-1.1, 12.1)] + [(-9, 9)] * (1 + extra_dimensions))
    agent = glie.Agent(method, actions=2, seed=0)
    rng = np.random.default_rng(0)
    for _ in range(300):
        state = int(rng.integers(12)), *rng.normal(size=1 + extra_dimensions).tolist()
        agent.observe(state, agent.act(state), 1.0, state, terminated=True)
    assert {state[0] for state in agent.states} <= set(range(-1, 13))
    path = save_result(agent)
    assert "these are 25 examples" in cli("show", path).out
    assert cli("show", path, "--plot", "policy", "--out", "policy.svg").code == 0
    title = draw_plot(glie.plots.values, agent).get_title()
    assert title.count("=") == min(extra_dimensions, 5)


def test_tile_coding_never_shows_a_possibly_illegal_action(cli, save_result):
    agent = glie.Agent(glie.Sarsa(ranges=[(0, 10)], tiles=10), actions=["no", "yes"], seed=0)
    for state in np.linspace(0, 2, 200).tolist():
        agent.observe(state, agent.act(state, legal=["yes"]), -1.0, state, terminated=True)
    path = save_result(agent)
    (state_json,) = cli("show", path, "--state", 1, "--json").json["at_states"]
    assert state_json["actions"] == ["yes"]
    assert "legal actions at state 9" in cli("show", path, "--state", 9).err
    outcome = cli("show", save_result(agent.policy), "--out", "report.html")
    assert outcome.code == 0
    assert "no" not in outcome.out.split()
    with pytest.raises(ConfigurationError, match="legal actions"):
        draw_plot(glie.plots.policy, agent.policy)


def test_json_omits_unset_settings(cli, save_result):
    summary = cli("show", save_result(RESULT_CASES["run"][0]()), "--json").json
    assert summary["settings"] == {"alpha": 0.5, "initial": 0, "epsilon": 0.1}


def test_control_characters_and_markup_in_labels_are_printed_literally(cli, save_result):
    path = save_result(solve_one_step_problem(["\x1b[2J", "[red]x"], ["\x07"], [[1], [2]]))
    text = cli("show", path).out + cli("show", path, "--state", "\x1b[2J").out
    text += cli("show", "\x1b[2J.npz").err
    assert "\x1b" not in text
    assert "\x07" not in text
    assert "[red]x" in text


def test_image_contains_all_plots_or_the_selected_one(cli, save_result):
    path = save_result(solve_cached("gambler"))
    cli("show", path, "--out", "both.png")
    cli("show", path, "--out", "one.png", "--plot", "values")
    gallery = image.imread("both.png")
    single = image.imread("one.png")
    assert np.array_equal(gallery[: single.shape[0], : single.shape[1]], single)
    assert gallery[:, single.shape[1] :].std() > 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "x.gif"], ".html"),
        (["--out", "no/x.png"], "Create its directory"),
        (["--out", "x.png", "--plot", "curves"], "Choose from: values, policy"),
        (["--out", "x.png", "--names", "a,b"], "names must have 3"),
        (["--plot", "values"], "only to --out"),
        (["--rows", "1M"], "limit of 20,000"),
        (["--rows", "2.5"], "must be an integer"),
        (["--time", "0"], "no horizon"),
        (["--metric", "value"], "no learning curve"),
        (["--state", "1,2,3"], "no state"),
    ],
)
def test_invalid_options_exit_2_and_write_nothing(arguments, message, cli, save_result, tmp_path):
    outcome = cli("show", save_result(solve_cached("blackjack")), *arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("name", ["missing.npz", "broken.npz", "broken.json", "broken.csv", "."])
def test_missing_or_invalid_file_exits_2(name, cli, save_result, tmp_path):
    if name.startswith("broken"):
        (tmp_path / name).write_text("not a result")
    outcome = cli("show", name)
    assert outcome.code == 2
    assert name in outcome.err


def test_values_with_the_wrong_shape_exit_2(cli, save_result):
    solution = solve_cached("gambler")
    outcome = cli("show", save_result(dataclasses.replace(solution, values=solution.values[:3])))
    assert outcome.code == 2
    assert "damaged" in outcome.err


@pytest.mark.parametrize("name", ["timed policy", "solution", "run", "tiled run", "log run"])
def test_terminal_output_imports_no_slow_library(name, save_result):
    code = "import sys; from glie.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "show", save_result(RESULT_CASES[name][0]())]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = set(process.stdout.split())
    assert "rich" in modules
    assert not modules & {"numba", "matplotlib", "polars", "scipy", "jinja2"}
