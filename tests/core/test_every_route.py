"""Walks every URL pattern, so that a new route is checked for leaks without being listed here.

A route that takes an id must open for staff with some row that `create_private_rows` made. If a new
one does not, the test fails until `create_private_rows` makes such a row.
"""

from itertools import product

import pytest
from django.apps import apps
from django.test import Client

from benchmarks_site.catalog.lookup import find_entry
from benchmarks_site.catalog.models import Model, Price
from benchmarks_site.fleet.prices import public_id
from benchmarks_site.snapshots.models import Snapshot
from tests.support.callers import contributor, staff, text_of
from tests.support.routes import PARAMETER, PRIVATE_PREFIX, create_private_rows, routes
from tests.support.snapshots import skip_drawing

pytestmark = pytest.mark.django_db

# Their parameter is not private, so outsiders may open them.
ABOUT_HARDWARE = {"hardware"}
# Their parameter is not the id of a row of ours.
WITHOUT_A_ROW = {"sign-in", "people-remove", "contributions"}
OPEN_ON_A_PRIVATE_SITE = {
    "login",
    "logout",
    "sign-in",
    "admin:login",
    "healthz",
    "runner",
    "favicon",
    "robots",
    "contributions",
}
# On a private site, these give a contributor its own results and nothing else.
OWN_RESULTS = {"api:results", "api:result", "api:contributions"}


def our_rows():
    tables = [t for t in apps.get_models() if t.__module__.startswith("benchmarks_site.")]
    return {(table, pk) for table in tables for pk in table.objects.values_list("pk", flat=True)}


@pytest.fixture
def addresses(monkeypatch):
    """Provides each route's addresses, filled in with the ids of all the private rows."""
    skip_drawing(monkeypatch)
    before = our_rows()
    create_private_rows()
    rows = [table.objects.get(pk=pk) for table, pk in our_rows() - before]
    # Zipped, its text would not show, and the model's file has to be the one that is tried.
    rows.remove(Snapshot.objects.get().files.get())

    def values(*names):
        return sorted({str(getattr(r, n)) for r in rows for n in names if getattr(r, n, None)})

    ids = [pk for pk in values("pk") if pk.isdecimal()]
    words = values("slug", "sha256") + [public_id(row) for row in rows if isinstance(row, Price)]
    fillings = {"int": ids, "uuid": values("uuid"), "slug": words, "str": words}
    fillings["path"] = ["table.md"]
    found = []
    for name, route in routes():
        if name.startswith("admin:"):
            # One check guards all of the admin, so the models' pages stand for the other tables'.
            if route.count("/") <= 3 or route.startswith("/admin/catalog/model/"):
                found.append(
                    (name, False, [PARAMETER.sub(str(find_entry(Model, "hushnet").pk), route)])
                )
            continue
        kinds = [kind or "str" for kind in PARAMETER.findall(route)]
        template = PARAMETER.sub("{}", route)
        paths = [template.format(*parts) for parts in product(*(fillings[k] for k in kinds))]
        found.append((name, bool(kinds), paths[:1] if name in WITHOUT_A_ROW else paths))
    return found


def everything_in(reply):
    return f"{text_of(reply)} {reply.headers}".lower()


def test_no_route_tells_an_outsider_of_a_private_model(addresses):
    insider, outsiders, telling = staff(), (Client(), contributor("another")), set()
    for name, takes_id, paths in addresses:
        if name.startswith("admin:"):
            assert PRIVATE_PREFIX not in everything_in(outsiders[0].get(paths[0])), name
            continue
        for path in paths:
            if (seen := insider.get(path)).status_code in (200, 405):
                break
        else:
            assert not takes_id or name in WITHOUT_A_ROW, (
                f"{name} needs a row from create_private_rows"
            )
        if PRIVATE_PREFIX in everything_in(seen):
            telling.add(name)
        may_export = name.startswith("api:") and name in telling
        queries = ["", "?format=csv&hardware=box"] if may_export else [""]
        for outsider, query in product(outsiders, queries):
            reply = outsider.get(path + query)
            assert PRIVATE_PREFIX not in everything_in(reply).replace(path, ""), path
            if takes_id and name not in ABOUT_HARDWARE:
                assert reply.status_code >= 300, path
    # Without this, the test would prove nothing.
    assert {"home", "hardware", "notice-list", "runner-list", "api:jobs", "api:file"} <= telling
    assert {"snapshot", "snapshot-list", "api:snapshot", "api:snapshot-file"} <= telling
    assert {"import", "api:import", "api:original"} <= telling


def test_outsiders_can_write_nothing_but_their_own_results(addresses):
    outsiders = Client(), contributor()
    for name, _, paths in addresses:
        if name.startswith("api:") and name != "api:results":
            for outsider in outsiders:
                reply = outsider.post(paths[0], "{}", "application/json")
                assert reply.status_code in (401, 403, 404, 405), paths[0]
                assert PRIVATE_PREFIX not in everything_in(reply), paths[0]


def test_a_private_site_opens_nothing_else_to_outsiders(addresses, settings):
    settings.PRIVATE_SITE = True
    for outsider, api_status in [(Client(), 401), (contributor("another"), 403)]:
        for name, _, (path, *_) in addresses:
            reply = outsider.get(path)
            is_closed = reply.status_code == api_status or reply.get("Location", "").startswith(
                "/sign-in/?next="
            )
            if api_status == 403 and name in OWN_RESULTS:
                assert PRIVATE_PREFIX not in everything_in(reply) and "resnet" not in text_of(
                    reply
                ), path
            elif name != "sign-in":
                assert is_closed != (name in OPEN_ON_A_PRIVATE_SITE), path
