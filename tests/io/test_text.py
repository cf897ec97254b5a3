import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glie.io.text import decode_text

HEADER = "state,action\n"


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text(st.characters(codec="utf-8")), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_text_round_trips(text, encoding):
    assert decode_text((HEADER + text).encode(encoding)) == HEADER + text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-32"])
@pytest.mark.parametrize("row_count", [0, 100_000])
def test_non_ascii_character_is_decoded_at_any_offset(encoding, row_count):
    text = HEADER + "a,b\n" * row_count + "5 €,usé"
    assert decode_text(text.encode(encoding)) == text


def test_undecodable_bytes_stay_distinct():
    assert decode_text(b"a\x81,a\x8d").split(",") == [r"a\x81", r"a\x8d"]
