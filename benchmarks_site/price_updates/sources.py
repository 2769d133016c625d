"""Downloads price feeds or reads saved copies of them, and gives each feed a date."""

import datetime
import http.client
import re
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from itertools import islice
from pathlib import Path
from urllib.parse import quote, urlsplit

import msgspec
from django.conf import settings
from django.utils import timezone

from benchmarks_site.imports.tables.text import BadFileError, NotImportableError
from benchmarks_site.price_updates.feeds import Feed, RefreshError
from benchmarks_site.price_updates.readers import MAX_FEED_BYTES, azure, read_feed, unpack
from runners import __version__

READ_TIMEOUT_S = 30
DOWNLOAD_TIMEOUT_S = 180
MAX_PAGES = 100
MAX_FILES = 200
# Copying a file changes its time, so that time is only the latest that its prices can be from.
ASSUMED_AGE = datetime.timedelta(days=180)
_EARLIEST_DATE = datetime.date(2006, 1, 1)
_FEED_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".yml", ".yaml", ".gz"}
_SKYPILOT = "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8"


def _azure_url() -> str | None:
    """Returns the query for the chosen Azure regions, or None if none is chosen."""
    # Unlike AWS's and GCP's, Azure's regions have no dash in their names.
    regions = [f"armRegionName eq '{name}'" for name in settings.PRICE_REGIONS if name.isalnum()]
    query = "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and ({})"
    address = "https://prices.azure.com/api/retail/prices?$filter="
    return address + quote(query.format(" or ".join(regions))) if regions else None


def source_urls() -> dict[str, str]:
    """Returns each source's URL by name, after applying PARETOBOARD_PRICE_SOURCES."""
    defaults = {
        "skypilot-aws": f"{_SKYPILOT}/aws/vms.csv",
        "aws": "https://b0.p.awsstatic.com/pricing/2.0/meteredUnitMaps/ec2/USD/current/"
        "ec2-ondemand-without-sec-sel/US%20East%20%28N.%20Virginia%29/Linux/index.json",
        "skypilot-gcp": f"{_SKYPILOT}/gcp/vms.csv",
        "gcp": "https://raw.githubusercontent.com/Cyclenerd/google-cloud-pricing-cost-calculator/"
        "master/pricing.yml",
        "azure": _azure_url(),
        "gpu-price-feed": "https://raw.githubusercontent.com/toolshedlabs-hash/gpu-price-feed/"
        "main/data/prices.json",
    }
    overrides = dict(settings.PRICE_SOURCES)
    if "all" in overrides:
        defaults = {}
    return {name: address for name, address in (defaults | overrides).items() if address}


def redact_url(address: str) -> str:
    """Returns a URL without its credentials and query, which could hold a mirror's secret."""
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _download(name: str, address: str, deadline_s: float) -> tuple[str, datetime.date]:
    """Returns the text, and the day that the server says it was last changed, or else today."""
    request = urllib.request.Request(address, headers={"User-Agent": f"paretoboard/{__version__}"})
    data = bytearray()
    try:
        with urllib.request.urlopen(request, timeout=READ_TIMEOUT_S) as reply:
            while len(data) <= MAX_FEED_BYTES and (chunk := reply.read1(2**16)):
                data += chunk
                if time.monotonic() > deadline_s:
                    raise BadFileError(f"{name}: it took longer than {DOWNLOAD_TIMEOUT_S} seconds")
            if reply.status != 200 or (reply.length and len(data) <= MAX_FEED_BYTES):
                raise BadFileError(f"{name}: the download was cut short")
            modified = reply.headers["Last-Modified"]
            date = parsedate_to_datetime(modified).date() if modified else datetime.date.max
    except urllib.error.HTTPError as error:
        error.close()
        raise BadFileError(f"{name}: the server answered with error {error.code}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise BadFileError(f"{name}: it could not be downloaded: {cause}") from None
    return unpack(bytes(data), name), min(date, timezone.localdate())


def _join_azure_pages(name: str, address: str, text: str, deadline_s: float) -> str:
    """Downloads the remaining pages of Azure's reply, and returns all of them as one."""
    joined, origin = azure.Page([]), urlsplit(address)
    for _ in range(MAX_PAGES):
        try:
            page = msgspec.json.decode(text, type=azure.Page)
            link = urlsplit(page.next_page_link or address)
        except (msgspec.DecodeError, ValueError) as error:
            raise BadFileError(f"{name}: a page is damaged or cut short: {error}") from None
        joined.items += page.items
        if not page.next_page_link:
            return msgspec.json.encode(joined).decode()
        if link.hostname != origin.hostname:
            raise BadFileError(f"{name}: its next page is on another host")
        # A reply chooses the page, but never the server or the protocol.
        following = origin._replace(path=link.path, query=link.query.replace(" ", "%20"))
        text, _date = _download(name, following.geturl(), deadline_s)
    raise BadFileError(f"{name}: it has more than {MAX_PAGES} pages")


def _check_date(feed: Feed) -> None:
    tomorrow = timezone.localdate() + datetime.timedelta(days=1)
    if feed.date and not _EARLIEST_DATE <= feed.date <= tomorrow:
        raise BadFileError(f"{feed.name}: its date, {feed.date}, is in the future or too long ago")


def _download_feed(name: str, address: str) -> Feed:
    deadline_s = time.monotonic() + DOWNLOAD_TIMEOUT_S
    text, date = _download(name, address, deadline_s)
    if '"NextPageLink"' in text:
        text = _join_azure_pages(name, address, text, deadline_s)
    feed = read_feed(name, text)
    if not text.rstrip(" ").endswith(("\n", "}")):
        raise BadFileError(f"{name}: it ends in the middle of a line")
    if not feed.listings:
        raise BadFileError(f"{name}: it lists no prices that can be used")
    feed.date, feed.citation = feed.date or date, redact_url(address)
    _check_date(feed)
    return feed


def download_feeds() -> list[Feed]:
    """Downloads every source. It goes on after a failure, so that the error names them all."""
    feeds, failures = [], []
    for name, address in source_urls().items():
        try:
            feeds.append(_download_feed(name, address))
        except BadFileError as error:
            failures.append(str(error))
    if failures or not feeds:
        raise RefreshError(
            "\n".join(failures) or "PARETOBOARD_PRICE_SOURCES turns off every source."
        )
    return feeds


def _date_in_name(path: Path) -> datetime.date | None:
    for name in (path.name, path.parent.name):
        if found := re.search(r"(?<!\d)20\d\d-\d\d-\d\d(?!\d)", name):
            try:
                return datetime.date.fromisoformat(found[0])
            except ValueError:
                raise BadFileError(f"{path}: {found[0]} in its name is not a date") from None
    return None


def _read_file(path: Path, name: str, dates: Mapping[str, datetime.date]) -> Feed:
    try:
        with path.open("rb") as file:
            feed = read_feed(name, unpack(file.read(MAX_FEED_BYTES + 1), name))
        modified = datetime.datetime.fromtimestamp(path.stat().st_mtime, datetime.UTC).date()
    except OSError as error:
        raise BadFileError(f"{name}: {error.strerror}") from None
    stated = dates.get(name) or dates.get(path.name)
    feed.date = feed.date or stated or _date_in_name(path) or dates.get("")
    if feed.date is None:
        feed.date = max(min(modified, timezone.localdate()) - ASSUMED_AGE, _EARLIEST_DATE)
        feed.is_date_assumed = True
    feed.citation = f"A saved copy of a public price feed, {path.name}"
    _check_date(feed)
    return feed


def read_saved_feeds(
    location: Path, dates: Mapping[str, datetime.date], notices: list[str]
) -> list[Feed]:
    """Reads a file, or every feed under a folder. `dates` is by file name, with "" for the rest."""
    files = {location.name: location}
    if is_folder := location.is_dir():
        found = ((path.relative_to(location).as_posix(), path) for path in location.rglob("*"))
        visible = (pair for pair in found if "/." not in f"/{pair[0]}" and pair[1].is_file())
        files = dict(sorted(islice(visible, MAX_FILES + 1)))
    if len(files) > MAX_FILES:
        raise RefreshError(f"{location}: it has more than {MAX_FILES} files")
    if unknown := set(dates) - {"", *files, *(path.name for path in files.values())}:
        raise RefreshError(f"--date names {min(unknown)}, which is not one of the files")
    feeds, failures = [], []
    for name, path in files.items():
        try:
            feed = _read_file(path, name, dates)
        except BadFileError as error:
            is_unrelated = (
                isinstance(error, NotImportableError) or path.suffix.lower() not in _FEED_SUFFIXES
            )
            if is_folder and is_unrelated:
                notices.append(f"Passed over {error}")
            else:
                failures.append(str(error))
            continue
        if feed.format == "gpu-list":
            notices.append(f"Passed over {name}: it lists instances' GPUs, and has no prices")
        else:
            feeds.append(feed)
    if failures or (is_folder and not feeds):
        raise RefreshError("\n".join(failures) or f"{location}: it holds no feed of rental prices")
    return feeds
