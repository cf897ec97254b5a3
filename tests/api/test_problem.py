"""`glie.problem` resolves names, files, functions and objects."""

import sys
from pathlib import Path

import gymnasium as gym
import polars as pl
import pytest
from dense_mdp import compute_optimal_value

import glie
from glie import GlieError

MODELS = """
import glie, gymnasium

def create_shop(price=2):
    return glie.MDP.from_arrays([[[1.0]]], [[price]], gamma=0.5)

instance = create_shop()
lake = gymnasium.make("FrozenLake-v1")
number = 3

def raise_error():
    return 1 / 0
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("models.py").write_text(MODELS)
    Path("notes.pdf").touch()


def test_overrides_apply_to_a_copy():
    cliff = glie.problem("Cliff_Walking")
    assert glie.problem(cliff) is cliff
    changed = glie.problem(cliff, gamma=0.5, start="2,11", time_limit=9)
    assert (compute_optimal_value(changed), changed.time_limit) == (-1, 9)
    assert (compute_optimal_value(cliff), cliff.time_limit) == (-13, None)


def test_objects_and_functions_in_a_python_file():
    assert glie.problem("models.py:instance").name == "models.py:instance"
    shop = glie.problem("models.py:create_shop", price=5, gamma=0.9)
    assert compute_optimal_value(shop) == pytest.approx(50)
    assert glie.problem("models.py:lake").time_limit == 100
    with pytest.raises(ZeroDivisionError):
        glie.problem("models.py:raise_error")


def test_tables_as_files_and_frames():
    frame = pl.DataFrame(
        {"state": "a", "action": "x", "next_state": "a", "probability": 1.0, "profit": 3.0}
    )
    frame.write_csv("Table.CSV")
    for source in (frame, "Table.CSV", Path("Table.CSV")):
        mdp = glie.problem(source, gamma=0.5, columns={"reward": "profit"}, time_limit=4)
        assert (compute_optimal_value(mdp), mdp.time_limit) == (pytest.approx(6), 4)


def test_module_in_the_working_directory_registers_an_id():
    Path("my_lakes.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Pond-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv')\n"
        "gymnasium.register('Broken-v0', lambda **_: 1 / 0)\n"
    )
    assert len(glie.problem("my_lakes:Pond-v0", desc=["SFG"]).states) == 3
    with pytest.raises(ZeroDivisionError):
        glie.problem("my_lakes:Broken-v0", size=1)
    del gym.registry["Pond-v0"], gym.registry["Broken-v0"], sys.modules["my_lakes"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("clif-walking", {}, "Did you mean 'cliff-walking'"),
        ("maximization-bias", {}, "Did you mean 'maximisation-bias'"),
        ("taxi", {}, "Did you mean 'Taxi-v4'"),
        ("Taxi-v3", {}, "Did you mean 'Taxi-v4'"),
        ("", {}, "no problem or file"),
        ("absent:Thing-v0", {}, "no module 'absent'"),
        ("a:b:c", {}, "not a valid module name"),
        ("absent.txt", {}, "Cannot read absent.txt"),
        ("notes.pdf", {}, "Tables end in"),
        ("models.py:create_shp", {}, "Did you mean 'create_shop'"),
        ("models.py:number", {}, "type int is not a problem"),
        ("models.py:create_shop", {"cost": 1}, "It takes price"),
        ("models.py:instance", {"gama": 1}, "Did you mean 'gamma'"),
        ("testbed", {"arms": 0}, "arms must be"),
        ("testbed", {"columns": {"state": "s"}}, "only to a table"),
        ("Taxi-v4", {"rainy": True}, "unexpected keyword argument 'rainy'"),
        ("FrozenLake-v1", {"map_name": "5x5"}, "'5x5'"),
        ("Taxi-v4", {"gamma": 2}, "gamma must be"),
        ("Blackjack-v1", {"start": 3}, "chooses its own start"),
        (lambda: gym.make_vec("Taxi-v4"), {}, "vector environment"),
    ],
)
def test_invalid_source_or_argument_raises(source, options, message):
    with pytest.raises(GlieError, match=message):
        glie.problem(source, **options)
