import pytest
from playwright.sync_api import expect


@pytest.mark.parametrize(
    ("path", "plots"),
    [
        ("/", 1),
        ("/hardware/", 0),
        ("/hardware/nvidia-t4/", 2),
        ("/models/", 0),
        ("/models/resnet50/", 2),
        ("/plan/?model=resnet50&rate=200&max_latency_ms=50", 1),
        ("/results/", 0),
        ("/results/{id}/", 2),
    ],
)
def test_a_page_draws_its_plots_and_fits_a_phone(visit, site, path, plots):
    page = visit(path.format(id=site.measured["id"]), 360, has_touch=True)
    expect(page.locator(".plot:has(.point)")).to_have_count(plots)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_histogram_and_the_timeline_hold_every_sample(visit, site):
    page = visit(f"/results/{site.measured['id']}/")
    assert sum(page.evaluate("histogram.data[0].y")) == 140
    assert page.evaluate("timeline.data.map(trace => trace.y.length)") == [70, 70]


def test_the_api_browser_and_the_admin_work_under_the_policy(visit):
    page = visit("/api/v1/docs/")
    page.get_by_text("/api/v1/pareto/").click()
    expect(page.get_by_text("The cost axis")).to_be_visible()
    expect(visit("/admin/").get_by_label("Username")).to_be_visible()
