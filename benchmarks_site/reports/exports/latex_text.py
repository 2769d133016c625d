"""Turns any text into ASCII that LaTeX sets as written, whatever the document's encodings."""

import re
import unicodedata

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
_IN_T1 = {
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
_SPELLINGS = {
    **{char: f"\\{char}" for char in "_%&#${}"},
    # After \\ or \item, these would be read as options.
    **{char: f"{{{char}}}" for char in "[]*"},
    **{char: f"\\{name}{{}}" for char, name in _COMMANDS.items()},
    **{char: f"\\UseTextSymbol{{T1}}{{\\{name}}}" for char, name in _IN_T1.items()},
    **{char: f"\\ensuremath{{{maths}}}" for char, maths in _MATHS.items()},
}
_LIGATURE = re.compile(r"([-',])(?=\1)")
_LONGEST_UNBROKEN = 20


def _character(char: str) -> str:
    if char in _SPELLINGS:
        return _SPELLINGS[char]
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


def _word(word: str) -> str:
    """A long word, such as an address or a layer's name, may break at the end of a line."""
    parts, run = [], 0
    for char in word:
        parts.append(_character(char))
        is_code = parts[-1].startswith("{[}U+")
        run = 0 if char == "-" else run + 1
        if is_code or (len(word) > _LONGEST_UNBROKEN and (char in "/_=;" or run > 12)):
            parts.append(r"\allowbreak{}")
            run = 0
    return _LIGATURE.sub(r"\1{\\kern0pt}", "".join(parts))


def escape(text: str) -> str:
    """A character that pdflatex has no glyph for is shown by its code, as in [U+4E2D]."""
    return " ".join(map(_word, unicodedata.normalize("NFC", text).split()))


def printed_length(text: str) -> int:
    """About how many characters wide the text will be."""
    return sum(8 if _character(char).startswith("{[}U+") else 1 for char in text)
