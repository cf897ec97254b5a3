import logging

import polars as pl
import pytest

from glie import ConfigurationError, DataError, GlieError, read_table, solve

HEADER = "state,action,next_state,probability,cost\n"
MODEL = (
    HEADER + "good,run,good,0.75,1\ngood,run,worn,0.25,5\nworn,fix,good,1,8\nworn,sell,sold,1,-3\n"
)


@pytest.fixture
def read_model(tmp_path):
    def read(text, **settings):
        (tmp_path / "model.csv").write_text(text)
        return read_table(tmp_path / "model.csv", **{"gamma": 0.9, **settings})

    return read


def test_a_table_of_costs(read_model, caplog):
    mdp = read_model(MODEL)
    assert (list(mdp.states), list(mdp.actions)) == (
        ["good", "worn", "sold"],
        ["run", "fix", "sell"],
    )
    assert (mdp.sign * mdp.expected_reward).tolist() == [[2, 0, 0], [0, 8, -3], [0, 0, 0]]
    assert mdp.legal.tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]
    assert mdp.outcomes.terminated.tolist() == [0, 0, 0, 1]
    assert (mdp.costs, mdp.name, mdp.start.tolist()) == (True, "model.csv", [0.5, 0.5, 0])
    assert "no rows of their own: 'sold'" in caplog.text


def test_possible_typo_logs_a_suggestion(read_model, caplog):
    read_model(MODEL.replace("fix,good", "fix,god"))
    assert "'god', 'sold'. Did you mean 'good'?" in caplog.text


def test_columns_overrides_headers_and_unused_columns_are_logged(read_model, caplog):
    caplog.set_level(logging.INFO)
    text = "idstatefrom,idaction,idstateto,probability,gain,cost,over\n1,1,1,1,4,9,1\n"
    mdp = read_model(text, columns={"reward": "gain"}, start="1")
    assert (mdp.costs, mdp.expected_reward.tolist()) == (False, [[4]])
    assert "ignored: 'cost', 'over'" in caplog.text


def test_terminated_row_allows_blank_next_state(read_model):
    mdp = read_model("s,a,next,p,r,done\nx,go,x,50%,1,no\nx,go,,50%,1,yes\n")
    assert (list(mdp.states), sorted(mdp.outcomes.terminated)) == (["x"], [False, True])


def test_terminated_row_skips_the_typo_check(read_model):
    assert list(read_model("s,a,next,p,r,done\nx,go,X,1,1,yes\n").states) == ["x", "X"]


def test_rounded_probabilities_are_rescaled(read_model):
    mdp = read_model(HEADER + "".join(f"0,go,{state},33%,1\n" for state in range(3)))
    assert mdp.outcomes.probability == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (MODEL.replace("good,1,8", "good,0.9,8"), {}, r"line 4 \(state 'worn', action 'fix'\)"),
        ("Title\n\n" + MODEL.replace("0.25", "-0.25"), {}, "line 5.*-0.25"),
        (MODEL.replace("sold", ""), {}, "line 5: 'next_state' is empty"),
        (MODEL.replace("fix,good", "fix,Good"), {}, "line 4: the next state 'Good' has no rows"),
        (MODEL.replace("cost", "price"), {}, "no reward or cost column"),
        ("s,a,next,p,reward,cost\nx,go,x,1,1,1\n", {}, "both 'reward' and 'cost'"),
    ],
)
def test_invalid_table_error_names_the_cause(read_model, text, settings, message):
    with pytest.raises(DataError, match=message):
        read_model(text, **settings)


def test_invalid_arguments_raise(read_model):
    with pytest.raises(ConfigurationError, match="--gamma"):
        read_model(MODEL, gamma=None)
    with pytest.raises(GlieError, match="no state 'new'"):
        read_model(MODEL, start="new")


def test_a_boolean_column_that_could_end_episodes_needs_a_role():
    frame = pl.DataFrame(
        [("a", "go", "a", 0.5, 1, False, "first"), ("a", "go", "a", 0.5, 1, True, "second")],
        schema=["state", "action", "next_state", "probability", "reward", "scrapped", "note"],
        orient="row",
    )
    with pytest.raises(DataError, match=r"'scrapped' with no role.*terminated=scrapped"):
        read_table(frame, gamma=0.5)
    for header, expected in (("scrapped", 4 / 3), (None, 2)):
        model = read_table(frame, gamma=0.5, columns={"terminated": header})
        assert solve(model).value == pytest.approx(expected)
    already_terminal = frame.with_columns(next_state=pl.Series(["a", "end"]))
    assert solve(read_table(already_terminal, gamma=0.5)).v == pytest.approx([4 / 3, 0])
