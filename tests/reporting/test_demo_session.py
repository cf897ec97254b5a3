import json

import pytest

import glie
from glie.reporting.demo import grids
from glie.reporting.demo.session import Session


@pytest.fixture
def execute():
    session = Session(glie.problem("cliff-walking"))

    def execute_command(command, **arguments):
        return json.loads(
            json.dumps(session.execute({"command": command, **arguments}), allow_nan=False)
        )

    return execute_command


def test_optimum_is_recomputed_after_grid_or_gamma_changes(execute):
    assert execute("refresh")["optimum"] is None
    assert execute("prepare")["optimum"] == -13
    assert execute("set_gamma", gamma=0.5)["optimum"] is None
    assert execute("prepare")["optimum"] == pytest.approx(-(1 - 0.5**13) / 0.5)
    execute("select_grid", name="windy-gridworld")
    assert execute("prepare")["optimum"] == -15


def test_time_limit_ends_episodes_when_goal_is_unreachable(execute):
    execute("load_map", text="gamma: 1 \n S # G")
    assert execute("prepare")["optimum"] == -grids.MAX_EPISODE_LENGTH
    assert execute("finish_episode")["panes"][0]["curve"] == [[1, -grids.MAX_EPISODE_LENGTH]]


def test_q_learning_is_optimal_and_sarsa_has_higher_online_return(execute):
    sarsa, q_learning = execute("run_steps", steps=50_000)["panes"]
    start = execute("refresh")["grid"]["states"].index("(3, 0)")
    assert max(q_learning["q"][start]) == pytest.approx(-13)
    assert q_learning["greedy"][start] == [True, False, False, False]
    assert sarsa["recent_return"] > q_learning["recent_return"]
    assert sarsa["steps"] == q_learning["steps"] == 50_000


def test_run_steps_stops_at_frame_deadline(execute):
    left, right = execute("run_steps", steps=10**15)["panes"]
    assert 0 < left["steps"] == right["steps"] < 10**10


def test_all_tied_actions_are_greedy(execute):
    frame = execute("take_action", action=0)
    start = frame["grid"]["states"].index("(3, 0)")
    assert frame["panes"][0]["greedy"][start] == [False, True, True, True]
    assert frame["grid"]["states"][frame["panes"][0]["agent"]] == "(2, 0)"


def test_parameter_changes_and_restart_keep_values_and_reset_clears_them(execute):
    learned = execute("run_steps", steps=999)["panes"]
    updated = execute("set_parameter", pane=1, parameter="epsilon", value=0)["panes"]
    assert [pane["parameters"]["epsilon"] for pane in updated] == [0.1, 0]
    assert updated[0]["curve"] == learned[0]["curve"] != []
    for frame in execute("set_gamma", gamma=0.9), execute("restart_episode"):
        assert [pane["q"] for pane in frame["panes"]] == [pane["q"] for pane in learned]
        assert frame["grid"]["states"][frame["panes"][0]["agent"]] == "(3, 0)"
        assert frame["panes"][0]["curve"] == []
    assert ["γ", 0.9] in execute("run_steps", steps=1)["panes"][0]["update"]["terms"]
    assert not any(map(any, execute("reset")["panes"][0]["q"]))


def test_divergence_raises_and_resets_panes():
    session = Session(glie.problem("cliff-walking"))
    session.panes[1].instrumented.q.table[0, 0] = float("inf")
    with pytest.raises(glie.core.errors.DivergenceError, match="diverged"):
        session.execute({"command": "refresh"})
    assert session.execute({"command": "refresh"})["panes"][1]["q"][0][0] == 0


@pytest.mark.parametrize(
    ("command", "arguments", "pattern"),
    [
        ("_create_panes", {}, "command must be one of"),
        (["run_steps"], {}, "command must be one of"),
        ("run_steps", {}, "run_steps takes steps"),
        ("refresh", {"self": 1}, "takes no arguments"),
        ("run_steps", {"steps": 0}, "steps"),
        ("run_steps", {"steps": float("nan")}, "steps"),
        ("take_action", {"action": 4}, "action must be"),
        ("take_action", {"action": -1}, "action must be"),
        ("take_action", {"action": 1.0}, "action must be"),
        ("set_parameter", {"pane": 2, "parameter": "alpha", "value": 0.1}, "pane must be"),
        ("set_parameter", {"pane": 0, "parameter": "alpha", "value": 0}, "alpha.*0.01"),
        ("set_parameter", {"pane": 0, "parameter": "alpha", "value": "1/N"}, "alpha.*0.01"),
        ("set_parameter", {"pane": 0, "parameter": "initial", "value": 1}, "parameter must be"),
        ("set_gamma", {"gamma": None}, "gamma"),
        ("set_gamma", {"gamma": 10**400}, "gamma"),
        ("select_grid", {"name": "Taxi-v4"}, "name must be"),
        ("load_map", {"text": ["S G"]}, "text must"),
        ("load_map", {"text": "S . ?"}, "not a cell"),
        ("load_map", {"text": "S" + "." * 30}, "30 a side"),
        ("load_map", {"text": ("." * 21 + "\n") * 20}, "400 cells"),
        ("load_map", {"text": "step: 1e300 \n S G"}, "rewards up to"),
    ],
)
def test_invalid_command_raises_and_leaves_session_unchanged(execute, command, arguments, pattern):
    before = execute("refresh")
    with pytest.raises(glie.GlieError, match=pattern):
        execute(command, **arguments)
    assert execute("refresh") == before


def test_commands_do_not_load_files_or_modules(execute, tmp_path):
    module_file = tmp_path / "own.py"
    map_file = tmp_path / "own.map"
    marker_file = tmp_path / "ran"
    module_file.write_text(f"open({str(marker_file)!r}, 'w').close()")
    map_file.write_text("S . G")
    for command, arguments in [
        ("select_grid", {"name": str(map_file)}),
        ("select_grid", {"name": f"{module_file}:grid"}),
        ("load_map", {"text": str(map_file)}),
        ("select_method", {"pane": 0, "method": f"{module_file}:Rule"}),
    ]:
        with pytest.raises(glie.GlieError):
            execute(command, **arguments)
    assert not marker_file.exists()


@pytest.mark.parametrize("text", ["G", "S", "S G", "S \n C", "stay: yes \n moves: king \n . G"])
def test_minimal_grids_finish_episodes(execute, text):
    execute("load_map", text=text)
    assert execute("run_steps", steps=4000)["panes"][0]["episodes"] > 0


@pytest.mark.parametrize("name", grids.BUILTIN_GRIDS)
def test_builtin_grid_description_has_expected_wind(execute, name):
    grid = execute("select_grid", name=name)["grid"]
    no_wind = [0] * len(grid["cells"][0])
    assert grid["name"] == name
    assert grid["wind"] == ([0, 0, 0, 1, 1, 1, 2, 2, 1, 0] if "windy" in name else no_wind)


def test_grid_description_matches_map_wind_rewards_and_jumps(execute):
    rows = "\n S . . . . \n . C T . . \n . C . A . \n X C . . G"
    grid = execute("load_map", text="wind: 0 0 -1 0 2 \n goal: 7 \n T: -5 \n A: 3 jump X" + rows)[
        "grid"
    ]
    labels = grid["states"]
    assert grid["wind"] == [0, 0, -1, 0, 2]
    assert [
        (labels[state], labels[next_state], reward) for state, next_state, reward in grid["jumps"]
    ] == [("(2, 3)", "(3, 0)", 3)]
    assert {labels[state]: reward for state, reward in grid["rewards"]} == {
        "(1, 2)": -5,
        "(3, 4)": 7,
    }
