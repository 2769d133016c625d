"""Tells the user what became of their results.

It says who can see them, which are still in the spool, and how the site's staff reviewed them.
"""

from __future__ import annotations

import contextlib
import shlex
from pathlib import Path
from typing import Any, Iterable, Iterator
from uuid import UUID

from runners.errors import RunnerError
from runners.terminal import format_result_count
from runners.uploads.client import Client
from runners.uploads.spool import NO_SITE, UNKNOWN_SITE, Spool

_IDS_PER_REQUEST = 100


def describe_receipt(client: Client, receipt: dict[str, Any]) -> str:
    """Returns a line that says what the site did with one uploaded result."""
    if receipt.get("pending"):
        return f"Sent {receipt['id']}, which is awaiting review by the site's staff."
    if reason := receipt.get("rejected_because"):
        return _describe_rejection(receipt["id"], reason)
    if "pending" in receipt:
        return f"The site has accepted {receipt['id']} already."
    return f"Uploaded {client.url}/results/{receipt['id']}/"


def _describe_rejection(result_id: str, reason: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in reason)
    return f"The site's staff rejected {result_id}: {printable}"


def _visibility_lines(client: Client, reply: dict[str, Any], public: bool) -> Iterator[str]:
    if "pending" in reply["results"][0]:
        if public:
            yield "--public does nothing for a contributor: the site's staff decide what is public."
        if path := reply.get("review_path"):
            yield f"Your results and their reviews are at {client.url}{path} (keep it to yourself)."
    elif "models" not in reply:
        yield "This site is of an earlier version, which makes a new model name public."
    for model in reply.get("models", []):
        if not model["private"]:
            yield f"{model['name']} is public: anyone who can open the site sees its results."
            continue
        explanation = (
            "--public changed nothing, because the site had this name already."
            if public
            else "A new name is private unless its first upload to this site has --public."
        )
        yield (
            f"{model['name']} is private: sign in to see its results. {explanation}\n"
            f"To publish it, staff press Publish at {client.url}{model['path']}"
        )


def describe_visibility(
    client: Client, replies: Iterable[tuple[dict[str, Any], bool]]
) -> list[str]:
    """Returns lines that say, once for each model, who can see its results.

    Each of the site's replies is paired with whether its upload had --public.
    """
    lines = (line for reply, public in replies for line in _visibility_lines(client, reply, public))
    return list(dict.fromkeys(lines))


def describe_other_spools(spool: Spool) -> Iterator[str]:
    """Yields a line for each other spool with waiting results, and the command that sends them."""
    for other in spool.others():
        description = {
            NO_SITE: "made with no site set",
            UNKNOWN_SITE: "from an earlier runner, which did not record its site",
        }.get(other.site, f"for {other.site}")
        target = "the site in PARETOBOARD_URL" if spool.site == NO_SITE else spool.site
        yield (
            f"The spool keeps {format_result_count(len(other.waiting()))} {description}. "
            f"To send to {target}: {upload_command(other)}"
        )


def upload_command(spool: Spool) -> str:
    """Returns the command that sends this spool's results, and no others."""
    return f"paretoboard-runner upload --from {shlex.quote(spool.site)}"


class Reviews:
    """Tracks a contributor's results until the site's staff have approved them.

    Each result has an empty file in the spool, which is named for its id and its last known state.
    """

    def __init__(self, spool_root: Path, client: Client) -> None:
        self._client = client
        self._folder = Spool(spool_root, client.url).folder / "reviews"

    def follow(self, receipts: Iterable[dict[str, Any]]) -> None:
        """Starts to track those of the uploaded results that await review."""
        for receipt in receipts:
            if receipt.get("pending"):
                # The site has the result by now, so a full disk must not look like a failure.
                with contextlib.suppress(OSError):
                    self._folder.mkdir(parents=True, exist_ok=True)
                    (self._folder / f"{UUID(receipt['id'])}.pending").touch()

    def pending_count(self) -> int:
        return len(list(self._folder.glob("*.pending")))

    def fetch_updates(self) -> Iterator[str]:
        """Asks the site, and yields a line for each result whose state has changed.

        A rejected result is still tracked, because staff can undo a rejection.
        """
        marker_files = {path.stem: path for path in sorted(self._folder.glob("*.*"))}
        ids = list(marker_files)
        for start in range(0, len(ids), _IDS_PER_REQUEST):
            id_list = ",".join(ids[start : start + _IDS_PER_REQUEST])
            try:
                rows = self._client.get(f"contributions/?id={id_list}")["results"]
            except RunnerError as error:
                yield f"warning: Can't ask how the reviews went. {error}"
                return
            for row in rows:
                path = marker_files[row["id"]]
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
        label = f"{row['id']} ({row['model']} on {row['hardware']})"
        if row["state"] == "rejected":
            return _describe_rejection(label, row["rejected_because"])
        if row["state"] == "pending":
            return f"The site's staff took back their rejection of {label}. It is awaiting review."
        visibility = "It is private." if row["private"] else "It is public."
        return (
            f"The site's staff approved {label}. {visibility} See {self._client.url}{row['path']}"
        )
