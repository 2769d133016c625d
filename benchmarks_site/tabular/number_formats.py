"""A workbook stores dates, percentages and prices as bare numbers. A cell's format says which."""

import re
from collections.abc import Callable
from datetime import datetime, time
from functools import partial

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.datetime import from_excel

Speller = Callable[[float], str]

# Formats that Chinese, Japanese and Korean workbooks use without defining (ECMA-376, 18.8.30).
_BUILT_IN = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd") | BUILTIN_FORMATS
_MAX_FORMAT_CHARS = 255
# Text in quotes, an escaped letter, a currency, a currency's sign; then colours and padding.
_LITERAL = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|([$€£¥])|\[(?![hms]+\])[^\]]*\]|[_*].'
)
_DAY_S = 86_400


def plain(value: float) -> str:
    return repr(value).removesuffix(".0")


def _moment(epoch: datetime, days: float) -> str:
    try:
        moment = from_excel(days, epoch)
    except (OverflowError, ValueError):
        moment = None
    if not isinstance(moment, datetime):
        return "#NUM!"
    return (moment.date() if moment.time() == time() else moment).isoformat()


def _literal_text(code: str) -> str:
    return "".join("".join(groups) for groups in _LITERAL.findall(code)).strip(" ()+-")


def speller(format_id: int, defined: dict[int, str], epoch: datetime) -> Speller:
    """Spells a number with every digit that is stored, and the unit that the cell shows."""
    code = defined.get(format_id, _BUILT_IN.get(format_id, ""))[:_MAX_FORMAT_CHARS]
    # The other sections are for negative numbers, zero and text.
    code = code.partition(";")[0]
    bare = _LITERAL.sub("", code).lower()
    if is_date_format(bare):
        if re.search("[dy]|mmm", bare):
            return partial(_moment, epoch)
        return lambda days: f"{days * _DAY_S:.12g} s"
    if "%" in bare:
        return lambda share: f"{share * 100:.15g}%"
    digits = re.search("general|[0#?]", _LITERAL.sub(lambda m: " " * len(m[0]), code), re.I)
    # A comma after the digits shows thousands, so the unit is not that of the stored number.
    if digits is None or re.search(r",(?![0#?])", bare):
        return plain
    before, after = _literal_text(code[: digits.start()]), _literal_text(code[digits.start() :])
    return (lambda value: f"{before}{plain(value)} {after}".strip()) if before or after else plain
