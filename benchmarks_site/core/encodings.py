"""Turns bytes of an unknown encoding into text."""

from collections.abc import Sequence

from charset_normalizer import CharsetMatch, from_bytes

# UTF-16 and UTF-32 are recognized by their byte-order marks.
UNICODE_ENCODINGS = ("utf_8", "utf_16", "utf_32")
WINDOWS_1252 = "cp1252"


def decode_bytes(data: bytes, encodings: Sequence[str]) -> CharsetMatch | None:
    """Returns the text and its encoding, or None if the bytes are valid in none of these."""
    # An empty sample turns off the guess at which text looks most like a language, so valid UTF-8
    # always wins. With the guess, "Intel® Core™" in UTF-8 is read as Windows-1252.
    return from_bytes(
        data, cp_isolation=list(encodings), steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
