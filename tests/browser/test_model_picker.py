"""Tests the model picker on the list of results."""

import pytest
from playwright.sync_api import expect

from tests.browser.axe import add_axe, serious_violations
from tests.support.documents import document

RECORD_CHANGES = """() => {
  window.changes = [];
  document.addEventListener("change", ({ target }) => changes.push([target.name, target.value]));
}"""


@pytest.fixture(scope="module", autouse=True)
def _models(site):
    sent = [document(model=name) for name in ("wombat_1", "wombat_2", "wombat_22")]
    assert site.post(sent, site.secret)[0] == 201


def test_the_field_changes_only_when_a_model_is_chosen_by_keyboard(visit):
    page = visit("/results/?model=resnet50")
    page.evaluate(RECORD_CHANGES)
    box = page.get_by_role("combobox", name="Model")
    expect(box).to_have_value("ResNet-50")
    box.fill("Wombat")
    expect(page.get_by_role("option")).to_have_text(["wombat_1", "wombat_2", "wombat_22"])
    box.press("Tab")
    expect(box).to_have_attribute("aria-invalid", "true")
    box.press("Escape")
    expect(box).to_have_value("ResNet-50")
    assert page.evaluate("changes") == []

    box.fill("wombat 2")
    expect(page.get_by_role("option")).to_have_count(2)
    box.press("ArrowDown")
    box.press("Enter")
    assert page.evaluate("changes") == [["model", "wombat_22"]]
    box.press("Enter")
    page.wait_for_url("**/results/?model=wombat_22&q=")


def test_a_form_is_never_sent_with_another_model_than_its_box_shows(visit):
    page = visit("/results/?model=resnet50")
    box, send = page.get_by_role("combobox"), page.get_by_role("button", name="Search")
    box.fill("no such net")
    send.click()
    expect(page.get_by_text("No model matches.")).to_be_visible()
    assert page.url.endswith("?model=resnet50")
    box.fill("Wombat-2")
    send.click()
    page.wait_for_url("**/results/?model=wombat_2&q=")
    box.fill("")
    send.click()
    page.wait_for_url("**/results/?model=&q=")


def test_it_works_by_touch_and_is_accessible_when_open(visit):
    page = visit("/healthz", 360, has_touch=True)
    add_axe(page)
    page.goto(page.url.replace("healthz", "results/?model=wombat_1"))
    page.get_by_role("combobox").tap()
    page.get_by_role("option", name="ResNet-50", exact=True).tap()
    expect(page.locator("[name=model]")).to_have_value("resnet50")
    page.get_by_role("combobox").fill("wombat")
    expect(page.get_by_role("option")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert serious_violations(page) == []


def test_it_takes_a_typed_name_without_javascript(visit):
    page = visit("/results/", java_script_enabled=False)
    page.get_by_label("Model", exact=True).fill("Wombat 22")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody td:first-of-type")).to_have_text(["wombat_22"])
