"""Builds a snapshot's zip. It reads nothing that can have changed since the chart was frozen."""

import hashlib
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import msgspec
from django.core.files import File
from django.template.loader import render_to_string

from benchmarks_site.jobs.chores import Finish
from benchmarks_site.jobs.storage import store_upload
from benchmarks_site.reports.exports import markdown
from benchmarks_site.reports.exports.chart import DRAWING_SCRIPT
from benchmarks_site.reports.exports.figure import draw_figure
from benchmarks_site.snapshots import raw_data
from benchmarks_site.snapshots.citing import bibtex
from benchmarks_site.snapshots.frozen import Frozen, thaw
from benchmarks_site.snapshots.models import Snapshot


def _json(value: object) -> list[bytes]:
    return [msgspec.json.format(msgspec.json.encode(value)), b"\n"]


def _prices(frozen: Frozen) -> list[bytes]:
    used = [
        {"result_id": point.result_id, "hardware": point.hardware}
        | msgspec.structs.asdict(point.price)
        for point in frozen.points
        if point.price
    ]
    return _json({"assumptions": frozen.assumptions, "prices": used})


def _readme(snapshot: Snapshot, frozen: Frozen) -> str:
    names = {"title": markdown.escape(snapshot.title), "model": markdown.escape(frozen.model)}
    return render_to_string("snapshots/README.md", {"snapshot": snapshot, "frozen": frozen} | names)


def _contents(snapshot: Snapshot, frozen: Frozen) -> Iterator[tuple[str, Iterable[bytes]]]:
    yield "README.md", [_readme(snapshot, frozen).encode()]
    yield "citation.bib", [bibtex(snapshot, frozen.url, snapshot.created_at.date()).encode()]
    for name, text in frozen.texts.items():
        yield name, [text.encode()]
    for format in ("pdf", "svg", "png"):
        yield f"figure.{format}", [draw_figure(frozen.figure, format)]
    yield "figure.json", _json(frozen.figure)
    yield "redraw.py", [DRAWING_SCRIPT.read_bytes()]
    yield "samples.json", raw_data.samples(frozen.result_ids)
    yield "environments.json", raw_data.environments(frozen.result_ids)
    yield "prices.json", _prices(frozen)


def _add(
    archive: ZipFile, snapshot: Snapshot, name: str, chunks: Iterable[bytes]
) -> dict[str, object]:
    """Returns its entry in the manifest."""
    member = ZipInfo(name, snapshot.created_at.timetuple()[:6])
    member.compress_type, member.external_attr = ZIP_DEFLATED, 0o100644 << 16
    digest = hashlib.sha256()
    # Its size is not known beforehand, and may pass 2 GiB.
    with archive.open(member, "w", force_zip64=name == "samples.json") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    return {"path": name, "sha256": digest.hexdigest(), "size_bytes": member.file_size}


def build(snapshot: Snapshot, folder: Path) -> Finish:
    frozen = thaw(snapshot.document)
    with ZipFile(path := folder / "bundle.zip", "w") as archive:
        manifest = {
            "format_version": frozen.format_version,
            "id": snapshot.uuid,
            "title": snapshot.title,
            "url": frozen.url,
            "created_at": snapshot.created_at,
            "release": frozen.release,
            # Another version may place a label or a pixel differently.
            "drawn_with": f"matplotlib {version('matplotlib')}",
            "query": frozen.query,
            "files": [_add(archive, snapshot, *entry) for entry in _contents(snapshot, frozen)],
        }
        _add(archive, snapshot, "manifest.json", _json(manifest))
    with path.open("rb") as file:
        stored = store_upload(File(file))
    return lambda: snapshot.files.add(stored)


def fail(snapshot: Snapshot, reason: str) -> None:
    Snapshot.objects.filter(pk=snapshot.pk).update(state=Snapshot.State.FAILED, reason=reason)


def retry_failed() -> None:
    """Its address may be in print already, so a full disk must not be the end of it."""
    failed = Snapshot.objects.filter(state=Snapshot.State.FAILED, withdrawn_at=None)
    failed.update(state=Snapshot.State.PENDING, tries=0, reason="", taken_until=None)
