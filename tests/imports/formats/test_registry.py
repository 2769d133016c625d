"""An importer needs only its own module and one entry in the table."""

from benchmarks_site.imports.formats import tegrastats
from benchmarks_site.imports.formats.registry import FORMATS
from tests.imports.formats.sample_files import NAMES, documents
from tests.support.extending import examples, install_module, run_example


def test_an_importer_added_by_one_entry_reads_its_log(tmp_path, monkeypatch):
    module, table = examples("An importer")
    install_module(monkeypatch, "benchmarks_site.imports.formats.mybench", module)
    for name, importer in run_example(table, tegrastats=tegrastats)["FORMATS"].items():
        monkeypatch.setitem(FORMATS, name, importer)
    (log := tmp_path / "run.log").write_text("mybench 1.0\nmean latency: 2500 us\n")

    (document,) = documents(log, **NAMES)
    assert document.latency_mean_ms == 2.5
