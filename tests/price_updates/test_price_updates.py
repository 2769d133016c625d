"""Refreshes prices from saved copies and from a loopback server."""

import csv
import gzip
import os
from contextlib import suppress
from datetime import timedelta
from io import StringIO
from threading import Event

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from benchmarks_site.catalog.lookup import find_entry, find_or_add_entry
from benchmarks_site.catalog.models import Hardware, Price
from benchmarks_site.catalog.price_changes import correct_price
from benchmarks_site.catalog.shipped import DATA
from benchmarks_site.core import task_leases
from benchmarks_site.core.environment import read_price_sources
from benchmarks_site.fleet.prices import PriceBook
from benchmarks_site.price_updates import instances, refreshes, sources, storage, tasks
from benchmarks_site.price_updates.models import Refresh, Schedule
from benchmarks_site.results.merge import merge_hardware
from tests.catalog import rental_prices
from tests.support import price_feeds as made
from tests.support.callers import signed_in, staff
from tests.support.price_feeds import days_ago

pytestmark = pytest.mark.django_db

needs_saved_feeds = pytest.mark.skipif(
    not rental_prices.SAVED_FEEDS.is_dir(), reason="the saved feeds are not in ../shared"
)
OTHERS = {"g5.xlarge": 1, "g4dn.xlarge": 0.5, "g6e.xlarge": 1.9, "p5.4xlarge": 7}
PAGE = "/price-updates/"


@pytest.fixture(autouse=True)
def _no_outside_source(settings):
    settings.PRICE_SOURCES = {"all": None}


@pytest.fixture
def update(tmp_path):
    """Runs the command on a site with no prices. Texts are saved in a new folder for `--from`."""
    Price.objects.all().delete()

    def run(*arguments, **files):
        if files:
            (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
            for name, text in files.items():
                (folder / f"{name}.csv").write_text(text)
            arguments = ("--from", folder, *arguments)
        call_command("update_prices", *arguments, stdout=(printed := StringIO()), stderr=printed)
        return printed.getvalue()

    return run


@pytest.fixture
def server(settings):
    with made.feed_server() as server:
        settings.PRICE_SOURCES = {
            "all": None,
            "aws": f"{server.url}/aws",
            "gcp": f"{server.url}/gcp",
        }
        server.replies["/aws"] = aws(0.8)
        server.replies["/gcp"] = made.gcp_pricing(("a3-highgpu-8g", 88, 50))
        yield server


def aws(l4_usd, age_days=0, instance="g6.xlarge"):
    return made.aws_on_demand(OTHERS | ({instance: l4_usd} if l4_usd else {}), age_days)


def offers(name="L4", kind="rent"):
    pk = find_entry(Hardware, name).pk
    return [(quote.instance, quote.units, quote.usd) for quote in PriceBook([pk]).offers(kind, pk)]


def all_prices():
    return list(Price.objects.values())


def l4_price(usd, age_days, **fields):
    offer = {"provider": "AWS", "instance": "g6.xlarge", "region": "us-east-1"} | fields
    hardware, date = find_entry(Hardware, "L4"), days_ago(age_days)
    return Price.objects.create(hardware=hardware, kind="rent", usd=usd, date=date, **offer)


def test_only_the_offers_that_could_win_are_stored(update):
    find_or_add_entry(Hardware, "AWS c7i.2xlarge")
    rows = [("g6.xlarge", "us-east-1", 0.8, 0.5), ("g6.xlarge", "us-west-2", 0.81, 0.4)]
    rows += [("g6.xlarge", "ap-south-1", 0.7, 0.1), ("g6.2xlarge", "us-east-1", 0.9, 0)]
    rows += [("g6.12xlarge", "us-east-1", 4.6, 1.2), ("c7i.2xlarge", "us-east-1", 0.36, "")]
    update("--date", str(days_ago(5)), feed=made.skypilot(*rows, ("x9.large", "us-east-1", 1, "")))
    assert offers() == [("g6.xlarge", 1, 0.8)]
    assert offers(kind="spot") == [("g6.12xlarge", 4, 1.2), ("g6.xlarge", 1, 0.4)]
    assert offers("AWS c7i.2xlarge") == [("c7i.2xlarge", 1, 0.36)]
    assert {price.date for price in Price.objects.all()} == {days_ago(5)}
    assert find_entry(Hardware, "AWS x9.large") is None


def test_a_dry_run_and_a_second_run_change_nothing(update):
    assert "Would add" in update("--dry-run", feed=aws(0.8))
    assert not Price.objects.exists() and not Refresh.objects.exists()
    update(feed=aws(0.8))
    before = all_prices()
    assert "0 added" in update(feed=aws(0.8))
    assert len(before) == 5 and all_prices() == before


@pytest.mark.parametrize(
    ("newer", "expected"),
    [
        (aws(0.9), [("g6.xlarge", 1, 0.9)]),
        (aws(1.1, instance="g6.2xlarge"), [("g6.2xlarge", 1, 1.1)]),
        (aws(None), []),
    ],
    ids=["raised", "only a larger size is left", "gone"],
)
def test_an_old_cheaper_price_stops_winning_and_an_old_copy_does_not_bring_it_back(
    update, newer, expected
):
    for feed in (aws(0.8, 9), newer, aws(0.8, 9)):
        update(feed=feed)
    assert offers() == expected


def test_daily_refreshes_keep_prices_fresh_in_a_table_that_stops_growing(update):
    for age_days in range(12, -1, -1):
        update(feed=aws(0.8 + age_days / 100, age_days))
    assert Price.objects.count() == 5 + storage.ENDED_PRICES_KEPT
    assert [price.date for price in Price.objects.filter(withdrawn_reason="")] == [days_ago(0)] * 5
    assert Refresh.objects.count() == refreshes.REFRESHES_KEPT


def test_a_withdrawn_price_stays_away_until_it_really_changes(update):
    update(feed=aws(0.8, 9))
    Price.objects.filter(instance="g6.xlarge").update(withdrawn_reason="We have no quota.")
    assert "withdrawn on this site" in update(feed=aws(0.81, 5))
    assert offers() == []
    update(feed=aws(0.5))
    assert offers() == [("g6.xlarge", 1, 0.5)]


def test_users_own_prices_are_neither_changed_nor_overridden(update):
    l4_price(0.6, 30), l4_price(0.7, 30, instance="g6.4xlarge")
    before = all_prices()
    assert "its own price for this offer, 0.6" in update(feed=aws(0.8))
    assert all_prices()[:2] == before
    assert offers() == [("g6.xlarge", 1, 0.6), ("g6.4xlarge", 1, 0.7)]


def test_a_price_that_jumps_implausibly_leaves_the_stored_one_in_force(update):
    update(feed=aws(0.8, 9))
    assert "too far from the stored price" in update(feed=aws(0.08))
    assert offers() == [("g6.xlarge", 1, 0.8)]


def test_a_refresh_withdraws_a_shipped_price_but_never_edits_it(update):
    shipped = l4_price(0.8, 30, shipped=True)
    update(feed=aws(0.8))
    shipped.refresh_from_db()
    assert shipped.date == days_ago(30) and shipped.withdrawn_reason
    assert offers() == [("g6.xlarge", 1, 0.8)]


@pytest.mark.parametrize(("usd", "age_days", "expected_usd"), [(0.6, 30, 0.8), (0.9, 1, 0.9)])
def test_after_an_upgrade_the_newer_of_shipped_and_refreshed_prices_is_used(
    update, usd, age_days, expected_usd
):
    update(feed=aws(0.8, 9))
    l4_price(usd, age_days, shipped=True, region="us-west-2")
    call_command("create_token", "any command prepares the database", stdout=StringIO())
    assert offers() == [("g6.xlarge", 1, expected_usd)]


def test_an_undated_copy_is_taken_as_old_and_only_fills_gaps(update):
    l4_price(0.8, 300, shipped=True)
    text = made.skypilot(("g6.xlarge", "us-east-1", 0.7, ""), ("g5.xlarge", "us-east-1", 1, ""))
    assert "--date" in update(feed=text)
    assert offers() == [("g6.xlarge", 1, 0.8)]
    added = Price.objects.get(instance="g5.xlarge")
    assert added.date <= days_ago(179) and "assumed" in added.note
    update("--date", f"feed.csv={days_ago(200)}", feed=text)
    assert offers() == [("g6.xlarge", 1, 0.7)]
    added.refresh_from_db()
    assert (added.date, added.note) == (days_ago(200), "")


def test_a_date_in_the_name_dates_a_file(update):
    text = made.azure_table(("eastus", "Standard_NC4as_T4_v3", 0.5))
    update(**{f"azure-{days_ago(7)}": text})
    assert Price.objects.get().date == days_ago(7)
    with pytest.raises(CommandError, match="in the future"):
        update(**{f"azure-{days_ago(-7)}": text})


def test_a_folder_may_hold_other_files_but_no_damaged_feed(update):
    for damaged in (aws(0.9)[:-5], "", "<html>", made.skypilot()):
        with pytest.raises(CommandError, match=r"broken\.csv"):
            update(feed=aws(0.8), broken=damaged)
    assert not Price.objects.exists()
    assert "Passed over notes.csv" in update(feed=aws(0.8), notes="name,msrp\nL4,2500\n")
    with pytest.raises(CommandError, match="holds no feed"):
        update(notes="name,msrp\nL4,2500\n")


def test_downloads_are_dated_and_cited_without_a_mirrors_secret(update, server, settings):
    table = made.skypilot(("g6.xlarge", "us-east-1", 0.8, "")).encode()
    settings.PRICE_SOURCES["aws"] += "?key=secret"
    modified = days_ago(4).strftime("%a, %d %b %Y 10:00:00 GMT")
    server.replies["/aws?key=secret"] = lambda reply: reply.send(table, Last_Modified=modified)
    update()
    price = Price.objects.get(provider="AWS")
    assert (price.date, price.source) == (days_ago(4), f"{server.url}/aws")
    server.replies["/aws?key=secret"] = gzip.compress(table)
    update()
    assert Price.objects.get(provider="AWS").date == days_ago(0)
    assert offers("H100") == [("a3-highgpu-8g", 8, 88)]


def test_a_whole_download_withdraws_a_shipped_offer_that_it_lacks(update, server):
    l4_price(0.6, 30, shipped=True)
    server.replies["/aws"] = made.skypilot(("g5.xlarge", "us-east-1", 1, ""))
    update("--date", str(days_ago(0)), feed=server.replies["/aws"])
    assert offers() == [("g6.xlarge", 1, 0.6)]
    update()
    assert offers() == []


def test_even_a_first_download_is_refused_if_it_lacks_most_shipped_offers(server):
    recent = Price.objects.filter(provider="AWS").exclude(region="")
    recent.update(date=days_ago(30))
    before = all_prices()
    server.replies["/aws"] = made.skypilot(("g5.xlarge", "us-east-1", 1, ""))
    with pytest.raises(CommandError, match=r"aws: it lacks \d+ of the \d+ offers"):
        call_command("update_prices")
    assert all_prices() == before


def test_a_price_that_staff_corrected_is_not_put_back(update):
    update(feed=aws(0.8, 9))
    wrong = Price.objects.get(instance="g6.xlarge")
    right = Price.objects.get(pk=wrong.pk)
    right.pk, right.usd = None, 0.95
    correct_price(wrong, right)
    update(feed=aws(0.8))
    assert offers() == [("g6.xlarge", 1, 0.95)]


def test_azures_pages_are_followed_but_only_on_its_own_server(update, server):
    first = made.azure_item("Standard_NC4as_T4_v3", 0.5)
    server.replies["/aws"] = made.azure_page(first, next_link=f"{server.url}/aws?$skip=1")
    with pytest.raises(CommandError, match="aws: the server answered with error 404"):
        update()
    server.replies["/aws?$skip=1"] = made.azure_page(made.azure_item("Standard_NC6s_v3", 3))
    update()
    assert Price.objects.filter(provider="Azure").count() == 2
    elsewhere = server.url.replace("127.0.0.1", "localhost")
    for link, message in ((elsewhere, "another host"), (server.url, "more than 100 pages")):
        server.replies["/aws"] = made.azure_page(first, next_link=f"{link}/aws")
        with pytest.raises(CommandError, match=message):
            update()


def _drip(reply):
    reply.send(b"{", Content_Length=10**6)
    with suppress(OSError):
        while not Event().wait(0.01):
            reply.wfile.write(b" ")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (503, "error 503"),
        (lambda reply: None, "could not be downloaded"),
        (lambda reply: reply.send(aws(0.9).encode(), Content_Length=10**4), "cut short"),
        (made.skypilot(("g6.xlarge", "us-east-1", 0.9, ""))[:-3], "middle of a line"),
        ("<html>Please sign in</html>", "web page"),
        ("", "empty"),
        (lambda reply: reply.send(bytes(sources.MAX_FEED_BYTES + 1)), "larger than the limit"),
        (made.aws_on_demand({"g6.xlarge": 0.9}), "has 1 prices for AWS, and had 5"),
    ],
    ids=lambda value: str(value)[:16].split(" at ")[0],
)
def test_one_failed_source_changes_nothing_and_is_named(update, server, reply, message):
    update()
    before = all_prices()
    server.replies |= {"/aws": reply, "/gcp": made.gcp_pricing(("a3-highgpu-8g", 80, 50))}
    with pytest.raises(CommandError, match=f"No price was changed.\naws: .*{message}"):
        update()
    assert all_prices() == before
    assert message in Refresh.objects.latest("pk").reason


def test_a_source_that_never_finishes_is_given_up(update, server, monkeypatch):
    monkeypatch.setattr(sources, "DOWNLOAD_TIMEOUT_S", 0.1)
    server.replies["/aws"] = _drip
    with pytest.raises(CommandError, match="aws: it took longer"):
        update()


def test_an_operator_can_accept_a_feed_that_has_shrunk(update, server):
    update()
    server.replies["/aws"] = made.aws_on_demand({"g6.xlarge": 0.9})
    update("--allow-shrunken")
    update()
    assert offers() == [("g6.xlarge", 1, 0.9)] and offers("T4") == []


def test_the_setting_changes_or_leaves_out_a_source(monkeypatch, settings):
    monkeypatch.setenv("SOURCES", "azure=off, gcp=https://mirror.example/p.yml?a=1 aws=off")
    settings.PRICE_SOURCES = read_price_sources("SOURCES")
    addresses = sources.source_urls()
    assert list(addresses) == ["skypilot-aws", "skypilot-gcp", "gcp", "gpu-price-feed"]
    assert addresses["gcp"] == "https://mirror.example/p.yml?a=1"
    for mistake in ("azure", "gcp=file:///prices.yml", "gcp=https://me:secret@mirror.example/"):
        monkeypatch.setenv("SOURCES", mistake)
        with pytest.raises(SystemExit, match="must have entries like"):
            read_price_sources("SOURCES")


def work():
    """Does what the periodic task and a worker do."""
    refreshes.queue_if_due()
    for pk in task_leases.waiting_ids(Refresh):
        tasks.refresh_prices(pk)


def test_the_button_queues_one_refresh_and_the_page_shows_its_outcome(update, server):
    client = staff()
    assert signed_in().post(PAGE, {"action": "refresh"}).status_code == 403
    server.replies["/gcp"] = made.gcp_pricing(("<b>x</b>", 1, 2), ("g2-standard-4", 0.7, 0.3))
    for _ in range(2):
        assert "A refresh was started" in client.post(PAGE, {"action": "refresh"}, follow=True).text
    assert server.requests == []
    work()
    assert server.requests == ["/aws", "/gcp"]
    page = client.get(PAGE).text
    assert "7 added" in page and "on GCP above 90% of it" in page and "&lt;b&gt;x" in page

    server.replies["/aws"] = made.aws_on_demand({"g6.xlarge": 0.9})
    client.post(PAGE, {"action": "refresh"})
    work()
    page = client.get(PAGE).text
    assert "The last refresh failed" in page and "aws: it has 1 prices" in page
    assert offers() == [("g2-standard-4", 1, 0.7), ("g6.xlarge", 1, 0.8)]


def test_the_schedule_is_off_until_staff_turn_it_on_and_then_runs_daily(server):
    def refresh_count():
        work()
        return server.requests.count("/aws")

    assert refresh_count() == 0
    staff().post(PAGE, {"action": "schedule_on"})
    assert [refresh_count(), refresh_count()] == [1, 1]
    assert Schedule.objects.get().next_at > timezone.now() + timedelta(hours=23)
    Schedule.objects.update(next_at=timezone.now())
    assert refresh_count() == 2
    Schedule.objects.update(next_at=timezone.now())
    staff().post(PAGE, {"action": "schedule_off"})
    assert refresh_count() == 2


def test_every_gpu_that_the_readers_name_is_in_the_catalogue():
    tables = (instances._AWS, instances._GCP, instances._AZURE)
    names = {machine.hardware for table in tables for machine in table.values()}
    names |= set(instances.LAMBDA_GPUS.values())
    assert names - set(Hardware.objects.values_list("name", flat=True)) == set()


@needs_saved_feeds
def test_the_shipped_rental_prices_are_what_the_saved_feeds_say():
    shipped = (DATA / "rental_prices.csv").read_text(encoding="utf-8")
    assert shipped == rental_prices.table(), "run python -m tests.catalog.rental_prices"


@needs_saved_feeds
def test_awss_gpu_counts_agree_with_the_saved_list():
    with (rental_prices.SAVED_FEEDS / "aws/instance-gpus.csv").open() as file:
        rows = {row["instance"]: row for row in csv.DictReader(file)}
    for instance, machine in instances._AWS.items():
        row = rows[instance]
        assert machine.units == float(row["gpu_count"])
        memory_gb = find_entry(Hardware, machine.hardware).memory_gb
        assert float(row["gpu_memory_gb"]) / machine.units == pytest.approx(memory_gb, rel=0.1)


@needs_saved_feeds
def test_the_known_mistakes_in_the_saved_feeds_are_held_back_even_when_read_alone(update):
    gcp = rental_prices.SAVED_FEEDS / "skypilot-format/gcp-vms.csv"
    printed = update("--from", os.fspath(gcp))
    assert "4.20076" in printed and "1.8462" in printed
    assert offers("H100")[0] == ("a3-highgpu-1g", 1, 10.97906)
    assert offers("A100 80GB") == []
    update("--from", os.fspath(rental_prices.SAVED_FEEDS / "azure-ondemand-2026-06-18.csv"))
    held = Refresh.objects.latest("pk").report["held_back"]
    assert sorted(line["usd"] for line in held) == [0.178, 0.178, 1.424]


def test_prices_under_a_private_name_are_refreshed_and_stay_private(update):
    secret = Hardware.objects.create(name="AWS m9z.large", is_private=True)
    update(aws=aws(0.1, age_days=1, instance="m9z.large"))
    merge_hardware(secret, find_entry(Hardware, "L4"))
    update(aws=aws(0.12, instance="m9z.large"))
    in_force = Price.objects.filter(instance="m9z.large", withdrawn_reason="")
    assert list(in_force.values_list("usd", "is_private")) == [(0.12, True)]
    assert offers() == []
