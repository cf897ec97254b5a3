"""Policies in CSV, JSON and .npz files."""

import csv
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import label_strategies
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glie import Policy, TimedPolicy
from glie.core.errors import CheckpointError, ConfigurationError, DataError
from glie.core.labels import Labels
from glie.policies.files import read_policy, write_policy
from glie.policies.frames import create_label_column

SUFFIXES = [".csv", ".json", ".npz"]
STATES = Labels(["good", (1, ("a", 2)), "end"], "state")
ACTIONS = Labels(["run", "=fix"], "action")
DETERMINISTIC = Policy(STATES, ACTIONS, np.array([0, 1, -1]))
STOCHASTIC = Policy(STATES, ACTIONS, np.array([[0.25, 0.75], [0, 1], [0, 0]]))


def get_contents(policy):
    """Return the positive probabilities and the fallback. `repr` tells the labels' types apart."""
    probabilities = {
        (repr(state), repr(action)): probability
        for state, row in zip(policy.states, policy.to_array(), strict=True)
        for action, probability in zip(policy.actions, row, strict=True)
        if probability
    }
    fallback = None if policy.fallback is None else repr(policy.actions[policy.fallback])
    return probabilities, fallback


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.lists(label_strategies.labels, min_size=1, max_size=5, unique=True),
    st.lists(label_strategies.labels, min_size=1, max_size=3, unique=True),
    st.integers(0, 99),
)
@example(["None", None], ["True", True, "1.5", 1.5], 1)
def test_any_policy_round_trips(tmp_path_factory, states, actions, seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(len(actions)), len(states))
    is_stochastic = seed % 2 == 1 and len(actions) > 1
    table = probabilities if is_stochastic else probabilities.argmax(axis=1)
    fallback = 0 if seed % 3 == 0 else None
    policy = Policy(Labels(states, "state"), Labels(actions, "action"), table, fallback)
    for suffix in SUFFIXES:
        path = tmp_path_factory.getbasetemp() / f"round_trip{suffix}"
        policy.save(path)
        assert get_contents(read_policy(path)) == get_contents(policy)


def test_csv_has_labels_and_values(tmp_path):
    write_policy(tmp_path / "p.csv", STOCHASTIC, {"value": np.array([1.5, -2, 0])})
    assert list(csv.reader((tmp_path / "p.csv").read_text().splitlines())) == [
        ["state", "action", "probability", "value"],
        ["good", "run", "0.25", "1.5"],
        ["good", "'=fix", "0.75", "1.5"],
        ["(1, ('a', 2))", "'=fix", "1.0", "-2.0"],
    ]


def test_json_writes_nonfinite_values_as_null(tmp_path):
    write_policy(tmp_path / "p.json", DETERMINISTIC, {"value": np.array([1, -np.inf, np.nan])})
    document = json.loads((tmp_path / "p.json").read_text(), parse_constant=pytest.fail)
    assert document["choices"] == [0, 1, None]
    assert document["values"] == {"value": [1, None, None]}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_timed_policy_round_trips(tmp_path, suffix):
    stages = [DETERMINISTIC, STOCHASTIC]
    path = tmp_path / f"p{suffix}"
    write_policy(path, TimedPolicy(stages), {"value": np.arange(9.0).reshape(3, 3)})
    policy = read_policy(path)
    assert list(map(get_contents, policy.policies)) == list(map(get_contents, stages))
    assert policy("good", 0) == "run"
    with pytest.raises(ConfigurationError, match=r"time .* 0 to 1, not 2"):
        policy("good", 2)


def test_frames_hold_primitive_labels():
    assert DETERMINISTIC.to_frame().rows() == [("good", "run", 1), ("(1, ('a', 2))", "=fix", 1)]
    assert TimedPolicy([DETERMINISTIC] * 2).to_frame()["time"].to_list() == [0, 0, 1, 1]
    assert create_label_column("s", Labels(range(3, 9, 2), "state"), [2, -1]).to_list() == [7, None]
    assert create_label_column("s", Labels([1, "a"], "state")).to_list() == ["1", "a"]


def test_documented_json_reader_matches_the_policy(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "tables.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(import json, pathlib, random\n.*?)```", page, re.DOTALL)
    assert len([line for line in code.splitlines() if line]) <= 10
    namespace = {}
    exec(code, namespace)
    path = tmp_path / "p.json"

    Policy(STATES, ACTIONS, DETERMINISTIC.table, fallback=1).save(path)
    select_action = namespace["load_policy"](path)
    assert list(map(select_action, [*STATES, "unlisted"])) == ["run", "=fix", None, "=fix"]

    STOCHASTIC.save(path)
    namespace["random"] = random.Random(0)
    select_action = namespace["load_policy"](path)
    frequency = np.mean([select_action("good") == "run" for _ in range(2000)])
    assert frequency == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", '{"1": "run", "2": {"run": 0.5, "fix": 0.5}}'),
        ("p.csv", "State;Action;Prob\n1;run;100%\n2;run;0,5\n2;fix;1/2\n"),
    ],
)
def test_manually_written_files_are_read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    policy = read_policy(tmp_path / name)
    assert policy(1) == "run"
    assert policy.probabilities(2) == {"run": 0.5, "fix": 0.5}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "state,action\na,x\nb,x\nb,y\n", r"line 3 \(state 'b'\).* sum to 2"),
        ("p.csv", "state,action,p\na,x,1.5\na,y,-0.5\n", "line 3.* is -0.5"),
        ("p.csv", "state,action,p\na,x,1\nb,x,0\n", "line 3.* sum to 0"),
        ("p.csv", "state,action,time\na,x,0.5\n", "line 2: time .* not 0.5"),
        ("p.json", '{"a": "x", "a": "y"}', "'a' is listed twice"),
        ("p.json", '{"glie_policy": 2}', "Upgrade"),
        ("p.json", '{"glie_policy": 1, "states": []}', "no 'actions'"),
        ("p.json", "[1, 2]", "not a JSON object"),
        ("p.json", '{"glie_po', "damaged"),
        ("p.npz", "", "damaged"),
    ],
)
def test_invalid_file_raises_with_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(CheckpointError if name == "p.npz" else DataError, match=message):
        read_policy(tmp_path / name)


@pytest.mark.parametrize(
    "overrides",
    [
        {"choices": [0, 2, 0]},
        {"choices": [0, -2, 0]},
        {"choices": [0, 2**32, 0]},
        {"choices": [0, 2**70, 0]},
        {"choices": [0, 1]},
        {"choices": [0.0, 1.0, 0.0]},
        {"choices": [[1, 0, 0]] * 3},
        {"choices": [[1, 0], 1, None]},
        {"choices": [[np.nan, 1]] * 3},
        {"choices": [[2, -1]] * 3},
        {"choices": [[0.5, 0.4]] * 3},
        {"choices": None},
        {"fallback": 2},
        {"by_time": [0, 1, 0]},
        {"by_time": []},
        {"states": ["a", "a", "b"]},
        {"actions": {"range": [0, 10**12, 1]}},
        {"actions": None},
    ],
    ids=str,
)
def test_json_with_an_invalid_field_is_rejected(tmp_path, overrides):
    path = tmp_path / "p.json"
    DETERMINISTIC.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(DataError, match=r"p\.json"):
        read_policy(path)


def test_small_file_cannot_allocate_an_oversized_table(tmp_path):
    labels = list(range(20_000))
    choices = [[1] + [0] * 19_999] + [None] * 19_999
    document = {"glie_policy": 1, "states": labels, "actions": labels, "choices": choices}
    (tmp_path / "p.json").write_text(json.dumps(document))
    lines = "".join(f"{label},0,{label}\n" for label in labels)
    (tmp_path / "p.csv").write_text(f"state,action,time\n{lines}")
    for name in "p.json", "p.csv":
        with pytest.raises(DataError, match="needs 400,000,000"):
            read_policy(tmp_path / name)


def test_saved_policy_does_not_import_numba(tmp_path):
    for suffix in SUFFIXES:
        DETERMINISTIC.save(tmp_path / f"p{suffix}")
    code = (
        "import sys; from glie.policies.files import read_policy\n"
        "print([read_policy(path)('good') for path in sys.argv[1:]], 'numba' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *tmp_path.iterdir()], text=True)
    assert output.strip() == "['run', 'run', 'run'] False"
