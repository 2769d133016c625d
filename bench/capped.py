"""Calls a running site that is under caps on memory and CPU time. It needs Linux."""

import json
import os
import re
import resource
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

# The memory cap covers all writable memory, including threads' stacks. Children inherit both caps.
CAP_BYTES, CAP_CPU_S = 2 * 2**30, 120
_BOUNDARY = "between-the-parts"


@dataclass
class Reply:
    status: int
    text: str


@dataclass
class ResourceUsage:
    cpu_s: float = 0
    peak_bytes: int = 0


class CappedSite:
    """Caps a running server's memory and CPU time, and sends requests to it."""

    def __init__(self, url: str, pid: int, staff_token: str, contributor_token: str = "") -> None:
        self.port, self.pid = urlsplit(url).port, pid
        self.staff = {"Authorization": f"Token {staff_token}"}
        self.contributor = {"Authorization": f"Token {contributor_token}"}
        resource.prlimit(pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))

    def _cpu_s(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def measured(self) -> Iterator[ResourceUsage]:
        """Measures the server's CPU time and peak memory during the block.

        The kernel ends the server if it takes more CPU time than the cap.
        """
        usage, start_s = ResourceUsage(), self._cpu_s()
        cap_s = int(start_s) + CAP_CPU_S
        resource.prlimit(self.pid, resource.RLIMIT_CPU, (cap_s, resource.RLIM_INFINITY))
        # This resets the peak. Where that is not allowed, the peak is counted from the start.
        with suppress(OSError):
            Path(f"/proc/{self.pid}/clear_refs").write_text("5")
        yield usage
        status = Path(f"/proc/{self.pid}/status").read_text()
        usage.cpu_s = self._cpu_s() - start_s
        usage.peak_bytes = 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status)))

    def request(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> Reply:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=20 * CAP_CPU_S)) as connection:
            # A body that is refused by its stated size is not read to its end.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.read().decode(errors="replace"))

    def get(self, route: str) -> Reply:
        return self.request(f"/api/v1/{route}", None, self.staff)

    def post(self, route: str, payload: object, caller: Mapping[str, str] | None = None) -> Reply:
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return self.request(f"/api/v1/{route}", body, self.staff if caller is None else caller)

    def post_form(self, route: str, files: Mapping[str, bytes], **fields: str) -> Reply:
        parts = [(f'name="{name}"', text.encode()) for name, text in fields.items()]
        parts += [(f'name="file"; filename="{name}"', content) for name, content in files.items()]
        start = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; ".encode()
        body = b"".join(b"%b%b\r\n\r\n%b\r\n" % (start, a.encode(), b) for a, b in parts)
        content_type = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
        return self.post(route, body + f"--{_BOUNDARY}--\r\n".encode(), self.staff | content_type)

    def post_as_visitor(self, path: str, form: str) -> Reply:
        secret = "a" * 32
        headers = {"Cookie": f"csrftoken={secret}", "X-CSRFToken": secret}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        return self.request(path, form.encode(), headers)

    def wait_for_outcome(self, reply: Reply, route: str) -> Reply:
        """Waits for work that was answered with 202. Work that failed counts as a 400."""
        if reply.status != 202:
            return reply
        while (state := json.loads(reply.text)["state"]) == "pending":
            time.sleep(0.5)
            reply = self.get(f"{route}{json.loads(reply.text)['id']}/")
        return Reply(400 if state == "failed" else 201, reply.text)
