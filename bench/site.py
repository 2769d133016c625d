"""Runs a throwaway site for the benchmarks that go through HTTP."""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bench.loopback import free_port
from bench.postgres import new_database, postgres_server

PROGRAM = str(Path(sys.executable).with_name("paretoboard"))
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
DATABASES = ("SQLite", "PostgreSQL")


class Site:
    """Runs `paretoboard serve` with its defaults, so background work runs in the same process."""

    process: "subprocess.Popen[str]"

    def __init__(self, home: Path, database_url: str = "") -> None:
        self.home, self.database_url, self.port = home, database_url, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = os.environ | {
            "PARETOBOARD_HOME": str(home),
            "DATABASE_URL": database_url,
            "CELERY_BROKER_URL": "",
        }

    def command(self, *arguments: str) -> str:
        return subprocess.check_output([PROGRAM, *arguments], env=self.environment, text=True)

    def token(self, name: str = "bench", *flags: str) -> str:
        return self.command("create_token", name, *flags).strip()

    def start(self) -> None:
        command = [PROGRAM, "serve", "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, text=True
        )
        if not any("is at http" in line for line in self.process.stdout or []):
            raise SystemExit("The site did not start.")

    def kill(self) -> None:
        with self.process:
            self.process.kill()

    def memory_mb(self, field: str = "VmRSS") -> float:
        """Returns the server's resident memory now or, with the field VmHWM, at its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    def call(self, route: str, token: str, payload: object = None) -> bytes:
        """Calls the API, with POST if there is a payload. Anything but bytes is sent as JSON."""
        body = (
            payload
            if payload is None or isinstance(payload, bytes)
            else json.dumps(payload).encode()
        )
        headers = {"Authorization": f"Token {token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/v1/{route}", body, headers)
        with DIRECT.open(request) as response:
            return bytes(response.read())


@contextmanager
def empty_site(database: str = "SQLite", **variables: str) -> Iterator[Site]:
    with ExitStack() as stack:
        url = "" if database == "SQLite" else new_database(stack.enter_context(postgres_server()))
        site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory())), url)
        site.environment |= variables
        site.start()
        stack.callback(site.kill)
        yield site


@contextmanager
def site_with(results: list[dict[str, Any]]) -> Iterator[str]:
    """Starts a site that holds these public results, and yields its address."""
    with empty_site() as site:
        token = site.token()
        for start in range(0, len(results), 1000):
            site.call("results/?public=true", token, results[start : start + 1000])
        yield site.url
