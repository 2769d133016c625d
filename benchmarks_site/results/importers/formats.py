"""Every format that can be imported. A name is the tool's, and then which of its files."""

from benchmarks_site.results.importers import (
    mlperf_summary,
    mlperf_system,
    mlperf_table,
    mvncprofile,
    onnxruntime_perf,
    onnxruntime_profile,
    openvino_counters,
    openvino_log,
    openvino_report,
    optimum_benchmark,
    optimum_report,
    own_csv,
    own_prices,
    tegrastats,
    timm_accuracy,
    timm_benchmark,
    trtexec_log,
    trtexec_profile,
    trtexec_times,
    tvm_debug,
    vela_layers,
    vela_log,
    vela_summary,
)
from benchmarks_site.results.importers.base import Importer, Source
from benchmarks_site.tabular.errors import NotOursError

# The first to detect a file reads it. Our own come first, as their cells may quote any log.
# Supplements are applied in this order too, so a power log goes last.
FORMATS: dict[str, Importer] = {
    "prices": own_prices,
    "csv": own_csv,
    "trtexec-log": trtexec_log,
    "trtexec-times": trtexec_times,
    "trtexec-profile": trtexec_profile,
    "openvino-log": openvino_log,
    "openvino-report": openvino_report,
    "openvino-counters": openvino_counters,
    "mvncprofile": mvncprofile,
    "tvm": tvm_debug,
    "onnxruntime-perf": onnxruntime_perf,
    "onnxruntime-profile": onnxruntime_profile,
    "vela-summary": vela_summary,
    "vela-log": vela_log,
    "vela-layers": vela_layers,
    "optimum-benchmark": optimum_benchmark,
    "optimum-report": optimum_report,
    "timm": timm_benchmark,
    "timm-accuracy": timm_accuracy,
    "mlperf-summary": mlperf_summary,
    "mlperf-system": mlperf_system,
    "mlperf-table": mlperf_table,
    "tegrastats": tegrastats,
}


def tool_of(format_name: str) -> str:
    return format_name.partition("-")[0]


def detect_format(source: Source, wanted: str | None = None) -> str:
    """`wanted` is a format, or a tool that has several."""
    names = [name for name in FORMATS if wanted in (None, name, tool_of(name))]
    for name in names:
        if FORMATS[name].detect(source):
            return name
    if wanted:
        return names[0]
    if not source.text.strip():
        raise NotOursError(f"{source.name}: the file is empty")
    raise NotOursError(
        f"{source.name}: this is in no format that can be imported, or holds no timings. A table "
        "needs a header row with model, hardware and a figure such as latency_mean_ms"
    )
