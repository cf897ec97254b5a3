"""Text decoding with encoding detection."""

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")


def decode_text(data: bytes) -> str:
    """Decode UTF-8, Windows-1252, or any Unicode encoding with a byte-order mark."""
    import chardet

    detected = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    # Escaping undecodable bytes keeps distinct labels distinct, which U+FFFD would not.
    return data.decode(detected["encoding"] or "utf-8", errors="backslashreplace")
