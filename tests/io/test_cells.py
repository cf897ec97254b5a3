import pytest
from hypothesis import given, settings
from label_strategies import labels, texts

from glie.io.cells import decode_cell, decode_written_cells, encode_cell

deterministic = settings(derandomize=True, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    "text",
    [
        "=A1",
        "+1",
        "-x",
        "@x",
        "007",
        "1.0",
        "1e5",
        "12",
        "1/2",
        "3-4",
        "10:30",
        "5%",
        "$5",
        "(5)",
        "TRUE",
        "MARCH1",
        "1-Mar",
        "2024-01-31",
        "#N/A",
    ],
)
def test_spreadsheet_convertible_text_is_escaped(text):
    assert encode_cell(text) == f"'{text}"


@pytest.mark.parametrize("label", ["good", "s1", "E1", "may", "3 left", "'tis", "a-b", "é", -4])
def test_plain_labels_are_not_escaped(label):
    assert encode_cell(label) == str(label)
    assert decode_cell(str(label)) == label


@deterministic
@given(texts)
def test_text_round_trips_and_never_encodes_as_formula(text):
    cell = encode_cell(text)
    assert decode_cell(cell) == text
    assert cell[0] not in "=+-@\t\r"


@deterministic
@given(labels)
def test_labels_round_trip_with_their_types(label):
    assert repr(decode_written_cells([encode_cell(label)])) == repr([label])


def test_equal_python_values_remain_distinct_labels():
    assert decode_written_cells(["1", "1.0", "True"]) == [1, "1.0", "True"]
