from playwright.sync_api import expect

from tests.support.profiles import conv, profiled, relu


def test_a_phone_shows_a_profile_and_what_fusing_bought(visit, site):
    about = {"model": "layered-net", "hardware": "Layer board"}
    layers = [conv("<b>stem</b>", 9), relu("act"), conv("head")]
    unfused = profiled(layers, options={"fusion": "off"}, **about)
    fused = profiled([conv("k0", source_nodes=["<b>stem</b>", "act"]), conv("head")], **about)
    assert site.post([unfused, fused], site.secret)[0] == 201

    page = visit(f"/results/{unfused['id']}/layers/", 360)
    expect(page.locator("#timeline rect")).to_have_count(3)
    expect(page.locator("#roofline circle")).to_have_count(3)
    expect(page.get_by_text("The slowest layer is <b>stem</b>")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#timeline rect").last.click()
    expect(page.locator("tr:target")).to_contain_text("head")

    page.get_by_role("link", name="What did fusion change?").click()
    expect(page.get_by_text("Fusing turned 3 kernels into 2.")).to_be_visible()
    bars = page.locator(".waterfall").first.locator(".total rect")
    a_px, b_px = (bar.bounding_box()["width"] for bar in bars.all())
    assert round(a_px / b_px, 1) == 4.2
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
