"""Hypothesis strategies for labels that spreadsheets, CSV and JSON tend to corrupt."""

from hypothesis import strategies as st

EDGE_CASE_TEXTS = [
    *["007", "1.0", "1", "-0", "+7", "1e5", "NA", "null", "None", "nan", "TRUE", "true", "#N/A"],
    *["=1+1", "@x", "-a", "+", "'", "'=x", "''1", "'tis", "", " ", " a", "a ", "a", "A", "#1"],
    *["1/2", "3-4", "MARCH1", "1-Mar", "2024-01-31", "10:30", "5%", "$5", "(5)", "(1, 2)", "1,2"],
    *['say "hi"', "a,b", "a;b", "a\tb", "a\nb", "a\r\nb", "\ra", "é", "e\u0301", "状态", "state"],
    *["(any other)", "\0", "[1 2]", "[0 ... 0]", "#REF!"],
]
texts = st.sampled_from(EDGE_CASE_TEXTS) | st.text(st.characters(codec="utf-8"), max_size=4)
atoms = st.one_of(
    texts,
    st.integers(-3, 3),
    st.integers(-(2**70), 2**70),
    st.booleans(),
    st.none(),
    st.floats(allow_nan=False, allow_infinity=False),
)
labels = st.recursive(atoms, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)
