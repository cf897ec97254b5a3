"""The `legal` argument of the public policies."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import glie
from glie.core.errors import ConfigurationError
from glie.core.labels import Labels
from glie.features.tiling import Tiling

STATES = Labels(["a", "b"], "state")
ACTIONS = Labels(["left", "stay", "right"], "action")
DETERMINISTIC = glie.Policy(STATES, ACTIONS, np.array([0, 1]), fallback=2)
STOCHASTIC = glie.Policy(STATES, ACTIONS, np.array([[0.5, 0.125, 0.375], [1, 0, 0]]), fallback=2)
ALL_BUT_LEFT = [
    ["right", "stay"],
    {"stay", "right"},
    {"left": False, "stay": True, "right": True},
    [False, True, True],
    [0, 1, 1],
    np.array([0, 1, 1], np.int8),
    np.array([0.0, 1.0, 1.0]),
]


@pytest.mark.parametrize("legal", ALL_BUT_LEFT)
def test_every_form_of_legal_restricts_every_policy(legal):
    assert [DETERMINISTIC(state, legal=legal) for state in "abc"] == ["stay", "stay", "right"]
    expected = {"left": 0, "stay": 0.25, "right": 0.75}
    assert STOCHASTIC.probabilities("a", legal=legal) == expected
    assert STOCHASTIC.probabilities("b", legal=legal) == {"left": 0, "stay": 1, "right": 0}
    timed_policy = glie.TimedPolicy([STOCHASTIC])
    assert timed_policy.probabilities("a", 0, legal=legal) == expected
    rng = np.random.default_rng(0)
    samples = [timed_policy("a", 0, rng, legal=legal) for _ in range(400)]
    assert set(samples) == {"stay", "right"}
    assert samples.count("stay") == pytest.approx(100, abs=30)
    tiling = Tiling.from_json(
        json.loads(Path(__file__, "../../saved/format-2/tiles.json").resolve().read_text())
    )
    tile_policy = glie.TilePolicy(tiling, np.tile([3.0, 1.0, 2.0], (tiling.size, 1)), ACTIONS)
    assert (tile_policy([0.0]), tile_policy([0.0], legal=legal)) == ("left", "right")
    assert tile_policy.probabilities([0.0], legal=legal)["right"] == 1


@pytest.mark.parametrize("suffix", [".csv", ".json", ".npz"])
@pytest.mark.parametrize("table", [np.array([1, 3]), np.array([[0, 0.5, 0, 0.5], [0, 0, 0, 1]])])
def test_loaded_policy_returns_a_legal_action_for_every_mask(tmp_path, suffix, table):
    path = tmp_path / f"policy{suffix}"
    glie.Policy(STATES, Labels(range(4), "action"), table, fallback=3).save(path)
    policy = glie.load(path)
    for bits in range(1, 16):
        mask = (bits >> np.arange(4) & 1).astype(np.int8)
        for state in "abc":
            assert mask[policy(state, legal=mask)]
            probabilities = policy.probabilities(state, legal=np.flatnonzero(mask))
            assert sum(value * mask[action] for action, value in probabilities.items()) == 1


def test_mask_is_indexed_by_integer_actions_after_a_csv_round_trip(tmp_path):
    states = Labels(["a", "b", "c"], "state")
    glie.Policy(states, Labels(range(3), "action"), np.array([2, 0, 1])).save(tmp_path / "p.csv")
    assert glie.load(tmp_path / "p.csv")("b", legal=[False, True, False]) == 1


@pytest.mark.parametrize("suffix", [".json", ".npz"])
def test_fallback_that_may_be_illegal_requires_legal(tmp_path, suffix):
    path = tmp_path / f"policy{suffix}"
    glie.Policy(STATES, ACTIONS, np.array([0, 1]), 2, needs_legal=True, unvisited=[1]).save(path)
    policy = glie.load(path)
    assert policy("a") == "left"
    assert policy("c", legal=["stay", "left"]) == "left"
    assert policy.unvisited.tolist() == [1]
    with pytest.raises(ConfigurationError, match="legal="):
        policy("c")


@pytest.mark.parametrize(
    ("legal", "message"),
    [
        ([], "allows no action"),
        ([False] * 3, "allows no action"),
        ([True, False], "shape"),
        ([0, 2], "none of the policy's actions"),
        (["left", "left"], "repeats"),
        (7, "list of actions or a mask"),
    ],
)
def test_invalid_legal_is_rejected(legal, message):
    with pytest.raises(ConfigurationError, match=message):
        DETERMINISTIC("a", legal=legal)


@pytest.mark.parametrize("policy", [DETERMINISTIC, STOCHASTIC])
def test_documented_reader_matches_policy_for_every_legal_set(tmp_path, policy):
    page = (Path(__file__).parents[2] / "docs" / "tables.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(import json, pathlib, random\n.*?)```", page, re.DOTALL)
    namespace = {}
    exec(code, namespace)
    policy.save(tmp_path / "policy.json")
    select_action = namespace["load_policy"](tmp_path / "policy.json")
    actions = [*ACTIONS, "jump"]
    for bits in range(1, 16):
        legal = [action for index, action in enumerate(actions) if bits >> index & 1]
        for state in "abc":
            expected = {
                key for key, value in policy.probabilities(state, legal=legal).items() if value
            }
            assert {select_action(state, legal) for _ in range(200)} == expected
