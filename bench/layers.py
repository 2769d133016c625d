"""Times opening a profile of 5,000 layers, and comparing two of them."""

import random
import shutil
import time
import uuid
from statistics import median
from typing import Any

from playwright.sync_api import Browser, sync_playwright

from bench.site import DIRECT, site_with

LAYERS, ROUNDS, ALLOWED_S = 5000, 5, 2
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def made_up_result(model: str, seed: int) -> dict[str, Any]:
    """Returns a profiled result. Two models share no layer names, which makes pairing slow."""
    rng, layers = random.Random(seed), []
    for index in range(LAYERS):
        op, width = rng.choice(["Conv", "Conv", "MaxPool", "Relu"]), 16 * rng.randint(1, 16)
        tensor, is_conv = f"1x{width}x28x28", op == "Conv"
        mflops = width * 28 * 28 * (18 * width if is_conv else 1) / 1e6
        layers.append(
            {
                "name": f"{model}/block{index}/{op}",
                "op": op,
                "time_ms": (mflops / 100 + 0.01) * rng.lognormvariate(0.5, 0.5),
                "mflops": mflops,
                "moved_bytes": width * (8 * 28 * 28 + 36 * width * is_conv),
                "source_nodes": [f"{model}/block{index}/{op}"],
                "shape": f"{tensor}{f' * {width}x{width}x3x3' * is_conv} -> {tensor}",
                "after": [index - 1] if index else [],
            }
        )
    peaks = {"precision": "fp32", "method": "made up", "gflop_per_s": 100, "gb_per_s": 20}
    return {
        "schema_version": 1,
        "id": str(uuid.uuid4()),
        "model": {"name": model},
        "hardware": {"name": "Bench"},
        "runtime": {"name": "onnxruntime"},
        "precision": "fp32",
        "batch": 1,
        "runs": [{"samples_ms": [20_000]}],
        "layers": layers,
        "profile": {"clock": "device", "peaks": peaks},
    }


def _fetch_s(url: str) -> float:
    start_s = time.monotonic()
    DIRECT.open(url).read()
    return time.monotonic() - start_s


def _open_s(browser: Browser, url: str) -> float:
    """Returns the time until the loaded page is painted, starting with an empty cache."""
    with browser.new_context() as context:
        page = context.new_page()
        start_s = time.monotonic()
        page.goto(url)
        page.evaluate(_PAINTED)
        return time.monotonic() - start_s


def main() -> None:
    chromium = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    a, b = made_up_result("one", 1), made_up_result("other", 2)
    paths = {
        "the layer page": f"/results/{a['id']}/layers/",
        "comparing two models": f"/compare/?a={a['id']}&b={b['id']}",
    }
    with site_with([a, b]) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for what, path in paths.items():
            server_s = median(_fetch_s(url + path) for _ in range(ROUNDS))
            whole_s = median(_open_s(browser, url + path) for _ in range(ROUNDS))
            print(
                f"{what}, {LAYERS:,} layers: {server_s:.2f} s from the server, {whole_s:.2f} s in "
                f"Chromium, {whole_s / ALLOWED_S:.2f} of the {ALLOWED_S} s allowed"
            )
