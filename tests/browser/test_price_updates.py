"""Tests the button that refreshes prices, on a real server with its background worker."""

import pytest
from playwright.sync_api import expect

from benchmarks_site.catalog.shipped import DATA, read_shipped_table
from tests.browser.axe import add_axe, serious_violations
from tests.browser.conftest import PASSWORD
from tests.support import price_feeds as made
from tests.support.services import prepared_site


@pytest.fixture
def feeds():
    with made.feed_server() as server:
        yield server


@pytest.fixture
def own_site(feeds, tmp_path):
    sources = f"all=off aws={feeds.url}/aws"
    with prepared_site(tmp_path, PARETOBOARD_PRICE_SOURCES=sources).started() as site:
        about = ["--no-input", "--username", "ada", "--email", "ada@example.org"]
        site.run("paretoboard", "createsuperuser", *about, DJANGO_SUPERUSER_PASSWORD=PASSWORD)
        yield site


def shipped_aws_prices():
    rows = read_shipped_table(DATA / "rental_prices.csv")
    rented = (row for row in rows if (row["provider"], row["kind"]) == ("AWS", "rent"))
    return {
        row["instance"]: row["usd"] for row in rented if row["instance"][:3] not in ("g5.", "g6.")
    }


def test_the_page_shows_a_refreshs_outcome_without_being_reloaded(browser, own_site, feeds):
    rows = [("g6.xlarge", "us-east-1", 0.91, 0.4), ("g5.xlarge", "us-east-1", 0.3, 0.5)]
    # A feed that lacked most of the shipped offers would be refused as incomplete.
    feeds.replies["/aws"] = made.skypilot(
        *rows, *((name, "us-east-1", usd, usd) for name, usd in shipped_aws_prices().items())
    )
    with browser.new_page(viewport={"width": 360, "height": 900}) as page:
        page.goto(f"{own_site.url}/sign-in/?next=/price-updates/")
        page.get_by_label("Username").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text("There has been no refresh yet")).to_be_visible()
        add_axe(page)
        page.get_by_role("button", name="Refresh prices now").click()
        expect(page.get_by_role("region", name="Added")).to_contain_text("0.9100")
        expect(page.get_by_role("region", name="Held back")).to_contain_text("0.5 USD")

        feeds.replies["/aws"] = 503
        page.get_by_role("button", name="Turn on the daily refresh").click()
        expect(page.get_by_text("aws: the server answered with error 503")).to_be_visible()
        expect(page.get_by_text("The daily refresh is on")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert serious_violations(page) == []
