"""Tries each stated limit, at it and one past it, and the worst shapes of input within them.

The server's memory and CPU time are capped, and it must still answer after each case. The numbers
are copied from the docs, and not imported, so that this notices when a limit moves.
"""

import io
import json
import tempfile
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import openpyxl
from openpyxl.xml.constants import REL_NS, SHARED_STRINGS, SHEET_MAIN_NS

from bench.capped import CAP_BYTES, CAP_CPU_S, CappedSite, Reply
from bench.site import Site
from bench.synthetic import made_up_result

MIB = 2**20
# The default of 8 GiB is a setting, and would take the disk and most of the time.
MODEL_BYTES = 64 * MIB
_TABLE = b"model,hardware,latency_mean_ms\n"
_ROW = b"limited,box,3\n"
_RUN = b"Average inference time cost: 7 ms\n"
# These are the shortest texts that the other tools' importers accept as a run.
_SHORT_RUNS = {
    "trtexec": b"&&&& RUNNING TensorRT.trtexec\n[I] Latency: min = 1 ms, max = 1 ms, mean = 1 ms\n",
    "benchmark_app": b"Count: 1 iterations\nDuration: 1 ms\nLatency: 1 ms\nThroughput: 1000 FPS\n",
    "mvNCProfile": b"Detailed Per Layer Profile\nTotal inference time 1.0\n",
    "TVM": b"Execution time summary:\nmean (ms) std (ms)\n1.0 0.1\n",
    "LoadGen": b"MLPerf Results Summary\nScenario : Offline\nSamples per second: 1\n"
    b"Result is : VALID\n",
}
_VELA_RUN = b"Accelerator configuration Ethos_U55_128\n"


@dataclass(frozen=True)
class LimitCase:
    """Holds one request, and the reply that it must get. The tests run the cheap cases."""

    name: str
    send: Callable[[CappedSite], Reply]
    # If there is no status, the request must succeed.
    status: int | None = None
    expected_text: str = ""
    is_cheap: bool = False

    def problem(self, site: CappedSite) -> str | None:
        """Sends the request, and returns what went wrong, or None if nothing did."""
        reply = self.send(site)
        has_status = reply.status == self.status if self.status else reply.status < 400
        if not has_status or self.expected_text not in reply.text:
            return f"{self.name} gave {reply.status}: {reply.text[:400]}"
        if site.get("results/?page_size=1").status != 200:
            return f"The site did not answer after {self.name}"
        return None


def _limit(
    name: str,
    maximum: int,
    send: Callable[[CappedSite, int], Reply],
    status: int,
    expected_text: str,
    *,
    is_cheap: bool = True,
) -> Iterator[LimitCase]:
    """Yields a case at the limit, which must work, and one past it, which must be refused."""
    yield LimitCase(f"{name}: {maximum:,}", lambda site: send(site, maximum), is_cheap=is_cheap)
    yield LimitCase(
        f"{name}: {maximum + 1:,}",
        lambda site: send(site, maximum + 1),
        status,
        expected_text,
        is_cheap,
    )


def _result(model: str = "limited", configuration: int = 0, **fields: object) -> dict[str, Any]:
    return made_up_result(model, configuration, [1.5]) | fields


def _upload(site: CappedSite, **fields: Any) -> Reply:
    return site.post("results/", _result(**fields))


def _with_raw(name: str, value: bytes) -> bytes:
    """Returns a result with one field given as JSON text, which is cheaper than building it."""
    return json.dumps(_result() | {name: "RAW"}).encode().replace(b'"RAW"', value)


def _array(item: bytes, count: int) -> bytes:
    return b"[" + (item + b",") * (count - 1) + item + b"]"


def _post_padded(site: CappedSite, route: str, payload: object, size_bytes: int) -> Reply:
    return site.post(route, json.dumps(payload).encode().ljust(size_bytes))


def _post_repeated(site: CappedSite, item: bytes, characters: bytes, total: int) -> Reply:
    """Posts a result that repeats the item until it has `total` of these characters."""
    base = sum(map(_with_raw("extra", _array(item, 1)).count, characters))
    return site.post("results/", _with_raw("extra", _array(item, total - base + 1)))


def _upload_and_read(site: CappedSite, body: bytes, *routes: str) -> Reply:
    reply = site.post("results/", body)
    if reply.status == 201:
        result_id = json.loads(reply.text)["results"][0]["id"]
        replies = [site.request(route.format(id=result_id), None, {}) for route in routes]
        return max(replies, key=lambda reply: reply.status)
    return reply


def _many_samples(count: int) -> bytes:
    return _with_raw("runs", b'[{"samples_ms":%b}]' % _array(b"1.5", count))


def _upload_concurrently(site: CappedSite, count: int) -> Reply:
    bodies = [_with_raw("extra", _array(b'"ab"', 6_000_000)) for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        return max(pool.map(partial(site.post, "results/"), bodies), key=lambda r: r.status)


def _upload_as_contributor(site: CappedSite, count: int) -> Reply:
    payload = [_result(id=str(uuid.UUID(int=index))) for index in range(count)]
    batches = (payload[start : start + 1000] for start in range(0, count, 1000))
    return [site.post("results/", batch, site.contributor) for batch in batches][-1]


def _uploads() -> Iterator[LimitCase]:
    def sized(site: CappedSite, size_bytes: int) -> Reply:
        return _post_padded(site, "results/", _result(), size_bytes)

    def results(site: CappedSite, count: int) -> Reply:
        return site.post("results/", [_result() for _ in range(count)])

    def samples(site: CappedSite, count: int) -> Reply:
        return site.post("results/", _many_samples(count))

    def runs(site: CappedSite, count: int) -> Reply:
        return _upload(site, runs=[{"samples_ms": [1.5]}] * count)

    def nested(site: CappedSite, depth: int) -> Reply:
        return site.post("results/", _with_raw("extra", b"[" * depth + b"]" * depth))

    def containers(site: CappedSite, count: int) -> Reply:
        return _post_repeated(site, b"[]", b"[{", count)

    def values(site: CappedSite, count: int) -> Reply:
        return _post_repeated(site, b"1.5", b",", count - 1)

    yield from _limit("An upload's bytes", 32 * MIB, sized, 413, "limit of 32 MiB")
    yield from _limit("Results in an upload", 1000, results, 413, "limit is 1000")
    yield from _limit("Samples in a result", 1_000_000, samples, 400, "to 1000000")
    yield from _limit("Runs in a result", 1000, runs, 400, "number of runs")
    yield from _limit("Levels of nesting", 32, nested, 400, "more than 32 deep")
    yield from _limit("Arrays and objects", 500_000, containers, 413, "500,000 arrays")
    yield from _limit("Values", 8_000_000, values, 413, "8,000,000 values", is_cheap=False)
    yield from _limit(
        "A name's characters", 200, lambda s, n: _upload(s, model="m" * n), 400, "than 200"
    )
    yield from _limit(
        "A text's characters", 4000, lambda s, n: _upload(s, source="s" * n), 400, "than 4000"
    )
    yield from _limit(
        "Results waiting", 10_000, _upload_as_contributor, 429, "At most 10000", is_cheap=False
    )
    yield LimitCase("100,000 levels of nesting", lambda s: nested(s, 100_000), 400, "JSON", True)


def _worst_uploads() -> Iterator[LimitCase]:
    def extra(item: bytes, count: int, encoding: str = "utf-8") -> Callable[[CappedSite], Reply]:
        return lambda site: site.post(
            "results/", _with_raw("extra", _array(item, count)).decode().encode(encoding)
        )

    def whole_numbers(site: CappedSite) -> Reply:
        runs = b'[{"samples_ms":%b}]' % _array(b"1", 999_000)
        return site.post("results/", b"[%b]" % b",".join(_with_raw("runs", runs) for _ in range(8)))

    def layers(site: CappedSite, count: int) -> Reply:
        body = _with_raw("layers", _array(b'{"name":"a","time_ms":1}', count))
        return _upload_and_read(site, body, "/api/v1/results/{id}/", "/results/{id}/layers/")

    def samples(site: CappedSite) -> Reply:
        routes = ("/api/v1/results/{id}/", "/results/{id}/")
        return _upload_and_read(site, _many_samples(1_000_000), *routes)

    tiny, too_many = b"[[[[[[[[]]]]]]]]", "arrays and objects"
    yield LimitCase("32 MiB of nested arrays", extra(tiny, 1_970_000), 413, too_many, True)
    yield LimitCase("The same in UTF-16", extra(tiny, 980_000, "utf-16"), 413, too_many, True)
    yield LimitCase("Brackets in strings", extra(b'"\\\\\\"[{[{[{"', 100_000), is_cheap=True)
    yield LimitCase("32 MiB of short strings", extra(b'"ab"', 6_700_000))
    yield LimitCase("8 million samples of one digit", whole_numbers)
    yield LimitCase("A million samples, then their page", samples)
    yield from _limit("Layers, then their page", 100_000, layers, 400, "layers", is_cheap=False)
    yield LimitCase(
        "8 uploads of short strings at once", lambda site: _upload_concurrently(site, 8)
    )


def _queries() -> Iterator[LimitCase]:
    def query(start: str) -> Callable[[CappedSite, int], Reply]:
        return lambda site, number: site.get(f"{start}{number}")

    def values(site: CappedSite, count: int) -> Reply:
        return site.get("results/?batch=" + ",".join(map(str, range(1, count + 1))))

    def repeats(site: CappedSite, count: int) -> Reply:
        return site.get("pareto/?" + "&".join(["batch=1"] * count))

    def parameters(site: CappedSite, count: int) -> Reply:
        return site.get("results/?" + "&".join(["page_size=1"] * count))

    yield from _limit("Page size", 1000, query("results/?page_size="), 400, "1 to 1000")
    yield from _limit("Values of a parameter", 200, values, 400, "at most 200 values")
    yield from _limit("The same, repeated", 200, repeats, 400, "at most 200 values")
    yield from _limit("Parameters", 1000, parameters, 400, "1,000 parameters")
    plan = "plan/?model=resnet50&hardware=T4&runtime=tensorrt&batch=1"
    for name, maximum, rest in (
        ("rate", 1_000_000, "max_latency_ms=50"),
        ("max_latency_ms", 3_600_000, "rate=10"),
        ("spares", 1000, "rate=10&max_latency_ms=50"),
        ("years", 100, "rate=10&max_latency_ms=50"),
    ):
        yield from _limit(f"A plan's {name}", maximum, query(f"{plan}&{rest}&{name}="), 400, name)
    widest = "plan/?rate=1000000&max_latency_ms=3600000&spares=1000&years=100"
    yield LimitCase("A plan with all four at their limits", lambda site: site.get(widest))


def _zipped(members: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return saved.getvalue()


def _model(size_bytes: int) -> bytes:
    """Returns a model of one Relu, with a description that pads the file to this size."""
    model_input, model_output = (
        onnx.helper.make_tensor_value_info(name, 1, [1, 4]) for name in "xy"
    )
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Relu", "x", "y")], "g", [model_input], [model_output]
    )
    model = onnx.helper.make_model(graph, doc_string=" " * size_bytes)
    model.doc_string = " " * (2 * size_bytes - model.ByteSize())
    return bytes(model.SerializeToString())


def _lab() -> Iterator[LimitCase]:
    def upload(site: CappedSite, name: str, content: bytes) -> Reply:
        return site.wait_for_outcome(
            site.post_form("models/", {name: content}, name="large"), "models/"
        )

    def plain(site: CappedSite, size_bytes: int) -> Reply:
        return upload(site, "m.onnx", _model(size_bytes))

    def zipped(site: CappedSite, size_bytes: int) -> Reply:
        return upload(site, "m.zip", _zipped({"m.onnx": _model(size_bytes)}))

    def batches(site: CappedSite, count: int) -> Reply:
        return site.post("sweeps/", {"model": "resnet18", "batches": list(range(1, count + 1))})

    def sized(site: CappedSite, size_bytes: int) -> Reply:
        return _post_padded(site, "sweeps/", {"model": "resnet18"}, size_bytes)

    def devices(site: CappedSite, count: int) -> Reply:
        about = {"kind": "cuda", "index": 0, "hardware_name": "box"}
        entries = [about | {"fingerprint": str(index)} for index in range(count)]
        payload = {"schema_version": 1, "runner_version": "1", "machine": "box", "devices": entries}
        return site.post("runners/announce/", payload)

    limit = "limit of 0.0625 GiB"
    yield from _limit("A model's bytes", MODEL_BYTES, plain, 413, limit, is_cheap=False)
    yield from _limit("The same, unpacked", MODEL_BYTES, zipped, 400, limit, is_cheap=False)
    yield from _limit("A sweep's batch sizes", 32, batches, 400, "at most 32")
    yield from _limit("Any other JSON body's bytes", MIB, sized, 413, "limit of 1 MiB")
    yield from _limit("A machine's devices", 256, devices, 400, "than 256", is_cheap=False)


def _visitors() -> Iterator[LimitCase]:
    def make_snapshot(site: CappedSite, model: str, title: object = "A") -> Reply:
        return site.post_as_visitor(f"/snapshots/new/?model={model}", f"title={title}")

    def title(site: CappedSite, chars: int) -> Reply:
        return site.post("snapshots/", {"title": "t" * chars, "query": {"hardware": "T4"}})

    def points(site: CappedSite, count: int) -> Reply:
        # Each has one kind of price, or none, and so is one point or is left out.
        rented = _result("crowded", hardware={"name": "NVIDIA A10G"})
        rest = [_result("crowded", n, hardware={"name": "box"}, batch=n) for n in range(1, count)]
        for payload in (rented, rest):
            site.post("results/?public=true", payload)
        return make_snapshot(site, "crowded")

    def raw_data(site: CappedSite, sample_count: int) -> Reply:
        runs = [{"samples_ms": [1.5] * (sample_count // 3)}]
        site.post("results/?public=true", [_result("heavy", n, runs=runs) for n in range(3)])
        return make_snapshot(site, "heavy")

    def in_a_day(site: CappedSite, count: int) -> Reply:
        # Two earlier cases have made one snapshot each.
        return [make_snapshot(site, "limited&batch=1", number) for number in range(count - 2)][-1]

    def sign_in(site: CappedSite, count: int) -> Reply:
        form = f"username=nobody-{count}&password=wrong"
        return [site.post_as_visitor("/sign-in/", form) for _ in range(count)][-1]

    def without_token(site: CappedSite, size_bytes: int) -> Reply:
        return site.post("results/", bytes(size_bytes), {})

    yield from _limit("A snapshot's title", 200, title, 400, "at most 200")
    yield from _limit("A visitor's snapshot's points", 1000, points, 400, "1,000", is_cheap=False)
    yield LimitCase("Its raw data: 15.9 MiB", lambda site: raw_data(site, 2_084_000))
    yield LimitCase(
        "Its raw data: 16.1 MiB", lambda site: raw_data(site, 2_110_000), 400, "have 16"
    )
    yield from _limit("A visitor's snapshots", 20, in_a_day, 429, "Too many", is_cheap=False)
    yield from _limit("Failed sign-ins", 10, sign_in, 429, "Too many", is_cheap=False)
    yield LimitCase(
        "No token, 512 KiB", lambda s: without_token(s, MIB // 2), 401, "Writing needs", True
    )
    yield LimitCase(
        "No token, a byte more", lambda s: without_token(s, MIB // 2 + 1), 401, "needs", True
    )


def _import(site: CappedSite, files: Mapping[str, bytes], **fields: str) -> Reply:
    reply = site.post_form("imports/", files, model="limited", hardware="box", **fields)
    return site.wait_for_outcome(reply, "imports/")


def _log(size_bytes: int) -> bytes:
    """Returns a log of this size that has one run, followed by filler lines."""
    return (_RUN + (b"." * 9999 + b"\n") * (size_bytes // 10_000 + 1))[:size_bytes]


def _workbook(rows_xml: bytes, stored_text: bytes = b"") -> bytes:
    """Returns a workbook with a header, one result, and then these rows.

    The rows' cells can refer to `stored_text`, which is the only shared string.
    """
    book = openpyxl.Workbook()
    for row in (["model", "hardware", "latency_mean_ms", "remark"], ["limited", "box", 3]):
        book.worksheets[0].append(row)
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    strings = b'<sst xmlns="%b"><si><t>%b</t></si></sst>' % (SHEET_MAIN_NS.encode(), stored_text)
    members["xl/strings.xml"] = strings
    entry = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/>'.encode()
    link = f'<Relationship Id="s" Type="{REL_NS}/sharedStrings" Target="strings.xml"/>'.encode()
    for name, end, more in (
        ("xl/worksheets/sheet1.xml", b"</sheetData>", rows_xml),
        ("[Content_Types].xml", b"</Types>", entry),
        ("xl/_rels/workbook.xml.rels", b"</Relationships>", link),
    ):
        members[name] = members[name].replace(end, more + end)
    return _zipped(members)


def _imports() -> Iterator[LimitCase]:
    def one(name: str, make: Callable[[int], bytes]) -> Callable[[CappedSite, int], Reply]:
        return lambda site, number: _import(site, {name: make(number)})

    def files(count: int) -> dict[str, bytes]:
        return {"a/a.csv": _TABLE + _ROW} | {f"a/{n}.txt": b"." for n in range(count - 1)}

    def text(site: CappedSite, size_bytes: int) -> Reply:
        return _import(site, {}, text=_log(size_bytes).decode())

    def rows(count: int) -> bytes:
        return _TABLE + b"".join(b"limited,box,%d\n" % (n + 1) for n in range(count))

    def cell(chars: int) -> bytes:
        return _TABLE.replace(b"\n", b",remark\n") + _ROW.replace(b"\n", b"," + b"r" * chars)

    def layers(count: int) -> bytes:
        return _array(b'{"name":"a","timeMs":1,"averageMs":1,"percentage":1}', count)

    def beside_a_layer(item: bytes, count: int) -> bytes:
        """Returns a profile with this array. The rest has three containers and four values."""
        return layers(1).replace(b"}", b',"a":%b}' % _array(item, count))

    def titled(chars: int) -> bytes:
        """Returns a table whose header ends this many characters into the file."""
        return b"T" * (chars - len(_TABLE)) + b"\n" + _TABLE + _ROW

    slow = partial(_limit, is_cheap=False)
    values = one("a.json", lambda count: beside_a_layer(b"1", count - 4))
    containers = one("a.json", lambda count: beside_a_layer(b"[]", count - 3))
    unpacked = one("a.zip", lambda size: _zipped({"a.log": _RUN, "b": bytes(size - len(_RUN))}))
    members = one("a.zip", lambda count: _zipped(files(count)))
    lines = one("a.log", lambda count: _RUN + b".\n" * (count - 1))
    codes = one("a.log", lambda count: _RUN + b"ab\x1b[m" * count)
    header = one("a.csv", lambda row: b"A title\n" * (row - 1) + _TABLE + _ROW)
    yield from slow("An import's bytes", 128 * MIB, one("a.log", _log), 413, "128 MiB")
    yield from slow("The same, unpacked", 128 * MIB, unpacked, 400, "128 MiB")
    yield from slow("Its files", 5000, lambda s, n: _import(s, files(n)), 413, "5,000 files")
    yield from slow("Files in a zip", 20_000, members, 400, "20000 files")
    yield from slow("Lines in a file", 4_000_000, lines, 400, "4,000,000 lines")
    yield from slow("Terminal codes", 8_000_000, codes, 400, "8,000,000 terminal codes")
    yield from slow("Its results", 200_000, one("a.csv", rows), 400, "200,000 results")
    yield from slow("A profile's layers", 100_000, one("a.json", layers), 400, "100,000 layers")
    yield from slow("A JSON file's values", 16_000_000, values, 400, "16,000,000 values")
    yield from slow("Its arrays and objects", 4_000_000, containers, 400, "4,000,000 arrays")
    yield from _limit("A cell's characters", 131_072, one("a.csv", cell), 400, "line 2")
    yield from _limit("The header's row", 50, header, 400, "header row")
    yield from _limit("Its last character", 32_768, one("a.csv", titled), 400, "header row")
    yield LimitCase("Pasted text: 2.49 MiB", lambda site: text(site, 2_611_000))
    yield LimitCase(
        "Pasted text: 2.51 MiB", lambda site: text(site, 2_632_000), 413, "2.5 MiB", True
    )


def _worst_imports() -> Iterator[LimitCase]:
    def shape(
        name: str, make: Callable[[], bytes], expected_text: str | None, is_cheap: bool = False
    ) -> LimitCase:
        status = None if expected_text is None else 400
        return LimitCase(
            name, lambda s: _import(s, {"a": make()}), status, expected_text or "", is_cheap
        )

    def filled(start: bytes, piece: bytes) -> Callable[[], bytes]:
        return lambda: start + piece * ((128 * MIB - len(start)) // len(piece))

    def repeating(size_mib: int) -> Callable[[], bytes]:
        """Makes a workbook whose rows repeat the first result, with a remark of 64 KiB each."""
        names = b"".join(b'<c t="str"><v>%b</v></c>' % text for text in (b"limited", b"box"))
        row = b'<row>%b<c><v>3</v></c><c t="s"><v>0</v></c></row>' % names
        return lambda: _workbook(row * 16 * size_mib, b"r" * (MIB // 16))

    prices, price = b"hardware,kind,usd,provider,source,date\n", b"box,rent,1,a,b,2025-01-01\n"
    profile = b'[{"name":"a","timeMs":1,"averageMs":1,"percentage":1,"a":['
    yield shape("A 128 MiB log of one line", filled(_RUN, b"ab\t"), None)
    yield shape("A table with a 128 MiB row", filled(_TABLE, b"a,"), "longer than")
    yield shape("128 MiB of one-line runs", filled(b"", _RUN), "200,000 results")
    for tool, run in _SHORT_RUNS.items():
        yield shape(f"A million runs of {tool}", partial(run.__mul__, 999_999), "200,000 results")
    yield shape("128 MiB of Vela's runs", filled(b"", _VELA_RUN), "10,000 compilations")
    yield shape("A million one-line runs", lambda: _RUN * 1_000_000, "200,000 results")
    yield shape("A million prices", lambda: prices + price * 999_999, "200,000 results")
    yield shape("128 MiB of nested JSON", filled(profile, b"[[[[]]]],"), "4,000,000 arrays")
    yield shape("128 MiB of JSON strings", filled(profile, b'"ab",'), "16,000,000 values")
    yield shape("Broken JSON within both", lambda: profile + b'{"a":"ab"},' * 3_999_000, "broken")
    yield shape("A workbook of 129 MiB", lambda: _workbook(b" " * 129 * MIB), "128 MiB")
    yield shape("A workbook of 127 MiB", lambda: _workbook(b" " * 127 * MIB), None)
    yield shape("A workbook whose cells repeat 129 MiB", repeating(129), "128 MiB")
    yield shape("A workbook whose cells repeat 127 MiB", repeating(127), None)


def limit_cases() -> Iterator[LimitCase]:
    for group in (_uploads, _queries, _lab, _visitors, _worst_uploads, _imports, _worst_imports):
        yield from group()


def main() -> None:
    print(f"Caps: {CAP_BYTES // MIB:,} MiB of memory, and {CAP_CPU_S} s of CPU for each trial")
    problems = []
    with tempfile.TemporaryDirectory() as home:
        server = Site(Path(home))
        server.environment["PARETOBOARD_MAX_MODEL_GIB"] = str(MODEL_BYTES / 2**30)
        tokens = server.token("staff", "--staff"), server.token("outsider", "--contributor")
        server.start()
        try:
            site = CappedSite(server.url, server.process.pid, *tokens)
            # Visitors read this model in some cases, and a new name would be private.
            site.post("results/?public=true", _result())
            for case in limit_cases():
                with site.measured() as usage:
                    problem = case.problem(site)
                verdict = problem or ("refused" if case.status else "works")
                cost = f"{usage.cpu_s:5.1f} s {usage.peak_bytes / MIB:5,.0f} MiB"
                print(f"{case.name:<44} {cost}  {verdict}", flush=True)
                problems += [problem] if problem else []
        finally:
            server.kill()
    if problems:
        raise SystemExit(f"{len(problems)} trials failed.")
