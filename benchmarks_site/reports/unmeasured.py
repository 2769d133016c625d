"""The hardware that a chart or a plan could not consider, for want of a figure."""

from django.db.models import Count, Q

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.fleet.roles import Role
from benchmarks_site.reports.costing import pricings_of
from benchmarks_site.reports.query import ChartQuery
from benchmarks_site.results.models import Series
from benchmarks_site.results.visibility import visible_hardware


def unmeasured_hardware(query: ChartQuery) -> list[Hardware]:
    """Returns the hardware on offer that has no result for this model, most widely offered first.

    A query that names its hardware has asked about no other.
    """
    if "hardware" in query.filters:
        return []
    measured = Series.objects.filter(
        model=query.model, suite=query.suite, latest_valid__isnull=False
    )
    kinds = pricings_of(query.pricing)
    offers = Count("prices", filter=Q(prices__withdrawn_reason="", prices__kind__in=kinds))
    # Anyone may be reading a public model's chart.
    reader = Role.MEMBER if query.model.is_private else Role.VISITOR
    on_offer = visible_hardware(reader).exclude(availability=Hardware.Availability.DISCONTINUED)
    missing = on_offer.exclude(pk__in=measured.values("hardware")).annotate(offer_count=offers)
    return list(missing.filter(offer_count__gt=0).order_by("-offer_count", "name"))
