"""Tests adding and removing a person, and uploads that outlive their sign-in."""

import pytest
from playwright.sync_api import expect

from tests.browser.axe import add_axe, serious_violations
from tests.browser.conftest import PASSWORD
from tests.formats import graphs

PHONE_PX = 360


def check_page(page):
    assert serious_violations(page) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_PX


def open_on_a_phone(page, address):
    add_axe(page)
    page.set_viewport_size({"width": PHONE_PX, "height": 700})
    page.goto(address)


def enter_password(page, account):
    page.get_by_label("Username").fill(account)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("details.account")).to_be_visible()


def test_a_person_is_added_makes_a_token_and_is_removed(site, visit, sign_in):
    page = sign_in("/healthz")
    open_on_a_phone(page, f"{site.url}/people/new/")
    page.get_by_label("Username").fill("grace")
    page.get_by_label("Role").select_option("staff")
    check_page(page)
    page.get_by_role("button", name="Add").dblclick()
    link = page.locator("#link").inner_text()
    check_page(page)

    grace = visit(link.removeprefix(site.url), PHONE_PX, java_script_enabled=False)
    grace.get_by_label("New password", exact=True).fill(PASSWORD)
    grace.get_by_label("confirmation").fill(PASSWORD)
    grace.get_by_role("button", name="Save it").click()
    grace.wait_for_url(f"{site.url}/")
    grace.goto(f"{site.url}/runners/new/")
    grace.get_by_label("Name", exact=True).fill("graces-jetson")
    grace.get_by_role("button", name="Make its token").dblclick()
    expect(grace.locator("#lines")).to_contain_text("PARETOBOARD_TOKEN=")

    page.get_by_role("link", name="Back to people").click()
    expect(page.locator("h1")).to_have_text("People and tokens")
    check_page(page)
    # That check takes out rows that are built alike.
    page.reload()
    page.locator("section", has_text="graces-jetson").get_by_text("Remove…").click()
    page.get_by_label("Take over graces-jetson").check()
    check_page(page)
    page.get_by_role("button", name="Remove grace").click()
    row = page.locator("section", has_text="(you)").locator("tr", has_text="graces-jetson")
    expect(row).to_contain_text("active")
    row.get_by_text("Revoke…").click()
    row.get_by_role("button", name="Revoke for good").click()
    expect(row).to_contain_text("revoked")
    grace.goto(f"{site.url}/people/")
    assert "/sign-in/" in grace.url


@pytest.mark.parametrize("path", ["/model-files/new/", "/import/"])
def test_a_chosen_file_is_sent_after_signing_in_again(path, site, sign_in, account, tmp_path):
    page = sign_in(path)
    if path == "/import/":
        (file := tmp_path / "a.csv").write_text("model,hardware,latency_mean_ms\nlate-net,T4,3")
    else:
        file = graphs.save(graphs.tiny_cnn(), tmp_path / "late-cnn.onnx")
    page.locator("[type=file]").first.set_input_files(file)
    page.context.clear_cookies(name="sessionid")
    page.locator("#upload .primary").click()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in again in a new tab").click()
    enter_password(opened.value, account)
    opened.value.close()
    page.locator("#upload .primary").click()
    page.wait_for_url(lambda url: not url.endswith(path))
    expect(page.locator("main")).to_contain_text("late-")


def test_a_typed_form_is_sent_after_signing_in_again(site, sign_in, account):
    # A context of its own, because the shared one counts the 403 as a fault of the page.
    signed_in = sign_in("/healthz").context
    page = signed_in.browser.new_page(storage_state=signed_in.storage_state())
    open_on_a_phone(page, f"{site.url}/runners/new/")
    page.get_by_label("Name", exact=True).fill("late-runner")
    page.context.clear_cookies(name="sessionid")
    page.get_by_role("button", name="Make its token").click()
    expect(page.locator("h1")).to_have_text("Sign in to finish")
    check_page(page)
    enter_password(page, account)
    check_page(page)
    page.get_by_role("button", name="Send it").click()
    expect(page.locator("h1")).to_have_text("Set up late-runner")
    page.close()
