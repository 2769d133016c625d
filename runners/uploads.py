"""Tells the user what became of their results: who can see them, and which are still waiting."""

from __future__ import annotations

import shlex
from typing import Any, Iterable, Iterator

from runners.client import Client
from runners.spool import NO_SITE, UNKNOWN_SITE, Spool
from runners.terminal import count_results


def describe_receipt(client: Client, receipt: dict[str, Any]) -> str:
    if receipt.get("pending"):
        return f"Sent {receipt['id']}, which is awaiting review by the site's staff."
    if reason := receipt.get("rejected_because"):
        return describe_rejection(receipt["id"], reason)
    if "pending" in receipt:
        return f"The site has accepted {receipt['id']} already."
    return f"Uploaded {client.url}/results/{receipt['id']}/"


def describe_rejection(result_id: str, reason: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in reason)
    return f"The site's staff rejected {result_id}: {printable}"


def _describe_visibility(client: Client, reply: dict[str, Any], public: bool) -> Iterator[str]:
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
        how = (
            "--public changed nothing, because the site had this name already."
            if public
            else "A new name is private unless its first upload to this site has --public."
        )
        yield (
            f"{model['name']} is private: sign in to see its results. {how}\n"
            f"To publish it, staff press Publish at {client.url}{model['path']}"
        )


def describe_visibility(
    client: Client, replies: Iterable[tuple[dict[str, Any], bool]]
) -> list[str]:
    """Says once for each model who can see it. Each reply comes with whether --public was given."""
    lines = (
        line for reply, public in replies for line in _describe_visibility(client, reply, public)
    )
    return list(dict.fromkeys(lines))


def describe_other_spools(spool: Spool) -> Iterator[str]:
    """Says which results are not for this spool's site, and gives the command that sends them."""
    for other in spool.others():
        whose = {
            NO_SITE: "made with no site set",
            UNKNOWN_SITE: "from an earlier runner, which did not record its site",
        }.get(other.site, f"for {other.site}")
        target = "the site in PARETOBOARD_URL" if spool.site == NO_SITE else spool.site
        yield (
            f"The spool keeps {count_results(len(other.waiting()))} {whose}. "
            f"To send to {target}: {upload_command(other)}"
        )


def upload_command(spool: Spool) -> str:
    """Returns the command that sends this spool's results, and no others."""
    return f"paretoboard-runner upload --from {shlex.quote(spool.site)}"
