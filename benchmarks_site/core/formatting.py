"""Formats numbers, amounts of money and counts for people to read."""

import math


def figure(value: float, digits: int = 3) -> str:
    """Formats a number to `digits` significant digits, with thousands separators.

    It never uses an exponent, and never rounds away digits before the decimal point.
    """
    if value == 0:
        return "0"
    # A page can format thousands of numbers, and this quick path is right for most of them.
    text = f"{value:#,.{digits}g}"
    if "e" not in text and math.isfinite(value):
        return text.removesuffix(".")
    rounded = float(f"{value:.{digits}g}")
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(rounded))))
    return f"{value:,.{decimals}f}"


def plain(value: float) -> str:
    """Formats a number that someone entered, such as 3 years, without trailing zeros."""
    text = figure(value, 6)
    return text.rstrip("0").rstrip(".") if "." in text else text


def usd(value: float) -> str:
    """Formats exact dollars or cents as such, and any other amount to three significant digits."""
    if math.isclose(value, round(value)):
        return f"${value:,.0f}"
    return f"${value:,.2f}" if math.isclose(value, round(value, 2)) else f"${figure(value)}"


def count(number: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 layer" or "1,200 layers"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
