"""Reads optimum-benchmark's benchmark_report.json, which names neither model nor hardware."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, TypeVar

import msgspec

from benchmarks_site.imports.formats.base import MS_PER_UNIT, Draft, Source, trim_float

TITLE = "optimum-benchmark report"
ValueT = TypeVar("ValueT")
# These are the names of one call, for a plain model, a diffusion pipeline and text generation.
_CALLS = ("forward", "call", "generate")
_PHASES = ("prefill", "decode", "per_token", "per_step")
_PERCENTILES = ("p50", "p90", "p95", "p99")


class _Latency(msgspec.Struct):
    unit: str
    values: list[float] = []
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None


class _Throughput(msgspec.Struct):
    unit: str
    value: float


class _Target(msgspec.Struct):
    latency: _Latency | None = None
    throughput: _Throughput | None = None


def nested_json(source: Source) -> dict[str, Any]:
    """Returns the JSON as nested objects, even if it has flat keys like forward.latency.mean."""
    nested: dict[str, Any] = {}
    for path, value in source.json(dict[str, Any]).items():
        *parents, name = path.split(".", 8)
        inner = nested
        for parent in parents:
            if not isinstance(inner := inner.setdefault(parent, {}), dict):
                raise source.error(f"{parent[:40]!r} is both a value and a group of values")
        inner[name] = value
    return nested


def convert_json(source: Source, value: object, kind: type[ValueT], where: str) -> ValueT:
    """Converts decoded JSON to a type, or raises BadFileError that names `where`."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise source.error(f"{where}: {error}") from None


class _OptimumReport:
    """A report, with the measurements of each target, such as forward or prefill."""

    def __init__(self, source: Source, stated: dict[str, Any]) -> None:
        self.source, self.stated = source, stated

    def target(self, name: str) -> _Target:
        return convert_json(self.source, self.stated.get(name) or {}, _Target, name)

    def times_ms(self, name: str) -> tuple[dict[str, float], list[float]]:
        """Returns a target's statistics and its samples. Both are empty if it was not timed."""
        if (latency := self.target(name).latency) is None:
            return {}, []
        if (scale := MS_PER_UNIT.get(latency.unit.lower())) is None:
            raise self.source.error(f"{name}: {latency.unit[:20]!r} is not one of ns, us, ms and s")
        stated = {key: getattr(latency, key) for key in ("mean", *_PERCENTILES)}
        statistics = {key: trim_float(value * scale) for key, value in stated.items() if value}
        if not all(0 <= value <= 1e18 for value in (*statistics.values(), *latency.values)):
            raise self.source.error(f"{name}: a latency is negative, or not a finite number")
        samples_ms = [trim_float(value * scale) for value in latency.values]
        return ({"mean": fmean(samples_ms)} if samples_ms else {}) | statistics, samples_ms

    def mean_ms(self, name: str) -> float | None:
        return self.times_ms(name)[0].get("mean")


def _add_call_figures(report: _OptimumReport, name: str, draft: Draft) -> None:
    statistics, samples_ms = report.times_ms(name)
    if samples_ms:
        load_ms = report.mean_ms("load_model") or report.mean_ms("load")
        run = {
            "samples_ms": samples_ms,
            "load_s": load_ms and trim_float(load_ms / 1e3),
            "first_call_ms": report.mean_ms(f"first_{name}"),
        }
        draft.fields["runs"] = [{key: value for key, value in run.items() if value}]
        # The tool interpolates percentiles however few the samples, so the site computes its own.
        stated = {f"stated_{key}_ms": statistics[key] for key in _PERCENTILES if key in statistics}
        draft.fields["environment"] |= stated
    else:
        draft.fields |= {f"latency_{key}_ms": ms for key, ms in statistics.items() if key != "p95"}
    throughput = report.target(name).throughput
    # Generation's throughput may count tokens, whatever its unit says.
    if name != "generate" and throughput and throughput.unit.lower() in ("samples/s", "images/s"):
        draft.fields["throughput_per_s"] = throughput.value
        # The tool divides the batch by the mean latency.
        batch = throughput.value * statistics["mean"] / 1e3
        if 0.5 < batch < 1e7 and abs(batch - round(batch)) < 0.01:
            draft.hints["batch"] = str(round(batch))


def report_draft(source: Source, stated: dict[str, Any]) -> Draft:
    """Returns a draft with the figures in a report."""
    report = _OptimumReport(source, stated)
    phases_ms = {name: ms for name in _PHASES if (ms := report.mean_ms(name))}
    environment = {f"{name}_mean_ms": ms for name, ms in phases_ms.items()}
    draft = Draft(source.place(), {"environment": environment})
    if name := next((name for name in _CALLS if report.mean_ms(name)), None):
        _add_call_figures(report, name, draft)
    elif "prefill" in phases_ms and "decode" in phases_ms:
        draft.fields["latency_mean_ms"] = trim_float(phases_ms["prefill"] + phases_ms["decode"])
    else:
        raise source.no_timings(
            "It needs the latency of forward, call or generate, or of both prefill and decode, "
            "from the inference scenario with latency tracked."
        )
    if "decode" in phases_ms:
        draft.notes.append(
            "Latency is of a whole generation, prefill and decode. Items are prompts."
        )
    return draft


def detect(source: Source) -> bool:
    names = (*_CALLS, "prefill", "load", "load_model", "overall")
    return source.is_json and any(
        source.has(f'"{name}"', '"latency"', '"memory"') or source.has(f'"{name}.latency.unit"')
        for name in names
    )


def read(source: Source) -> Iterator[Draft]:
    yield report_draft(source, nested_json(source))
