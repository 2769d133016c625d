"""Gives each series its options as JSON and a key made from them, and turns notes into codes.

The old text of the options was ambiguous, so they are read from the stored documents. A series
that mixed several sets of options is split. This runs in a transaction of its own, because
PostgreSQL alters no table while checks on its rows are pending.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

# Older SQLite takes 999 parameters in a query.
BATCH_SIZE = 900
KEY_FIELDS = (
    *("variant", "units", "runtime", "precision", "batch", "suite", "scenario", "concurrency"),
    *("rate_per_s", "timing_scope", "options", "is_estimate"),
)
NOTE_CODES = {
    "No input shape was stated, so the model's usual one is assumed.": "shape_assumed",
    "Outputs are unchecked.": "outputs_unchecked",
    "The weights are random, not trained.": "random_weights",
    "No kernel was tuned, so this may be far slower than the runtime can be.": "untuned",
    "Some kernels were left untuned.": "partly_tuned",
    "Part of the model ran somewhere other than on the device asked for.": "partial_fallback",
    "The runtime's own tool timed the calls, not our loop.": "self_timed",
    "It was quantised on seeded data, not on real samples.": "seeded_calibration",
    "Latency comes from the samples, not from the stated figures.": "latency_from_samples",
    "Latency is derived: batch ÷ the stated throughput of a synchronous run.": "latency_derived",
    "Throughput is derived: batch ÷ the stated mean latency.": "throughput_derived",
    "No batch axis; one call counts as one item.": "no_batch_axis",
    "Result not verified by MLCommons Association.": "mlperf_unverified",
    "The MLPerf name and logo are registered and unregistered trademarks of MLCommons "
    "Association in the United States and other countries. All rights reserved. "
    "Unauthorized use strictly prohibited. See www.mlcommons.org for more information.": (
        "mlperf_legend"
    ),
}
Pairs = tuple[tuple[str, str], ...]


class StoredDocument(msgspec.Struct):
    precision: str
    precision_requested: str | None = None
    options: dict[str, Any] = {}


def in_batches(rows: Any) -> Iterator[list[Any]]:
    """Pages by primary key, so that no cursor is open while rows are changed."""
    last_pk = 0
    while batch := list(rows.filter(pk__gt=last_pk).order_by("pk")[:BATCH_SIZE]):
        last_pk = batch[-1].pk
        yield batch


def spell(value: object) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def options_of(packed_document: bytes | memoryview, quantization: str) -> Pairs:
    document = msgspec.json.decode(zlib.decompress(packed_document), type=StoredDocument)
    options = {name: spell(value) for name, value in document.options.items()}
    if document.precision_requested not in (None, document.precision):
        options["requested"] = str(document.precision_requested)
    if quantization == "dynamic":
        options["quantization"] = quantization
    return tuple(sorted(options.items()))


def set_options(series: Any, options: Pairs) -> None:
    series.options = dict(options)
    filled = {name: value for name in KEY_FIELDS if (value := getattr(series, name))}
    series.key = hashlib.sha256(msgspec.json.encode(filled, order="sorted")).hexdigest()


def point_at_newest(series: Any, results: Any) -> None:
    newest = results.filter(series=series.pk).order_by("-measured_at", "-pk")
    standing, valid = (
        newest.exclude(shipped=True, retracted_at__isnull=False),
        newest.filter(status="ok"),
    )
    series.latest = standing.first() or newest.first()
    series.latest_valid = valid.filter(disturbed=False).first() or valid.first()
    series.rerun_at = newest.first().measured_at if standing.count() > 1 else None
    series.save()


def split(apps: Apps, series: Any, result_ids: dict[Pairs, list[int]]) -> None:
    """Leaves the series its first set of options, and moves the other results to new series."""
    results = apps.get_model("results", "Result").objects
    # Verdicts that compared unlike results have to be made again.
    observations = apps.get_model("history", "Observation").objects
    observations.filter(result__series=series.pk).update(is_due=True)
    for options, ids in list(result_ids.items())[1:]:
        other = type(series).objects.get(pk=series.pk)
        other.pk = None
        set_options(other, options)
        other.save(force_insert=True)
        for start in range(0, len(ids), BATCH_SIZE):
            results.filter(pk__in=ids[start : start + BATCH_SIZE]).update(series=other.pk)
        point_at_newest(other, results)
    point_at_newest(series, results)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def convert_options(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    # A series with no options keeps its key. Those that a split adds are already converted.
    series_model: Any = apps.get_model("results", "Series")
    stored = series_model.objects.exclude(options_text="")
    last_pk = stored.order_by("pk").values_list("pk", flat=True).last() or 0
    payloads = apps.get_model("results", "Payload").objects
    for batch in in_batches(stored.filter(pk__lte=last_pk)):
        found = defaultdict[int, dict[Pairs, list[int]]](dict)
        documents = payloads.filter(result__series__in=[series.pk for series in batch]).values_list(
            "pk", "result__series", "document", "result__quantization"
        )
        for pk, series_id, document, quantization in documents.iterator(chunk_size=100):
            found[series_id].setdefault(options_of(document, quantization), []).append(pk)
        for series in batch:
            # The oldest result's options come first.
            result_ids = dict(sorted(found[series.pk].items(), key=lambda item: min(item[1])))
            # A merge of hardware can leave a series with no results for a while.
            parts = (part.partition("=") for part in series.options_text.split(";"))
            set_options(series, next(iter(result_ids), tuple((n, v) for n, _, v in parts)))
            if len(result_ids) > 1:
                split(apps, series, result_ids)
        # bulk_update would take several times as long as all the rest.
        with schema_editor.connection.cursor() as cursor:
            cursor.executemany(
                'UPDATE results_series SET options = %s, "key" = %s WHERE id = %s',
                [(as_json(series.options), series.key, series.pk) for series in batch],
            )


def convert_notes(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    results = apps.get_model("results", "Result").objects
    for batch in in_batches(results.values_list("pk", "notes", named=True)):
        changes = [
            (as_json([{"code": NOTE_CODES[n]} if n in NOTE_CODES else n for n in notes]), pk)
            for pk, notes in batch
            if not NOTE_CODES.keys().isdisjoint(notes)
        ]
        with schema_editor.connection.cursor() as cursor:
            cursor.executemany("UPDATE results_result SET notes = %s WHERE id = %s", changes)


class Migration(migrations.Migration):
    dependencies = [("results", "0006_options_and_metrics"), ("history", "0002_quick_lists")]

    operations = [migrations.RunPython(convert_options), migrations.RunPython(convert_notes)]
