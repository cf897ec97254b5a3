import csv
import datetime as dt
import gzip
import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from label_strategies import texts

from glie import ConfigurationError, DataError
from glie.io import delimited, sheets
from glie.io.cells import decode_cell, encode_cell
from glie.io.reader import read_rows

OPTIONAL = ["next_state", "reward", "cost", "probability", "propensity", "terminated", "time"]
CLEAN = "state,next_state,reward,terminated\nété,007,1234.5,false\n007,3,-0.25,true\n"
HEADER = ["state", "next_state", "reward", "terminated"]
CELLS = [["été", "007", 1234.5, False], ["007", "3", -0.25, True]]
EXPECTED = [("été", "007", 1234.5, False), ("007", 3, -0.25, True)]


def open_table(source, **columns):
    return read_rows(source, required=["state"], optional=OPTIONAL, columns=columns)


@pytest.fixture
def write_file(tmp_path):
    def save(data, name="t.csv"):
        path = tmp_path / name
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return save


@pytest.fixture
def read_cells(write_file):
    def write_and_open_column(header, cells, separator=","):
        text = io.StringIO()
        rows = [["state", header], *(["s", cell] for cell in cells)]
        csv.writer(text, delimiter=separator).writerows(rows)
        return open_table(write_file(text.getvalue()))

    return write_and_open_column


def read_records(rows):
    (state, next_state), states = rows.read_labels("state", "next_state")
    label_columns = ([states[code] for code in codes] for codes in (state, next_state))
    return list(
        zip(*label_columns, rows.read_numbers("reward"), rows.read_flags("terminated"), strict=True)
    )


def read_label_list(rows, role="state"):
    (codes,), labels = rows.read_labels(role)
    return [labels[code] for code in codes]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for title, rows in sheets.items():
            sheet = workbook.add_worksheet(title)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 1, row)
    return path


GERMAN = "State;Next State;Reward (€);Done\nété;007;1.234,5 €;FALSCH\n007;3;-0,25 €;WAHR\n"
FILE_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "utf-8 bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": GERMAN,
    "windows-1252": GERMAN.encode("cp1252"),
    "title": "The state, as of May\n\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "comments": CLEAN + "# checked, twice\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("\n007", "\n" + ",".join(HEADER) + "\n007"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "header aliases": "FROM,To,r,is_done" + CLEAN[CLEAN.index("\n") :],
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_csv_dialects_and_encodings_parse_identically(write_file, variant):
    assert read_records(open_table(write_file(FILE_VARIANTS[variant]))) == EXPECTED


def test_all_source_types_parse_identically(write_file, tmp_path):
    frame = pl.DataFrame(CELLS, schema=HEADER, orient="row")
    frame.write_parquet(tmp_path / "t[1].parquet")
    pandas = pd.DataFrame(CELLS, columns=HEADER)
    sources = [
        write_file(gzip.compress(CLEAN.encode()), "t.csv.gz"),
        tmp_path / "t[1].parquet",
        write_workbook(
            tmp_path / "t.xlsx", Notes=[["About this model"]], Model=[["Title"], [], HEADER, *CELLS]
        ),
        frame,
        frame.lazy(),
        frame.cast({"state": pl.Categorical}),
        pandas,
        pandas.set_index("state"),
        pandas.convert_dtypes(),
        pandas.astype({"state": "category"}),
    ]
    for source in sources:
        assert read_records(open_table(source)) == EXPECTED


def test_workbook_numbers_keep_precision_in_mixed_columns(tmp_path):
    rows = [["state", "reward", "cost"], [1, 1 / 3, 1.234], [2, 1e-12, "0,5"]]
    reader = open_table(write_workbook(tmp_path / "t.xlsx", Model=rows))
    assert read_label_list(reader) == [1, 2]
    assert reader.read_numbers("reward").tolist() == [1 / 3, 1e-12]
    assert reader.read_numbers("cost").tolist() == [1.234, 0.5]
    assert reader.format_row_location(1) == "sheet 'Model', row 3"


def test_merged_cell_repeats_in_each_row(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["state", "cost"])
        sheet.merge_range("A2:A3", "good")
        sheet.write_column(1, 1, [1, 2])
    assert read_label_list(open_table(tmp_path / "t.xlsx")) == ["good", "good"]


def test_multiple_matching_sheets_raise(tmp_path):
    with pytest.raises(DataError, match="'Old' and 'New'"):
        open_table(write_workbook(tmp_path / "t.xlsx", Old=[HEADER, *CELLS], New=[HEADER, *CELLS]))


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1,5", "1.234"], ";", [1.5, 1234]),
        (["0.5", "1,234", "12,34,567"], ",", [0.5, 1234, 1234567]),
        (["1.234", "2.500"], ",", [1.234, 2.5]),
        (["33.3%", "5 %", "1e-3"], ",", [0.333, 0.05, 0.001]),
        (["(3)", "−4", "5-", "-$6", "$-7", "+8"], ",", [-3, -4, -5, -6, -7, 8]),
        (["1 234,5", "1\u00a0000", "1'000"], ";", [1234.5, 1000, 1000]),
    ],
)
def test_formatted_numbers_parse(read_cells, cells, separator, values):
    assert read_cells("reward", cells, separator).read_numbers("reward").tolist() == values


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["2", "1.234"], ";", "'1.234', which could be a fraction or thousands"),
        (["2", "1,234"], ",", "'1,234', which could be a fraction or thousands"),
        (["$2", "€3"], ",", "another currency"),
        (["2", "1.2.3"], ",", "not a finite number"),
        (["2", "--3"], ",", "not a finite number"),
        (["2", "1€50"], ",", "not a finite number"),
        (["2", "nan"], ",", "not a finite number"),
        (["2", "1e999"], ",", "not a finite number"),
        (["2", ""], ",", "is empty"),
    ],
)
def test_invalid_number_error_names_the_line(read_cells, cells, separator, message):
    with pytest.raises(DataError, match=f"line 3: 'reward'.*{re.escape(message)}"):
        read_cells("reward", cells, separator).read_numbers("reward")


def test_decimal_mark_is_inferred_from_other_columns(write_file):
    assert open_table(write_file("state;probability;cost\na;0,5;1.200\n")).read_numbers("cost") == [
        1200
    ]


def test_probabilities_parse_from_ratios_and_percentages(read_cells):
    assert read_cells("p", ["1/3", "0.5"]).read_numbers("probability").tolist() == [1 / 3, 0.5]
    assert read_cells("Prob (%)", ["99", "1", "5%"]).read_numbers("probability").tolist() == [
        0.99,
        0.01,
        0.05,
    ]
    with pytest.raises(DataError, match="a fraction or a percentage"):
        read_cells("propensity %", ["0.5"]).read_numbers("propensity")


def test_boolean_words_parse_or_raise(read_cells):
    cells = ["Yes", "no", "", "1", "0.0", "TRUE"]
    assert read_cells("done", cells).read_flags("terminated").tolist() == [1, 0, 0, 1, 0, 1]
    for invalid_cell in ("2", "maybe"):
        with pytest.raises(DataError, match=r"line 3.*neither true nor false"):
            read_cells("done", ["1", invalid_cell]).read_flags("terminated")


@pytest.mark.parametrize(
    "date_format",
    [
        *["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M"],
        *["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M", "%B %d, %Y %H:%M"],
        *["%d-%b-%y %H:%M", "%d-%m-%y %H:%M", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %H:%M:%S %z"],
    ],
)
def test_common_date_formats_parse(read_cells, date_format):
    datetimes = [
        dt.datetime(1999, 2, 1, 15, 4, tzinfo=dt.UTC),
        dt.datetime(2024, 1, 31, tzinfo=dt.UTC),
    ]
    actual = read_cells("date", [value.strftime(date_format) for value in datetimes]).read_times(
        "time"
    )
    assert actual.tolist() == [value.timestamp() * 1e6 for value in datetimes]


def test_times_respect_offsets_and_sort_as_numbers(read_cells):
    first, second = read_cells("time", ["2024-01-01T01:00:00+02:00", "2024-01-01"]).read_times(
        "time"
    )
    assert second - first == 3600e6
    assert read_cells("time", ["10", "9.5"]).read_times("time").tolist() == [10, 9.5]
    assert np.diff(read_cells("time", ["9:59", "10:00"]).read_times("time")) == [60e6]


def test_ambiguous_or_inconsistent_dates_raise(read_cells):
    with pytest.raises(DataError, match="day or the month"):
        read_cells("date", ["01-02-24"]).read_times("time")
    with pytest.raises(DataError, match=r"line 3.*'01/02/2024'.*day or the month"):
        read_cells("date", ["01/01/2024", "01/02/2024"]).read_times("time")
    with pytest.raises(DataError, match="not a date like the others"):
        read_cells("date", ["13/01/2024", "01/13/2024"]).read_times("time")


@pytest.mark.parametrize("label", ["007", "+7", "-0", "-07", "7.0", "NA", "1e3", "00"])
@pytest.mark.parametrize("preceding_rows", [1, 70_000])
def test_number_like_label_stays_text_after_integer_rows(write_file, label, preceding_rows):
    rows = open_table(write_file("state\n" + "7\n" * preceding_rows + label))
    assert list(rows.read_labels("state")[1]) == [7, label]


@pytest.mark.parametrize("separator", ",;|\t")
def test_padded_integers_are_detected_across_block_boundaries(write_file, monkeypatch, separator):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4)
    for length in range(1, 6):
        text = f"note,state\na,7\n{'a' * length},07".replace(",", separator)
        assert read_label_list(open_table(write_file(text))) == [7, "07"]


def test_integers_are_sorted_and_text_keeps_its_order(write_file):
    assert list(
        open_table(write_file("state\n900000000000\n-5\n10\n")).read_labels("state")[1]
    ) == [
        -5,
        10,
        9e11,
    ]
    assert list(
        open_table(write_file("state\nworn\n2\ngood\nworn \n")).read_labels("state")[1]
    ) == [
        "worn",
        2,
        "good",
    ]


def test_integers_that_pandas_wrote_as_floats_match(write_file):
    frame = pd.DataFrame({"state": [1, 2], "next_state": [2, None]})
    for source in frame, write_file(frame.to_csv()):
        (_, next_state), states = open_table(source).read_labels(
            "state", "next_state", may_be_blank=["next_state"]
        )
        assert (repr(list(states)), next_state.tolist()) == ("[1, 2]", [1, -1])


def test_multiple_columns_form_tuple_labels(write_file):
    path = write_file("x,y,x2,y2\n1,a,2,b\n2,b,1,\n1,b,1,a\n")
    rows = open_table(path, state=["x", "y"], next_state="X2,Y2")
    (state, next_state), states = rows.read_labels(
        "state", "next_state", may_be_blank=["next_state"]
    )
    assert [states[code] for code in state] == [(1, "a"), (2, "b"), (1, "b")]
    assert next_state.tolist() == [state[1], -1, state[0]]
    with pytest.raises(DataError, match="line 3: 'y2' is empty"):
        rows.read_labels("state", "next_state")


def test_similar_labels_log_a_warning(write_file, caplog):
    assert read_label_list(open_table(write_file("state\ngood\nGood\n"))) == ["good", "Good"]
    assert "both 'good' and 'Good'" in caplog.text


@pytest.mark.parametrize("title", ["", "A title\n\n"])
def test_line_numbers_include_blank_rows_and_multiline_cells(write_file, title):
    rows = open_table(write_file(title + 'state,reward\n"a\nb",1\n\nc,2\n'))
    assert [rows.format_row_location(row) for row in (0, 1)] == [
        f"line {n + title.count(chr(10))}" for n in (2, 5)
    ]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("", {}, "is empty"),
        ("state,reward\n\n", {}, "no rows"),
        ("where,reward\na,1\n", {}, "no state column. It has 'where', 'reward'.*--column state="),
        ("s,from\na,b\n", {}, "'s' and 'from'"),
        ("state,state\na,b\n", {}, "any could be the state"),
        ("state\na\n", {"reward": "gain"}, "no column 'gain' for reward"),
        ("state,reward\na,1\nb,0,5\n", {}, "line 3: it has 3 cells"),
        ('state,note\na,"oops\nb,\nc,\n', {}, "line 2: misplaced quote"),
        ('state,reward\na,"123', {}, "line 2: misplaced quote"),
        ("PK\x03\x04\x00\x00", {}, "not text"),
        ("state\na\nb\0\n", {}, "line 3 has a NUL byte"),
    ],
)
def test_invalid_file_error_names_the_cause(write_file, text, columns, message):
    with pytest.raises(DataError, match=message):
        open_table(write_file(text), **columns)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"stat": "state"}, "Did you mean 'state'"),
        ({"reward": ["a", "b"]}, "one column for reward"),
    ],
)
def test_invalid_columns_argument_raises(write_file, columns, message):
    with pytest.raises(ConfigurationError, match=message):
        open_table(write_file("state,a,b\ns,1,2\n"), **columns)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx"])
def test_damaged_or_missing_file_raises(write_file, tmp_path, name):
    with pytest.raises(DataError, match="Cannot read"):
        open_table(tmp_path / name)
    with pytest.raises(DataError, match="damaged"):
        open_table(write_file(gzip.compress(CLEAN.encode())[:-12], name))


def test_oversized_gzip_file_raises(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_DECOMPRESSED_BYTES", 10)
    with pytest.raises(DataError, match="Unzip it first"):
        open_table(write_file(gzip.compress(CLEAN.encode()), "t.csv.gz"))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(texts | st.integers(-99, 99), st.floats(-1e9, 1e9)), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "Title\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_tables_round_trip(tmp_path_factory, table, separator, title, encoding):
    text = io.StringIO()
    cells = [[encode_cell(label), f"{reward:.17e}"] for label, reward in table]
    csv.writer(text, delimiter=separator).writerows([["state", "reward"], *cells])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes((title + text.getvalue()).encode(encoding))
    rows = open_table(path)
    assert list(zip(read_label_list(rows), rows.read_numbers("reward"), strict=True)) == table


NOISE = [*"017a.-+e #%é\"',\n\r\t", '""', "\r\n"]
noisy_cells = st.lists(st.sampled_from(NOISE) | st.sampled_from("017"), max_size=3).map("".join)


def parse_reference_rows(text):
    """Parse with the csv module. Return None for a syntax error or a wrong cell count."""
    try:
        lines = io.StringIO(text, newline="")
        records = list(csv.reader(lines, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
    records = [record for record in records if any(map(str.strip, record))]
    records = [record for record in records if not record[0].startswith("#") or any(record[1:])]
    if any(len(record) < 2 or any(map(str.strip, record[2:])) for record in records):
        return None
    is_complete = all(cell.strip() for record in records for cell in record[:2])
    return [tuple(map(decode_cell, record[:2])) for record in records] if is_complete else None


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.tuples(noisy_cells, noisy_cells).map(",".join), max_size=3).map("\n".join))
def test_reader_matches_csv_module_on_random_text(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    body = f"1,x\n{body}"
    path.write_bytes(f"state,next_state\n{body}".encode())
    try:
        rows = open_table(path)
        actual = list(zip(read_label_list(rows), read_label_list(rows, "next_state"), strict=True))
    except DataError:
        actual = None
    assert actual == parse_reference_rows(body)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.xlsx"])
def test_corrupted_file_parses_or_raises_data_error(write_file, tmp_path, name):
    path = tmp_path / name
    rng = np.random.default_rng(0)
    if name == "t.xlsx":
        write_workbook(path, Sheet=[HEADER, *CELLS])
    elif name == "t.parquet":
        pl.DataFrame(CELLS, schema=HEADER, orient="row").write_parquet(path)
    else:
        write_file(gzip.compress(CLEAN.encode(), mtime=0) if "gz" in name else CLEAN, name)
    original = path.read_bytes()
    error_count = 0
    for _ in range(100):
        start, deleted_count, inserted_count = rng.integers([len(original), 4, 4])
        damaged = original[:start] + rng.bytes(inserted_count) + original[start + deleted_count :]
        try:
            assert read_records(read_rows(write_file(damaged, name), required=HEADER))
        except DataError:
            error_count += 1
    assert error_count > 20


def test_header_with_zlib_magic_bytes_parses_as_text(write_file):
    assert read_label_list(open_table(write_file("x^2,state\n4,a\n"))) == ["a"]


def test_role_can_be_disabled(write_file):
    rows = open_table(write_file("state,date,reward,cost\na,x,1,2\n"), time=None, reward="")
    assert (rows.unused_headers, "cost" in rows) == (["date", "reward"], True)


@pytest.mark.parametrize("block_bytes", [3, 1 << 17])
@pytest.mark.parametrize(
    "body", ['a,"12\nb,"34', 'a",12\nb,"34', 'a,"12\nb,3"4', '"a,1\n"b,2', 'a,1\nb,"', '"a"b,1']
)
def test_misplaced_quote_error_names_the_line(write_file, monkeypatch, capfd, body, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    with pytest.raises(DataError, match=r"line [23]: misplaced quote"):
        open_table(write_file(f"state,reward\n{body}"))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("block_bytes", [1, 4, 1 << 17])
def test_well_formed_quotes_skip_rewriting(write_file, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    monkeypatch.delattr(delimited._DelimitedText, "rewrite_rows")
    rows = open_table(write_file('\ufeff"state","reward"\r\n"5"" pipe","12"\r\n"a,\nb","34"'))
    assert (read_label_list(rows), rows.read_numbers("reward").tolist()) == (
        ['5" pipe', "a,\nb"],
        [12, 34],
    )


@pytest.mark.parametrize("has_value", [False, True])
def test_workbook_cell_limit_ignores_empty_cells(tmp_path, has_value):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["state", "good"])
        sheet.write("XFD3000", "x" if has_value else None, workbook.add_format({"bold": True}))
    if has_value:
        with pytest.raises(DataError, match="column XFD and row 3,000"):
            open_table(tmp_path / "t.xlsx")
    else:
        assert read_label_list(open_table(tmp_path / "t.xlsx")) == ["good"]


def test_oversized_workbook_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(DataError, match="Save the table as CSV"):
        open_table(write_workbook(tmp_path / "t.xlsx", Sheet=[HEADER, *CELLS]))


@pytest.mark.parametrize("column_index", range(4))
def test_formula_error_cell_raises(tmp_path, column_index):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, [*HEADER, "remark"])
        sheet.write_row(1, 0, CELLS[0])
        sheet.write_formula(1, 4, "=1/0", None, "#DIV/0!")
        sheet.write_formula(2, column_index, "=NA()", None, "#N/A")
    with pytest.raises(DataError, match=f"row 3: '{HEADER[column_index]}' is #N/A"):
        open_table(tmp_path / "t.xlsx")
