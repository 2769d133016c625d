"""How long a profile of 5,000 layers takes to open, and two of them to compare."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from playwright.sync_api import Browser, sync_playwright

LAYERS, ROUNDS, ALLOWED_S = 5000, 5, 2
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def made_up_result(model: str, seed: int) -> dict[str, Any]:
    """Two models' layers share no names, which is the slow case for pairing."""
    chance, layers = random.Random(seed), []
    for index in range(LAYERS):
        op, width = chance.choice(["Conv", "Conv", "MaxPool", "Relu"]), 16 * chance.randint(1, 16)
        tensor, is_conv = f"1x{width}x28x28", op == "Conv"
        mflops = width * 28 * 28 * (18 * width if is_conv else 1) / 1e6
        layers.append(
            {
                "name": f"{model}/block{index}/{op}",
                "op": op,
                "time_ms": (mflops / 100 + 0.01) * chance.lognormvariate(0.5, 0.5),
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


@contextmanager
def site_with(results: list[dict[str, Any]]) -> Iterator[str]:
    program = str(Path(sys.executable).with_name("paretoboard"))
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"PARETOBOARD_HOME": home, "DATABASE_URL": "", "CELERY_BROKER_URL": ""}
        token = subprocess.check_output([program, "create_token", "bench"], env=env, text=True)
        command = [program, "serve", "--port", "0"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                said = (re.search(r"is at (http\S+)/", line) for line in server.stdout or [])
                url = next(filter(None, said))[1]
                body, headers = json.dumps(results), {"Authorization": f"Token {token.strip()}"}
                upload = urllib.request.Request(f"{url}/api/v1/results/", body.encode(), headers)
                _DIRECT.open(upload).close()
                yield url
            finally:
                server.terminate()


def _fetch_s(url: str) -> float:
    start_s = time.monotonic()
    _DIRECT.open(url).read()
    return time.monotonic() - start_s


def _open_s(browser: Browser, url: str) -> float:
    """With an empty cache, until the loaded page is painted."""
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
