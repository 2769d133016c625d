"""Opens every page that the URL patterns name, so that a new one is checked without being listed.

A route with an id is opened by the first link to it. If no page that `content.fill` gives has
one, the test fails.
"""

import re
from urllib.parse import urlsplit

from django.template.loader import render_to_string
from django.urls import Resolver404, resolve
from playwright.sync_api import expect

from benchmarks_site import urls
from tests.browser import content
from tests.browser.axe import add_axe, serious_violations
from tests.support.documents import document

PHONE_PX = 360
# These routes send files or data, or are actions that only redirect.
NOT_PAGES = {
    *("favicon", "healthz", "home-hovers", "review-document", "robots", "runner"),
    *("logout", "resume-form", "runner-forget", "sweep-file-remove", "sweep-action"),
    *("model-publish", "model-make-private", "hardware-publish"),
    *("people-role", "people-link", "people-remove", "people-restore"),
    *("people-token-revoke", "people-token-assign"),
}
# A form leads to the first, the demo prints the second, and a contributor's runner the third.
UNLINKED = {"import", "sign-in", "contributions"}
ERRORS = {"/nowhere/": 404, "/?latency=p42": 400, "/plan/?rate=-1": 400}
OUTLINE = """() => [
  [...document.links].filter((a) => a.origin === location.origin).map((a) => a.pathname + a.search),
  [...document.querySelectorAll("h1")].filter((heading) => heading.checkVisibility()).length,
  document.documentElement.scrollWidth,
]"""


def page_names():
    # The admin and the API are included from elsewhere, and have no names at this level.
    return {"api:docs", *(p.name for p in urls.urlpatterns if hasattr(p, "name"))} - NOT_PAGES


def name_of(address):
    try:
        return resolve(urlsplit(address).path).view_name
    except Resolver404:
        return None


class Inspector:
    def __init__(self):
        self.faults, self.opened, self.links = [], [], {}

    def inspect(self, page):
        address = re.sub(r"^http://[^/]+", "", page.url)
        self.opened.append(address)
        links, heading_count, width_px = page.evaluate(OUTLINE)
        for link in links:
            if (name := name_of(link)) != name_of(address):
                self.links.setdefault(name, link)
        faults = ["it needs one h1"] * (heading_count != 1)
        faults += ["it is wider than a phone"] * (width_px > PHONE_PX)
        self.faults += [f"{address}: {fault}" for fault in faults + serious_violations(page)]

    def unopened(self):
        return sorted(page_names() - set(map(name_of, self.opened)))


def tags_in(html):
    """Returns the tags below the page's header, without the values that differ each time."""
    return set(re.findall("<[^>]+>", re.sub(r'value="\w{64}"', "", html.partition("<main")[2])))


def fill_in_forms(site, visit, inspect):
    """Inspects the pages that only a form leads to, and leaves a result to review."""
    page = visit("/runners/new/", PHONE_PX)
    page.get_by_label("Name", exact=True).fill("outsider")
    page.get_by_label("An outside contributor").check()
    page.get_by_role("button", name="Make its token").click()
    token = re.search(r"TOKEN=(\S+)", page.locator("#lines").inner_text())[1]
    review_path = site.post(document(model="offered-net"), token)[1]["review_path"]
    inspect(page)
    page.goto(site.url + review_path)
    inspect(page)

    page.goto(f"{site.url}/import/")
    page.get_by_label("Paste a log").fill("Nothing that it knows.")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("h1")).to_have_text("Nothing was stored")
    inspect(page)
    page.get_by_label("Paste a log").fill("model,hardware,latency_mean_ms\npasted-net,T4,3")
    page.get_by_role("button", name="Preview", exact=True).click()
    expect(page.locator("h1")).to_contain_text("Preview")
    inspect(page)
    page.get_by_role("button", name="Import").click()
    expect(page.locator("h1")).to_have_text("Imported")
    inspect(page)


def test_every_page_is_linked_accessible_and_fits_a_phone(site, visit, sign_in):
    inspector = Inspector()
    page = sign_in("/healthz")
    add_axe(page)
    requests, inspect = page.request, inspector.inspect
    plots = content.fill(site, requests)
    fill_in_forms(site, visit, inspect)

    def walk(address, status=200):
        visit(address, PHONE_PX, status)
        if address in plots:
            expect(page.locator(".plot:has(.point)")).to_have_count(plots[address])
        if address == f"/results/{site.measured['id']}/":
            expect(page.locator("#histogram .barlayer .point").first).to_be_visible()
            assert sum(page.evaluate("histogram.data[0].y")) == 140
            assert page.evaluate("timeline.data.map(trace => trace.y.length)") == [70, 70]
        if name_of(address) == "api:docs":
            page.get_by_text("/api/v1/pareto/").click()
            expect(page.get_by_text("The cost axis")).to_be_visible()
        inspect(page)

    for address in plots:
        walk(address)
    while linked := [name for name in inspector.unopened() if name in inspector.links]:
        walk(inspector.links[linked[0]])
    for address, status in ERRORS.items():
        walk(address, status)

    # Django makes the admin's pages, so the two with the most kinds of field stand for the rest.
    walk("/admin/catalog/model/1/change/")
    walk("/admin/auth/user/1/change/")

    # A visitor's page is opened too, wherever it has something that the staff's lacks.
    for_staff = {address: requests.get(site.url + address).text() for address in inspector.opened}
    page.context.clear_cookies()
    for address, html in for_staff.items():
        reply = requests.get(site.url + address, max_redirects=0)
        if reply.status == 200 and tags_in(reply.text()) - tags_in(html):
            walk(address)
    walk(inspector.links["login"])
    walk("/sign-in/1/spent/", 403)
    # No request should be able to cause the last of these.
    for name in ("403", "403_csrf", "429", "500"):
        html = render_to_string(f"{name}.html", {"detail": "Try again in a minute."})
        page.route(
            f"**/{name}",
            lambda route, _, html=html: route.fulfill(body=html, content_type="text/html"),
            times=1,
        )
        page.goto(f"{site.url}/{name}")
        inspect(page)

    assert inspector.unopened() == []
    assert page_names() - UNLINKED - set(inspector.links) == set()
    assert not inspector.faults, "\n".join(inspector.faults)
