"""When buying has cost less than renting would have."""

import math

from benchmarks_site.analysis.cost import HOURS_PER_YEAR


def payback_month(
    outlay_usd: float, running_usd_per_hour: float, rent_usd_per_hour: float
) -> int | None:
    """The month by whose end it has, counted from 1. None if running it costs the rent or more."""
    saving_usd_per_month = (rent_usd_per_hour - running_usd_per_hour) * HOURS_PER_YEAR / 12
    if saving_usd_per_month <= 0:
        return None
    # Rounded first, so that an exact number of months doesn't tip into the next.
    return max(1, math.ceil(round(outlay_usd / saving_usd_per_month, 9)))
