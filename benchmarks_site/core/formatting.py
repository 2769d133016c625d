"""Numbers as people read them."""

import math


def figure(value: float, digits: int = 3) -> str:
    """Rounds to significant digits, but never into an exponent or inside the whole part."""
    if value == 0:
        return "0"
    # Pages write thousands, and for most this is the answer already.
    text = f"{value:#,.{digits}g}"
    if "e" not in text and math.isfinite(value):
        return text.removesuffix(".")
    rounded = float(f"{value:.{digits}g}")
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    return f"{value:,.{decimals}f}"


def plain(value: float) -> str:
    """A number that someone chose, such as 3 years: without padding zeros."""
    text = figure(value, 6)
    return text.rstrip("0").rstrip(".") if "." in text else text


def usd(value: float) -> str:
    """Whole dollars or cents where the amount is exactly that, else three significant digits."""
    if math.isclose(value, round(value)):
        return f"${value:,.0f}"
    return f"${value:,.2f}" if math.isclose(value, round(value, 2)) else f"${figure(value)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
