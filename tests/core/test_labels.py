import enum
import json

import numpy as np
import pytest

from glie.core.errors import DataError
from glie.core.labels import Labels, freeze_label


def create_states(*labels):
    return Labels.from_iterable(labels, "state")


def round_trip_json(labels):
    return Labels.from_json(json.loads(json.dumps(labels.to_json())), "state")


@pytest.mark.parametrize("query", [(1, "a"), [1, "a"], "1,a", "(1, 'a')", "[1, a]", (1.0, "a")])
def test_find_accepts_any_tuple_notation(query):
    assert create_states("x", (1, "a")).find(query) == 1


@pytest.mark.parametrize("items", [range(5, 9), [5, 6, 7, 8]])
def test_find_is_the_same_for_ranges_and_lists(items):
    labels = Labels(items, "state")
    queries = [7, np.int8(7), 7.0, "7", " 7", "7.0", np.array(7)]
    assert [labels.find(query) for query in queries] == [2] * len(queries)
    assert [labels.find(query) for query in [4, "007", 7.5, "x", None, (7, 7)]] == [None] * 6


def test_find_does_not_materialize_a_range():
    assert Labels(range(10**15), "state").find("123456789012") == 123456789012


def test_find_prefers_exact_text_to_normalized_text():
    labels = create_states((1,), 1, "1.0")
    assert [labels.find(text) for text in ["(1,)", "1", "1.0"]] == [0, 1, 2]


def test_find_returns_none_for_ambiguous_text():
    assert create_states((1, 2), ("1", "2")).find("1,2") is None


def test_find_distinguishes_tuple_nesting():
    assert create_states(((1, 2), (3,))).find(((1,), (2, 3))) is None
    assert create_states((("a", "b"), ("c",))).find((("a",), ("b", "c"))) is None


@pytest.mark.parametrize(
    ("label", "query"),
    [
        ("X  ", " X "),
        ("(()", "())"),
        ("X,,O", "X,O,"),
        (("X", "", "O"), ("X", "O", "")),
        (("X ", "O"), (" X", "O")),
    ],
)
@pytest.mark.parametrize("other_labels", [[], [None]])
def test_find_distinguishes_labels_with_equal_normalized_text(label, query, other_labels):
    assert create_states(label, *other_labels).find(query) is None


def test_set_labels_serialize_deterministically():
    assert create_states({"b", "c", "a"}).to_json() == ["{'a', 'b', 'c'}"]
    assert round_trip_json(create_states(1, {"b", "c", "a"})).find({"a", "c", "b"}) == 1


def test_saving_rejects_labels_without_unique_text():
    Ambiguous = type("Ambiguous", (), {"__repr__": lambda _: "a state"})
    cases = [[object()], [(1, object())], [Ambiguous(), Ambiguous()], ["a state", Ambiguous()]]
    for labels in cases:
        with pytest.raises(DataError, match="__repr__"):
            create_states(*labels).to_archive_entry()


def test_find_matches_objects_after_json_round_trip():
    Light = enum.Enum("Light", "RED GREEN")
    labels = round_trip_json(create_states(Light.RED, (Light.GREEN, 2)))
    assert [labels.find(Light.RED), labels.find((Light.GREEN, 2))] == [0, 1]


def test_observations_are_frozen_to_builtin_tuples():
    assert (
        repr(freeze_label({"b": np.array([1, 2]), "a": np.int64(3)})) == "(('a', 3), ('b', (1, 2)))"
    )
    assert create_states({1, 2}).find({2, 1}) == 0


def test_locate_returns_minus_one_for_unknown_labels():
    assert create_states("a", "b", 3).locate(create_states("3", "z", "a")).tolist() == [2, -1, 0]


def test_invalid_labels_raise_data_error():
    with pytest.raises(DataError, match="'a' is listed twice"):
        Labels.from_json(["a", "b", "a"], "state")
    with pytest.raises(DataError, match="hashable"):
        create_states(bytearray(b"a"))
    with pytest.raises(DataError, match="Did you mean 'worn'"):
        create_states("good", "worn").index("wron")
