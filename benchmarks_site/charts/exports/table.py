"""Describes a table for any format, with numbers that keep only the digits that are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal

USUAL_DIGITS = 3
# However closely processes agree, another day would not repeat more.
_MOST_DIGITS = 5
# Enough for any float, written out.
_ROUNDING = Context(prec=700, rounding=ROUND_HALF_UP)


def _decimal(value: float) -> Decimal:
    return Decimal(repr(float(value)))


def _rounded(value: float, place: int) -> Decimal:
    return _decimal(value).quantize(Decimal(1).scaleb(place), context=_ROUNDING)


def _place(value: float, digits: int) -> int:
    """The power of ten of the last digit kept. Rounding can carry, as from 9.996 to 10.0."""
    if value == 0:
        return 0
    return _rounded(value, _decimal(value).adjusted() - digits + 1).adjusted() - digits + 1


def stated_digits(value: float) -> int:
    """How many significant digits someone wrote. Zeros that ended a fraction are lost."""
    return len(f"{_decimal(value).normalize():f}".replace(".", "").lstrip("-0")) or 1


def supported_digits(value: float, uncertainty: float) -> int:
    """Down to the uncertainty's first digit, or its second if the first is a 1."""
    leading = _decimal(uncertainty).as_tuple().digits
    place = _place(uncertainty, 2 if next(filter(None, leading), 0) == 1 else 1)
    return min(max(_decimal(value).adjusted() - place + 1, 1), _MOST_DIGITS)


@dataclass(frozen=True)
class Number:
    """Rounded by `uncertainty` if it has one, else to `decimals`, else to significant `digits`."""

    value: float
    uncertainty: float | None = None
    digits: int = USUAL_DIGITS
    decimals: int | None = None

    def spell(self) -> tuple[str, str | None]:
        """The value and its uncertainty, to the same decimal place and without separators."""
        if self.uncertainty:
            digits = supported_digits(self.value, self.uncertainty)
            place = _place(self.value, digits)
            spread = max(_rounded(self.uncertainty, place), Decimal(1).scaleb(place))
            return f"{_rounded(self.value, place):f}", f"{spread:f}"
        place = _place(self.value, self.digits) if self.decimals is None else -self.decimals
        # Adding zero takes the sign off a zero.
        return f"{_ROUNDING.add(_rounded(self.value, place), Decimal((0, (0,), place))):f}", None


# None is unknown. An int is exact, and a float is a Number with the usual digits.
Cell = str | int | float | Number | None


@dataclass(frozen=True)
class Column:
    """`key` is its name in CSV, such as `latency_ms`."""

    key: str
    title: str
    unit: str = ""
    # Whether a printed table may leave it out for lack of room.
    is_optional: bool = False


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    is_marked: bool = False
    # Whether it is listed although it cannot win.
    is_out_of_race: bool = False


@dataclass(frozen=True)
class Table:
    """All text is plain: each writer escapes it."""

    caption: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    # Origins, sources and assumptions, a paragraph each.
    notes: Sequence[str] = ()
    # What a marked row is, as a sentence.
    mark_means: str = ""
    # Said in place of the rows, if there are none.
    if_empty: str = "There is nothing to list."
    # For LaTeX's \ref, after "tab:".
    label: str = ""
    # What it means that a row is out of the race, as a sentence.
    out_of_race_means: str = ""

    def numbers(self, index: int) -> list[Number]:
        return list(filter(None, (as_number(row.cells[index]) for row in self.rows)))


def as_number(cell: Cell) -> Number | None:
    if isinstance(cell, int):
        return Number(cell, decimals=0)
    if isinstance(cell, float):
        return Number(cell)
    return cell if isinstance(cell, Number) else None


def cell_text(cell: Cell) -> str:
    """With no markup."""
    if number := as_number(cell):
        return " ± ".join(filter(None, number.spell()))
    return cell if isinstance(cell, str) else "–"
