"""Tells a feed's format from its content, and reads it.

Each family of feeds has its reader in a module of this package. No reader needs the database.
"""

import gzip
import re
import zlib
from collections.abc import Callable
from io import BytesIO

import msgspec
import yaml

from benchmarks_site.imports.tables.table import has_columns
from benchmarks_site.imports.tables.text import BadFileError, NotImportableError, decode_text
from benchmarks_site.price_updates.feeds import Feed
from benchmarks_site.price_updates.readers import aws, azure, gcp, gpu_price_feed, skypilot

MAX_FEED_BYTES = 32 * 2**20
Reader = Callable[[str, str], Feed]
# Each JSON format has a key that the others lack.
_JSON_READERS: dict[str, Reader] = {
    '"hawkFilePublicationDate"': aws.read_on_demand,
    '"valueColumns"': aws.read_spot,
    '"Items"': azure.read_retail_prices,
    '"gpu_key"': gpu_price_feed.read_snapshot,
    '"cheapest"': gpu_price_feed.read_history,
}
_TABLE_READERS: dict[tuple[str, ...], Reader] = {
    skypilot.HEADER: skypilot.read,
    tuple(azure.TABLE.required): azure.read_table,
    tuple(gcp.TABLE.required): gcp.read_table,
}


def unpack(data: bytes, name: str) -> str:
    """Returns a feed's text. AWS sends its feed gzipped, whatever the client asks for."""
    if data.startswith(b"\x1f\x8b") and len(data) <= MAX_FEED_BYTES:
        try:
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(MAX_FEED_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise BadFileError(f"{name}: its gzip data is damaged or cut short") from None
    if len(data) > MAX_FEED_BYTES:
        raise BadFileError(f"{name}: it is larger than the limit of {MAX_FEED_BYTES // 2**20} MiB")
    return decode_text(data, name, [])


def _find_reader(name: str, text: str) -> Reader:
    start = text.lstrip()[:1]
    if not start:
        raise BadFileError(f"{name}: it is empty")
    if start == "<":
        raise BadFileError(f"{name}: it is a web page, not a price feed")
    if start in "{[":
        for key, reader in _JSON_READERS.items():
            if key in text:
                return reader
        # Raises if it is cut short, since it may have been a feed.
        msgspec.json.Decoder(msgspec.Raw).decode_lines(text)
    elif re.search(r"(?m)^compute:", text):
        return gcp.read_pricing
    for columns, reader in _TABLE_READERS.items():
        if has_columns(text, *columns):
            if len(text.strip().splitlines()) == 1:
                raise BadFileError(f"{name}: it has a header, but no rows")
            return reader
    if has_columns(text, "instance", "gpu_model", "gpu_count"):
        # It is kept beside AWS's feeds, which name no GPUs. instances.py has those facts.
        return lambda name, text: Feed("gpu-list")
    raise NotImportableError(f"{name}: it is not a feed of rental prices in a known format")


def read_feed(name: str, text: str) -> Feed:
    """Returns the feed that this text holds.

    Raises NotImportableError for a file of another kind, and BadFileError for a damaged feed.
    """
    try:
        feed = _find_reader(name, text)(name, text)
    except msgspec.ValidationError as error:
        raise BadFileError(
            f"{name}: it is incomplete, or its layout has changed: {error}"
        ) from None
    except (msgspec.DecodeError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise BadFileError(f"{name}: it is damaged or cut short: {cause}") from None
    except (ValueError, OverflowError, OSError) as error:
        raise BadFileError(f"{name}: {error}") from None
    if not (feed.listings or feed.left_out or feed.format == "gpu-list"):
        raise BadFileError(f"{name}: it lists no prices")
    feed.name = name
    return feed
