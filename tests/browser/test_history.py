from playwright.sync_api import expect

from tests.support.histories import timed
from tests.support.processes import wait_for


def test_an_uploaded_slowdown_turns_up_as_a_notice_and_on_the_plot(visit, site):
    steps = [(4, 10, "1.31"), (3, 10, "1.31"), (2, 11.8, "1.32"), (1, None, "<b>2")]
    sent = [timed(*step, model="watched-net", hardware="Bench board") for step in steps]
    assert site.post(sent, site.secret)[0] == 201
    wait_for(lambda: len(site.json("notices/?model=watched-net")["results"]) == 2, "the notices")

    page = visit("/changes/", 360)
    expect(page.get_by_text("onnxruntime 1.31 → 1.32: 18% slower")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("link", name="watched-net on Bench board").first.click()
    expect(page.locator("#latencies .point")).to_have_count(4)
    expect(page.locator("#latencies .shape-label-text")).to_contain_text(
        ["onnxruntime 1.32 → <b>2", "onnxruntime 1.31 → 1.32"]
    )
    drawn = page.evaluate("Object.fromEntries(latencies.data.map(t => [t.name, t.x.length]))")
    assert (drawn["results"], drawn["slower"], drawn["failed"]) == (2, 1, 1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
