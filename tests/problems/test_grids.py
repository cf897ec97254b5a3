import pytest
from dense_mdp import compute_optimal_value, get_outcomes
from hypothesis import given, settings
from hypothesis import strategies as st

import glie
from glie import MDP, DataError

MAP = "gamma: 0.9\nslip: 0.2\nT: 2.5 end\n\nF.#G\n.T.H\nSCC.\n"

VARIANTS = {
    "bom": MAP.encode("utf-8-sig"),
    "utf-16": MAP.encode("utf-16"),
    "crlf": MAP.replace("\n", "\r\n").encode(),
    "lower case": MAP.lower().encode(),
    "upper case": MAP.upper().encode(),
    "padding": MAP.replace("\n", " \t\n\n  ").encode(),
    "title": f"Château du nord\n{MAP}".encode("cp1252"),
    "heading": f"# Level 1\n\n{MAP}".encode(),
    "title with a colon": f"Level 1: the pit\n{MAP}".encode(),
    "comments": MAP.replace("\n", " // why\n").encode(),
    "spaced": b"F . # G\n.\tT\t.\tH\nS C C .\nGamma = 0,9\nslip: 20%\nt: +2,5 ends",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_map_encodings_and_formats_parse_identically(variant, tmp_path):
    (tmp_path / "map.txt").write_bytes(VARIANTS[variant])
    assert (
        glie.problem(tmp_path / "map.txt").compute_fingerprint()
        == MDP.from_map(MAP).compute_fingerprint()
    )


def test_transitions_and_layout_of_each_cell_type():
    mdp = MDP.from_map(MAP)
    assert get_outcomes(mdp, (2, 0), "right") == [
        ((1, 0), 0.1, -1, False),
        ((2, 0), 0.1, -1, False),
        ((2, 0), 0.8, -100, False),
    ]
    assert get_outcomes(mdp, (1, 2), "up") == [
        ((1, 1), 0.1, 2.5, True),
        ((1, 2), 0.8, -1, False),
        ((1, 3), 0.1, -100, True),
    ]
    assert mdp.grid.marks == ("..#G", ".G.C", "SCC.")
    assert mdp.states[mdp.grid.cells[1, 2]] == (1, 2)
    assert mdp.grid.cells[0, 2] == mdp.grid.cells[2, 1] == -1


def test_lake_map_matches_frozen_lake_value():
    mdp = MDP.from_map("step: 0\nhole: 0\nslip: 2/3\nSFFF\nFHFH\nFFFH\nHFFG")
    assert compute_optimal_value(mdp) == pytest.approx(0.542025931999)


def test_a_cliff_leads_to_any_start():
    assert get_outcomes(MDP.from_map("SCS"), (0, 0), "right") == [
        ((0, 0), 0.5, -100, False),
        ((0, 2), 0.5, -100, False),
    ]


def test_kings_moves_slip_by_an_eighth_of_a_turn():
    mdp = MDP.from_map("moves: King's\nstay: yes\nslip: 0.5\n...\n.S.\n...")
    assert [outcome[:2] for outcome in get_outcomes(mdp, (1, 1), "up")] == [
        ((0, 0), 0.25),
        ((0, 1), 0.5),
        ((0, 2), 0.25),
    ]
    assert get_outcomes(mdp, (1, 1), "stay") == [((1, 1), 1, -1, False)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.text("..#", min_size=3, max_size=3), min_size=1, max_size=5),
    st.lists(st.integers(-3, 3), min_size=3, max_size=3),
)
def test_walls_and_wind_match_scalar_reference(rows, wind):
    rows = ["S..", *rows]
    last_row = len(rows) - 1
    mdp = MDP.from_map("\n".join([*rows, "moves: king", f"wind: {str(wind)[1:-1]}"]))
    for top, left in mdp.states:
        for action, (down, right) in zip(mdp.actions, mdp.grid.moves, strict=True):
            y = min(max(top + down, 0), last_row)
            x = min(max(left + right, 0), 2)
            if rows[y][x] == "#":
                y = top
                x = left
                down = 0
            target_row = min(max(top + down - wind[left], 0), last_row)
            direction = 1 if target_row > y else -1
            while y != target_row and rows[y + direction][x] != "#":
                y += direction
            assert get_outcomes(mdp, (top, left), action) == [((y, x), 1, -1, False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S..\n\n.G", "line 3: the row has 2 cells"),
        ("S..\n.?G", "line 2: '\\?' is not a cell"),
        ("SFFX\nFFFG", "line 1: 'X' is not a cell"),
        ("Title\n..X..\n\nS...G", "line 2: 'X' is not a cell"),
        ("S x x\nx x G", "line 1: 'X' is not a cell"),
        ("#####\n#S G#\n#####", "line 2: the row has a gap"),
        ("gama: 0.9\nSG", "line 1: .*Did you mean 'gamma'"),
        ("SG\nslip: 1.5", "line 2: slip must be a number from 0 to 1"),
        ("SG\nstep: nan", "line 2: step must be a finite number"),
        ("SG\nstep: 1,000", "line 2: step must be"),
        ("SG\nstep: 1\nStep: 2", "line 3: step is set on line 2"),
        ("SG\nwind: 1 2 3", "line 2: wind has 3 numbers for 2 columns"),
        ("SG\ngusts: yes", "line 2: gusts vary the wind"),
        ("SG\nmoves: rook", "line 2: moves must be four or king"),
        ("SG\ng: 5", "line 2: G is a reserved symbol"),
        ("SA\nA: 5 jump B", "line 2: a jump needs exactly one cell B"),
        ("..\n.C", "line 2: a cliff leads back to the start"),
        ("##", "every cell is a wall"),
        ("gamma: 1", "no rows of cells"),
        ("", "no rows of cells"),
        pytest.param("." * 5_000_000, "past the limit", id="long"),
        pytest.param("SC" * 5_000, "limit for a map", id="starts times cliffs"),
    ],
)
def test_invalid_map_error_names_the_line(text, message):
    with pytest.raises(DataError, match=message):
        MDP.from_map(text)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"..SG#CHAß\n\n\n :1-", "wind: ", "A: 1 jump ", " end"])))
def test_random_text_gives_valid_mdp_or_data_error(tokens):
    try:
        mdp = MDP.from_map("".join(tokens))
    except DataError:
        return
    assert mdp.outcomes.sum_rows(mdp.outcomes.probability) == pytest.approx(1)
