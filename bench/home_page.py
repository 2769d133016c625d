"""Times how long the home page takes to draw 2,000 points in Chromium, and to apply a filter."""

import json
from collections import defaultdict
from itertools import product
from statistics import median

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from bench import chromium
from bench.site import DATABASES, Site, empty_site
from bench.synthetic import made_up_result, made_up_samples_ms

POINTS, ROUNDS = 2000, 5
DRAWN_TARGET_MS, FILTER_TARGET_MS = 1500, 300
MODEL, _IDLE_PERCENT = "crowded", 10
# The catalogue has one kind of price for each, so a result makes one point.
HARDWARE = (
    *(f"NVIDIA {name}" for name in ("T4", "A10", "A10G", "A100 SXM4 40GB", "A100 SXM4 80GB")),
    "NVIDIA H100 PCIe 80GB",
    *(f"NVIDIA {name}" for name in ("GeForce RTX 3090", "GeForce RTX 4090", "Jetson AGX Xavier")),
    *("Intel Core i9-12900", "Intel Xeon Silver 4316", "Raspberry Pi 5"),
)
# Each filter is named for how many points it keeps, and gives its menu and the box to tick.
FILTERS = {"most": ("timing_scope", "host"), "few": ("batch", "64")}

# This runs in the page. It notes each change of a control, and the end of each frame that has a
# new number of markers, so it does not rely on the page to report when it has finished.
_PAINT_OBSERVER = """
window.painted = new Map();
let isChanged = false;
const observer = new MutationObserver(() => (isChanged = true));
observer.observe(document, { childList: true, subtree: true });
addEventListener("change", (event) => {
  painted.clear();
  window.changedAtMs = event.timeStamp;
}, true);
requestAnimationFrame(function look() {
  requestAnimationFrame(look);
  if (!isChanged) return;
  isChanged = false;
  const paths = [...document.querySelectorAll("#pareto .shape-group path")];
  const count = paths.reduce(
    (sum, path) => sum + path.getAttribute("d").split("M").length - 1,
    document.querySelectorAll("#pareto .point").length,
  );
  const channel = new MessageChannel();
  channel.port1.onmessage = () => painted.has(count) || painted.set(count, performance.now());
  channel.port2.postMessage(null);
});
"""
# A person takes longer than this between two actions.
_PAUSE_MS = 500
# The pointer rests on a filter for this long before the click, while the page prefetches.
HOVER_MS = {"with no warning": 0, "after aiming": 250}


def _point_count(site: Site, token: str, query: str = "") -> int:
    return len(json.loads(site.call(f"pareto/?model={MODEL}&{query}", token))["points"])


def fill(site: Site, token: str) -> None:
    """Uploads a result for each point, and waits until the site is idle."""
    results = [
        made_up_result(MODEL, index, made_up_samples_ms(index, 20))
        | {
            "hardware": {"name": HARDWARE[index % len(HARDWARE)]},
            "timing_scope": "host" if index % 10 else "device",
        }
        for index in range(POINTS)
    ]
    for start in range(0, POINTS, 1000):
        site.call("results/?public=true", token, results[start : start + 1000])
    # New results are checked for slowdowns in the background, which is not what is timed here.
    while psutil.cpu_percent(interval=4) > _IDLE_PERCENT:
        pass
    if (count := _point_count(site, token)) != POINTS:
        raise SystemExit(f"The chart has {count} points.")


def _painted_ms(page: Page, count: int) -> float:
    """Returns the time until `count` points were painted.

    It is counted from the last change of a control, or else from the start of the navigation.
    """
    page.wait_for_function("count => painted.has(count)", arg=count, polling=100)
    page.wait_for_timeout(_PAUSE_MS)
    return float(page.evaluate("count => painted.get(count) - (window.changedAtMs ?? 0)", count))


def measure(browser: Browser, site: Site, token: str) -> dict[tuple[str, int], list[float]]:
    """Returns the times of each step, under the step's name and its target."""
    counts = {kept: _point_count(site, token, "=".join(box)) for kept, box in FILTERS.items()}
    times_ms = defaultdict(list)
    for _ in range(ROUNDS):
        with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
            page = context.new_page()
            page.add_init_script(_PAINT_OBSERVER)
            for visit in ("first visit, with an empty cache", "later visit"):
                page.goto(f"{site.url}/healthz")
                page.wait_for_timeout(_PAUSE_MS)
                page.goto(f"{site.url}/?model={MODEL}", wait_until="commit")
                times_ms[visit, DRAWN_TARGET_MS].append(_painted_ms(page, POINTS))
            for kept, (name, value) in FILTERS.items():
                page.click(f"#open-{name}")
                box = f"input[name={name}][value='{value}']"
                steps = (("setting", counts[kept]), ("lifting", POINTS))
                for (how, hover_ms), (step, count) in product(HOVER_MS.items(), steps):
                    page.mouse.move(0, 0)
                    if hover_ms:
                        page.hover(box)
                        page.wait_for_timeout(hover_ms)
                        page.click(box)
                    else:
                        page.dispatch_event(box, "click")
                    what = f"{step} a filter that keeps {kept} ({counts[kept]:,}), {how}"
                    times_ms[what, FILTER_TARGET_MS].append(_painted_ms(page, count))
                page.keyboard.press("Escape")
    return times_ms


def main() -> None:
    for database in DATABASES:
        with empty_site(database) as site, sync_playwright() as playwright:
            fill(site, token := site.token())
            browser = chromium.launch(playwright)
            for (what, target_ms), times_ms in measure(browser, site, token).items():
                print(
                    f"{database}, {POINTS:,} points, {what}: {median(times_ms):,.0f} ms "
                    f"({min(times_ms):,.0f} to {max(times_ms):,.0f}; the target is {target_ms:,})",
                    flush=True,
                )
