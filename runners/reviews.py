"""Follows a contributor's results until the site's staff have approved them.

Each one has an empty file in the site's spool, whose name is its id and its last known state.
"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Iterable, Iterator
from uuid import UUID

from runners.client import Client
from runners.errors import RunnerError
from runners.spool import Spool
from runners.uploads import describe_rejection

_IDS_PER_REQUEST = 100


class Reviews:
    def __init__(self, spool_root: Path, client: Client) -> None:
        self._client = client
        self._folder = Spool(spool_root, client.url).folder / "reviews"

    def follow(self, receipts: Iterable[dict[str, Any]]) -> None:
        """Remembers the results that await review."""
        for receipt in receipts:
            if receipt.get("pending"):
                # The site has the result by now, so a full disk must not look like a failure.
                with contextlib.suppress(OSError):
                    self._folder.mkdir(parents=True, exist_ok=True)
                    (self._folder / f"{UUID(receipt['id'])}.pending").touch()

    def pending_count(self) -> int:
        return len(list(self._folder.glob("*.pending")))

    def news(self) -> Iterator[str]:
        """Asks the site, and describes each decision once. A rejection can still be undone."""
        known = {path.stem: path for path in sorted(self._folder.glob("*.*"))}
        ids = list(known)
        for start in range(0, len(ids), _IDS_PER_REQUEST):
            asked = ",".join(ids[start : start + _IDS_PER_REQUEST])
            try:
                rows = self._client.get(f"contributions/?id={asked}")["results"]
            except RunnerError as error:
                yield f"warning: Can't ask how the reviews went. {error}"
                return
            for row in rows:
                path = known[row["id"]]
                if path.suffix == f".{row['state']}":
                    continue
                yield self._describe(row)
                # Another runner on this machine may have just done the same.
                with contextlib.suppress(FileNotFoundError):
                    if row["state"] == "approved":
                        path.unlink()
                    else:
                        path.replace(path.with_suffix(f".{row['state']}"))

    def _describe(self, row: dict[str, Any]) -> str:
        what = f"{row['id']} ({row['model']} on {row['hardware']})"
        if row["state"] == "rejected":
            return describe_rejection(what, row["rejected_because"])
        if row["state"] == "pending":
            return f"The site's staff took back their rejection of {what}. It is awaiting review."
        seen = "It is private." if row["private"] else "It is public."
        return f"The site's staff approved {what}. {seen} See {self._client.url}{row['path']}"
