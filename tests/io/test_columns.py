"""Arrays, extension types and formulas parse like plain cells, or raise a specific error."""

import collections
import dataclasses
import datetime
import json
import re
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from label_strategies import labels
from scipy import sparse

import glie
from glie import GlieError
from glie.core.labels import Labels, freeze_label
from glie.io.cells import decode_written_cells
from glie.io.reader import read_rows

Board = collections.namedtuple("Board", ["cells"])


class Tensor:
    """Hashable by identity, with an abbreviated repr, like a deep-learning library's array."""

    def __init__(self, items):
        self.items = items

    def __array__(self, dtype=None, copy=None):
        return np.array(self.items)


def create_board(index, size=4):
    board = np.zeros(size, int)
    board[size // 2] = index
    return board


CELL_TYPES = {
    "array": create_board,
    "long array": lambda index: create_board(index, 2000),
    "2-d array": lambda index: create_board(index).reshape(2, 2),
    "close floats": lambda index: 1 + create_board(index) * 1e-12,
    "list": lambda index: create_board(index).tolist(),
    "list of arrays": lambda index: [create_board(index, 2000)] * 2,
    "dict": lambda index: {"turn": 1, "board": create_board(index, 2000)},
}


def create_model(create_cell):
    """From state 0, 'go' twice reaches state 2 and is worth 0 + 0.5 * 8, against 1 for 'stay'."""
    return pd.DataFrame(
        {
            "state": [create_cell(index) for index in (0, 0, 1)],
            "action": ["stay", "go", "go"],
            "next_state": [create_cell(index) for index in (2, 1, 2)],
            "probability": 1.0,
            "reward": [1.0, 0.0, 8.0],
            "terminated": [True, False, True],
        }
    )


def create_log(create_cell):
    return create_model(create_cell).drop(columns="probability").assign(episode=[0, 1, 1])


def read_column(source, role="state"):
    (codes,), distinct_labels = read_rows(source, required=[role]).read_labels(
        role, decoder=decode_written_cells
    )
    return [distinct_labels[code] for code in codes]


def convert_frame(frame, container, tmp_path):
    if container == "pandas":
        return frame
    if container == "csv":
        frame.to_csv(tmp_path / "table.csv", index=False)
        return tmp_path / "table.csv"
    frame.to_parquet(tmp_path / "table.parquet")
    if container == "arrow":
        return pd.read_parquet(tmp_path / "table.parquet", dtype_backend="pyarrow")
    return tmp_path / "table.parquet"


@pytest.mark.parametrize(
    ("cell_type", "container"),
    [
        *((cell_type, "pandas") for cell_type in CELL_TYPES),
        *((cell_type, "parquet") for cell_type in ("long array", "list of arrays", "dict")),
        *((cell_type, "arrow") for cell_type in ("long array", "list of arrays", "dict")),
        *((cell_type, "csv") for cell_type in ("array", "2-d array", "list")),
    ],
)
def test_array_states_are_read_in_models_policies_and_logs(cell_type, container, tmp_path):
    create_cell = CELL_TYPES[cell_type]
    expected = [freeze_label(create_cell(index)) for index in range(3)]
    source = convert_frame(create_model(create_cell), container, tmp_path)
    model = glie.read_table(source, gamma=0.5, start=expected[0])
    assert [model.states.index(state) for state in expected] == [0, 1, 2]
    assert container == "csv" or list(model.states) == expected
    source = convert_frame(create_model(create_cell).iloc[1:, :2], container, tmp_path)
    assert glie.evaluate(model, source).value == pytest.approx(4)
    log = glie.read_log(convert_frame(create_log(create_cell), container, tmp_path))
    assert list(log.states) == expected


@pytest.mark.parametrize("cell_type", ["long array", "list of arrays", "dict"])
def test_abbreviated_arrays_in_csv_are_rejected(cell_type, tmp_path):
    path = convert_frame(create_model(CELL_TYPES[cell_type]), "csv", tmp_path)
    for read in (lambda: glie.read_table(path, gamma=0.5), lambda: glie.load(path)):
        with pytest.raises(GlieError, match=r"(?s)line 2: 'state' is .*ellipsis.*Parquet"):
            read()
    path = convert_frame(create_log(CELL_TYPES[cell_type]), "csv", tmp_path)
    with pytest.raises(GlieError, match=r"(?s)row 0: 'state' is .*ellipsis"):
        glie.read_log(pd.read_csv(path))


@pytest.mark.parametrize("container", ["pandas", "csv"])
def test_one_state_in_different_containers_is_one_label(container, tmp_path):
    frame = create_model(lambda index: (index, 7))
    frame["next_state"] = [np.array(state, float) for state in frame["next_state"]]
    model = glie.read_table(convert_frame(frame, container, tmp_path), gamma=0.5, start=(0, 7))
    assert len(model.states) == 3
    assert glie.evaluate(model, {(0, 7): "go", (1, 7): "go"}).value == pytest.approx(4)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    numpy_strategies.arrays(
        st.sampled_from([np.int8, np.int64, np.float32, bool]),
        numpy_strategies.array_shapes(max_dims=3, max_side=6),
        elements=st.sampled_from([0, 1]),
    ),
    st.sampled_from([str, repr, lambda array: json.dumps(array.tolist())]),
)
@example(np.array([[-1.5, 2e10], [3, -4]]), str)
@example(np.array([" ", "a b", "x' ... ]", "true"]), str)
def test_printed_arrays_parse_as_tuples(array, format_array):
    assert decode_written_cells([format_array(array)]) == [freeze_label(array)]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (Tensor([1, 2]), (1, 2)),
        (Board(np.arange(2000)), (tuple(range(2000)),)),
        (pd.Series([1, 2]), (1, 2)),
        (sparse.csr_array([[0, 2]]), ((0, 2),)),
        (collections.deque([1, 2]), (1, 2)),
        ({"b", "a"}, "{'a', 'b'}"),
        (str((np.int64(1), np.float32(0.5), np.True_)), (1, 0.5, True)),
        *((text, text) for text in ["[a]", "[1 - 2]", "[0, 5)", "wait ...", "#1", "list(s)"]),
        ("'[1 ... 9]", "[1 ... 9]"),
    ],
)
def test_other_cell_types_become_labels(cell, expected):
    assert read_column(pd.DataFrame({"state": pd.Series([cell], dtype=object)})) == [expected]


@pytest.mark.parametrize("role", ["state", "episode"])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [("#N/A", "spreadsheet error"), ("#REF!", "spreadsheet error"), (object(), "address")],
)
def test_non_identifying_label_text_is_rejected(role, cell, cause):
    frame = create_log(str).astype({role: object})
    frame.loc[1, role] = cell
    with pytest.raises(GlieError, match=f"row 1: '{role}' is .*{cause}"):
        glie.read_log(frame)


def test_fixed_width_boards_keep_their_spaces(tmp_path):
    boards = ["X  ", " X ", "   "]
    model = create_model(boards.__getitem__)
    assert list(glie.read_log(create_log(boards.__getitem__)).states) == boards
    assert list(glie.read_table(convert_frame(model, "csv", tmp_path), gamma=1).states) == boards


ARROW_NUMBER_TYPES = [pa.int8(), pa.uint64(), pa.float16(), pa.float32(), pa.decimal256(50, 2)]
ARROW_TEXT_TYPES = [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
NUMBER_COLUMNS = [
    *(
        pd.Series([1, 0], dtype=dtype)
        for dtype in ("Int8", "UInt64", "Float32", "float16", "category", "Sparse[int]", object)
    ),
    *(
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array([1, 0]).cast(arrow_type)))
        for arrow_type in ARROW_NUMBER_TYPES
    ),
    *(
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["1", "0"], arrow_type)))
        for arrow_type in ARROW_TEXT_TYPES
    ),
    pd.Series(pd.arrays.ArrowExtensionArray(pa.array([1, 0]).dictionary_encode())),
    pd.Series(["1", "0"], dtype="string[python]"),
    pd.Series([1, 0], dtype=np.longdouble),
    pd.Series([Decimal("1.00"), Decimal("0E-3")]),
    pd.Series([np.array(1), np.array(0)], dtype=object),
]


@pytest.mark.parametrize("column", NUMBER_COLUMNS, ids=lambda column: str(column.dtype))
def test_every_numeric_dtype_is_accepted_in_every_role(column):
    roles = ["state", "reward", "terminated", "time", "episode"]
    frame = pd.DataFrame(dict.fromkeys(roles, column))
    rows = read_rows(frame, required=roles)
    assert repr(read_column(frame)) == "[1, 0]"
    for values in (
        rows.read_numbers("reward"),
        rows.read_flags("terminated"),
        rows.read_times("time"),
    ):
        assert values.tolist() == [1, 0]
    assert rows.read_ids("episode").to_list() == [1, 0]


@pytest.mark.parametrize(
    "arrow_type", [pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("us", "Asia/Tokyo")]
)
def test_arrow_dates_parse_as_microseconds(arrow_type):
    days = pa.array([datetime.datetime(1970, 1, day) for day in (1, 2)]).cast(arrow_type)
    frame = pd.DataFrame({"time": pd.arrays.ArrowExtensionArray(days)})
    assert read_rows(frame, required=["time"]).read_times("time").tolist() == [0, 86_400e6]


def test_polars_decimals_match_across_scales():
    states = pl.Series([Decimal("1.5"), Decimal("100")])
    frame = pl.DataFrame({"state": states, "next_state": states.cast(pl.Decimal(9, 3))})
    _, distinct_labels = read_rows(frame, required=frame.columns).read_labels(*frame.columns)
    assert list(distinct_labels) == ["1.5", 100]


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]"])
def test_nullable_integers_keep_every_digit(dtype):
    states = pd.array([2**60, 2**60 + 1, None], dtype=dtype)
    rows = read_rows(pd.DataFrame({"state": states, "reward": 1}), required=["state", "reward"])
    (codes,), distinct_labels = rows.read_labels("state", may_be_blank=["state"])
    assert (codes.tolist(), list(distinct_labels)) == ([0, 1, -1], [2**60, 2**60 + 1])


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
def test_single_item_array_parses_as_scalar(create_frame):
    cells = {"reward": [[1.234], [2.0]], "terminated": [[True], [False]], "cost": [[1], [1, 2]]}
    rows = read_rows(create_frame(cells), required=list(cells))
    assert rows.read_numbers("reward").tolist() == [1.234, 2]
    assert rows.read_flags("terminated").tolist() == [True, False]
    with pytest.raises(GlieError, match=r"row 1: 'cost' is '\(1, 2\)', which is not a finite"):
        rows.read_numbers("cost")


def test_printed_tuple_is_not_parsed_as_negative_number():
    with pytest.raises(GlieError, match="not a finite number"):
        read_rows(pl.DataFrame({"reward": ["(4,)"]}), required=["reward"]).read_numbers("reward")


def test_float_cell_keeps_its_value_among_decimal_commas():
    rows = read_rows(pd.DataFrame({"reward": [1.234, "0,5"]}), required=["reward"])
    assert rows.read_numbers("reward").tolist() == [1.234, 0.5]


def write_formula_workbook(path, result=0, replacements=(), formula_column=1):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Notes").write_formula(1, 1, "=1+1")
        sheet = workbook.add_worksheet("A & B")
        for row, cells in enumerate([["state", "terminated", "note"], ["a", 1], ["b", 1]]):
            sheet.write_row(row, 0, cells)
        sheet.write_formula(2, formula_column, "=2-1", None, result)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            for pattern, replacement in replacements:
                content = re.sub(pattern, replacement, content)
            archive.writestr(name, content)
    return path


RECALCULATED = (rb' fullCalcOnLoad="1"', b"")
NO_RESULT = (rb"</f><v>0</v>", b"</f><v/>")


@pytest.mark.parametrize("replacements", [[], [NO_RESULT], [NO_RESULT, RECALCULATED]])
def test_uncalculated_formula_is_rejected(replacements, tmp_path):
    path = write_formula_workbook(tmp_path / "table.xlsx", replacements=replacements)
    with pytest.raises(GlieError, match="'A & B', row 3: 'terminated' is a formula that has not"):
        read_rows(path, required=["state", "terminated"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"result": 1}, True),
        ({"replacements": [RECALCULATED]}, False),
        ({"formula_column": 2}, True),
    ],
)
def test_calculated_and_unused_formulas_are_accepted(options, expected, tmp_path):
    path = write_formula_workbook(tmp_path / "table.xlsx", **options)
    rows = read_rows(path, required=["state", "terminated"])
    assert rows.read_flags("terminated").tolist() == [True, expected]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(labels, min_size=1, max_size=4, unique=True))
@example(["\0", "a\0b", "('\\x00')", "\ud800", ("\0", 1), "é"])
@example(["[1 2]", "[1, 2]", (1, 2), "[1 ... 2]", "array([1])", "#REF!", "<A at 0x1>", "{}"])
@example(["' X", "'X ", "  X", "X  "])
def test_written_labels_round_trip(tmp_path_factory, states):
    path = tmp_path_factory.getbasetemp() / "policy.csv"
    choices = np.arange(len(states), dtype=np.int32)
    glie.Policy(Labels(states, "state"), Labels(states, "action"), choices).save(path)
    policy = glie.load(path)
    assert [policy(state) for state in states] == states


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("label", ["", " a", "\0", "7", "1.5", "(1, 2)", "[1 2]", "#N/A", (1, "a")])
def test_saved_log_labels_round_trip(label, suffix, tmp_path):
    log = glie.read_log(create_log(str))
    states = Labels([label, "a", "b"], "state")
    dataclasses.replace(log, states=states).save(tmp_path / f"log{suffix}")
    assert set(glie.read_log(tmp_path / f"log{suffix}").states) == set(states)
