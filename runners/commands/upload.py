"""Upload result files, or else the spooled results that are for this site or for none."""

from __future__ import annotations

import argparse
from pathlib import Path

from runners.commands.flags import add_public_argument
from runners.errors import RunnerError
from runners.home import runner_home
from runners.terminal import format_result_count, say
from runners.uploads.client import Client, SiteUnavailableError, site_address
from runners.uploads.report import (
    Reviews,
    describe_other_spools,
    describe_receipt,
    describe_visibility,
    upload_command,
)
from runners.uploads.spool import NO_SITE, UNKNOWN_SITE, Spool, UploadSummary


def _parse_site(text: str) -> str:
    try:
        return text if text in (NO_SITE, UNKNOWN_SITE) else site_address(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a site's URL, {NO_SITE} or {UNKNOWN_SITE}"
        ) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="a JSON file with one result or an array of them, such as `run --output` writes",
    )
    parser.add_argument(
        "--from",
        dest="from_site",
        type=_parse_site,
        metavar="SITE",
        help="send the results that were spooled for this URL to the site that is set now; "
        f"`{NO_SITE}` for those made with no site, `{UNKNOWN_SITE}` for an earlier runner's",
    )
    add_public_argument(parser)


def deliver(spool: Spool, client: Client, public: bool = False) -> UploadSummary:
    """Uploads the spool's results until the site stops taking them, and prints what happened."""
    delivery = spool.deliver(client, public)
    receipts = [receipt for reply, _ in delivery.replies for receipt in reply["results"]]
    Reviews(spool.root, client).follow(receipts)
    for receipt in receipts:
        say(describe_receipt(client, receipt))
    for line in describe_visibility(client, delivery.replies):
        say(line)
    for rejection in delivery.rejections:
        say(f"error: {rejection}")
    if delivery.error:
        level = "warning" if isinstance(delivery.error, SiteUnavailableError) else "error"
        say(f"{level}: {delivery.error}")
        # A plain `upload` would also send the results that were made with no site.
        is_plain = spool.site == client.address and not Spool(spool.root, NO_SITE).waiting()
        command = "paretoboard-runner upload" if is_plain else upload_command(spool)
        if public:
            command += " --public"
        kept = format_result_count(len(spool.waiting()))
        say(f"{kept} kept in {spool.folder}. To try again: {command}")
    return delivery


def print_reviews(spool: Spool, client: Client) -> None:
    """Prints what staff have decided since the last time, and how many results still wait."""
    reviews = Reviews(spool.root, client)
    for line in reviews.fetch_updates():
        say(line)
    if count := reviews.pending_count():
        say(
            f"{format_result_count(count)} awaiting review. To ask again: paretoboard-runner doctor"
        )


def _upload_spools(own_spool: Spool, client: Client, from_site: str | None, public: bool) -> int:
    """Uploads the spooled results, and returns the exit code."""
    sites = [from_site] if from_site else [own_spool.site, NO_SITE]
    spools = [spool for site in sites if (spool := Spool(own_spool.root, site)).waiting()]
    if not spools:
        say(f"Nothing is waiting in the spool for {from_site or own_spool.site}.")
    exit_code = 0
    for spool in spools:
        delivery = deliver(spool, client, public)
        if delivery.error:
            return 1
        if delivery.rejections:
            exit_code = 1
    print_reviews(own_spool, client)
    for line in describe_other_spools(own_spool):
        say(line)
    # If the only waiting results are for other sites, a script must not see success.
    return 1 if not spools and own_spool.others() else exit_code


def _upload_file(path: Path, own_spool: Spool, client: Client, public: bool) -> bool:
    """Uploads one file, and returns whether the site took all of its results."""
    try:
        reply = client.upload(path.read_bytes(), public)
    except (RunnerError, OSError) as error:
        say(f"error: {path}: {getattr(error, 'strerror', error)}")
        return False
    receipts = reply["results"]
    Reviews(own_spool.root, client).follow(receipts)
    pending = [receipt for receipt in receipts if receipt.get("pending")]
    rejected = [receipt for receipt in receipts if receipt.get("rejected_because")]
    if "pending" in receipts[0]:
        accepted_count = len(receipts) - len(pending) - len(rejected)
        print(
            f"{path}: {format_result_count(len(pending))} awaiting review, "
            f"{accepted_count} accepted, {len(rejected)} rejected"
        )
    else:
        added = sum(receipt["created"] for receipt in receipts)
        print(f"{path}: {format_result_count(added)} added, {len(receipts) - added} stored already")
    for receipt in rejected:
        say(describe_receipt(client, receipt))
    for line in describe_visibility(client, [(reply, public)]):
        say(line)
    return not rejected


def execute(arguments: argparse.Namespace) -> int:
    client = Client.from_environment()
    if client is None:
        raise RunnerError("No site is set: set PARETOBOARD_URL and PARETOBOARD_TOKEN")
    if arguments.files and arguments.from_site:
        raise RunnerError("--from sends results from the spool, so it takes no files.")
    own_spool = Spool(runner_home() / "spool", client.url)
    if not arguments.files:
        return _upload_spools(own_spool, client, arguments.from_site, arguments.public)
    succeeded = [
        _upload_file(path, own_spool, client, arguments.public) for path in arguments.files
    ]
    return 0 if all(succeeded) else 1
