"""Turns any text into ASCII that LaTeX sets as written, whatever the document's encodings."""

import math
import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0304": "=",
    "\u0306": "u",
    "\u0307": ".",
    "\u0308": '"',
    "\u030a": "r",
    "\u030b": "H",
    "\u030c": "v",
    "\u0323": "d",
    "\u0326": "textcommabelow",
    "\u0327": "c",
}
_OGONEK = "\u0328"
_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    "`": "textasciigrave",
    "–": "textendash",
    "—": "textemdash",
    "‘": "textquoteleft",
    "’": "textquoteright",
    "“": "textquotedblleft",
    "”": "textquotedblright",
    "…": "dots",
    "®": "textregistered",
    "™": "texttrademark",
    "©": "textcopyright",
    "°": "textdegree",
    "µ": "textmu",
    "€": "texteuro",
    "£": "pounds",
    "§": "S",
    "¡": "textexclamdown",
    "¿": "textquestiondown",
    **dict(zip("ßæÆœŒøØłŁı", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"), strict=True)),
}
# LaTeX's default encoding lacks these.
_T1_COMMANDS = {
    '"': "textquotedbl",
    "«": "guillemotleft",
    "»": "guillemotright",
    **dict(zip("ðÐþÞđĐ", ("dh", "DH", "th", "TH", "dj", "DJ"), strict=True)),
}
_MATHS = {
    "×": r"\times",
    "÷": r"\div",
    "±": r"\pm",
    "−": "-",
    "·": r"\cdot",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "→": r"\rightarrow",
    "²": "^2",
    "³": "^3",
    "λ": r"\lambda",
    "Λ": r"\Lambda",
    **{c: "\\" + unicodedata.name(c).split()[-1].lower() for c in "αβγδεζηθικμνξπρστυφχψω"},
    **{c: "\\" + unicodedata.name(c).split()[-1].title() for c in "ΓΔΘΞΠΣΦΨΩ"},
}
_ESCAPES = {
    **{char: f"\\{char}" for char in "_%&#${}"},
    # After \\ or \item, these would be read as options.
    **{char: f"{{{char}}}" for char in "[]*"},
    **{char: f"\\{name}{{}}" for char, name in _COMMANDS.items()},
    **{char: f"\\UseTextSymbol{{T1}}{{\\{name}}}" for char, name in _T1_COMMANDS.items()},
    **{char: f"\\ensuremath{{{maths}}}" for char, maths in _MATHS.items()},
}
_LIGATURE = re.compile(r"([-',])(?=\1)")
_LONGEST_UNBROKEN_EM = 10
# These are Computer Modern's widths, rounded up. In T1, an underscore is as wide as a capital.
_WIDTHS_EM = {
    "il.,:;!'|[]’‘": 0.29,
    " fj-": 0.35,
    "rst()I": 0.4,
    "cez": 0.45,
    "0123456789ago/$*?–": 0.51,
    "bdhknpquvxyJS": 0.56,
    "BEFLPZ": 0.71,
    "ACDGHKNOQRTUVXYw_+=<>&×±−": 0.79,
    "m%#": 0.84,
}
_WIDEST_EM = 1.15
# A character that is shown by its code point is this wide.
_CODE_EM = 5.0


def _escape_character(char: str) -> str:
    if char in _ESCAPES:
        return _ESCAPES[char]
    if " " <= char <= "~":
        return char
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if not (letter.isascii() and letter.isalpha() and set(marks) <= {*_ACCENTS, _OGONEK}):
        return f"{{[}}U+{ord(char):04X}{{]}}"
    for mark in marks:
        if mark == _OGONEK:
            letter = f"{{\\fontencoding{{T1}}\\selectfont\\k{{{letter}}}}}"
        else:
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
    return letter


@lru_cache(maxsize=4096)
def _character_em(char: str) -> float:
    if _escape_character(char).startswith("{[}U+"):
        return _CODE_EM
    letter = unicodedata.normalize("NFD", char)[0]
    return next((em for chars, em in _WIDTHS_EM.items() if letter in chars), _WIDEST_EM)


def width_em(text: str) -> float:
    """Estimates how wide a text is on one line. It errs on the wide side."""
    return sum(map(_character_em, unicodedata.normalize("NFC", text)))


def line_count(text: str, room_em: float) -> int:
    """Estimates how many lines a text takes when it wraps at this width."""
    lines, used_em, space_em = 1, 0.0, _character_em(" ")
    for word in text.split():
        if used_em and used_em + space_em + width_em(word) > room_em:
            lines, used_em = lines + 1, 0.0
        used_em += space_em * bool(used_em)
        for char in word:
            if used_em + _character_em(char) > room_em:
                lines, used_em = lines + 1, 0.0
            used_em += _character_em(char)
    return lines


def _escape_word(word: str, room_em: float) -> str:
    """Escapes a word, and lets it break across lines if it is too wide, as a URL may be."""
    parts = list(map(_escape_character, word))
    if width_em(word) > min(room_em, _LONGEST_UNBROKEN_EM):
        run_em = 0.0
        for index, (char, following) in enumerate(pairwise(word)):
            run_em += _character_em(char)
            if char in "/_=;" or (char == "-" and following != "-"):
                parts[index] += r"\allowbreak{}"
                run_em = 0
            elif run_em + _character_em(following) > min(room_em, _LONGEST_UNBROKEN_EM):
                # TeX avoids this break where a space will do.
                parts[index] += r"\penalty200{}"
                run_em = 0
    return _LIGATURE.sub(r"\1{\\kern0pt}", "".join(parts))


def escape(text: str, room_em: float = math.inf) -> str:
    """Escapes text for LaTeX. With `room_em`, the text can wrap in a column of that width.

    A character that pdflatex has no glyph for is shown by its code point, as in [U+4E2D].
    """
    return " ".join(
        _escape_word(word, room_em) for word in unicodedata.normalize("NFC", text).split()
    )
