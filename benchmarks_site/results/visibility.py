"""What a role may see. Whatever is shown to someone starts from one of these."""

from django.db.models import QuerySet

from benchmarks_site.catalog.models import Model
from benchmarks_site.fleet.roles import Role
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.rows import results_for_rows


def visible_models(role: Role) -> QuerySet[Model]:
    return Model.objects.all() if role.sees_private else Model.objects.filter(is_private=False)


def visible_series(role: Role) -> QuerySet[Series]:
    series = Series.objects.all()
    return series if role.sees_private else series.filter(model__is_private=False)


def only_visible(results: QuerySet[Result], role: Role) -> QuerySet[Result]:
    return results if role.sees_private else results.filter(series__model__is_private=False)


def visible_results(role: Role) -> QuerySet[Result]:
    return only_visible(results_for_rows(), role)
