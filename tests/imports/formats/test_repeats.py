import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from benchmarks_site.catalog.lookup import add_aliases, find_or_add_entry
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.imports.management import base
from benchmarks_site.results import mlperf
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import to_row
from tests.imports.formats.sample_files import SAMPLES

LOG, POWER = SAMPLES / "trtexec-log/8-jetson.log", SAMPLES / "tegrastats/xavier-nx.log"
NAMES = ("--model=resnet50", "--hardware=NVIDIA T4")
NOTHING, ONE = "Results: 0 added, 1 stored already.\n", "Results: 1 added, 0 stored already.\n"


@pytest.fixture
def run(db, monkeypatch, settings, tmp_path):
    """Imports files, or a table's text, and gives what was printed."""
    settings.MEDIA_ROOT = tmp_path / "files"
    # Loading the shipped figures would take longer than all of these tests.
    monkeypatch.setattr(base, "prepare_database", lambda: None)
    add_aliases(find_or_add_entry(Hardware, "NVIDIA T4"), ["T4"])

    def call(*arguments, table=None, stream="stdout"):
        if table:
            (tmp_path / "table.csv").write_text(table)
            arguments = (tmp_path / "table.csv", *arguments)
        streams = {"stdout": StringIO(), "stderr": StringIO()}
        call_command("import_results", *arguments, "--public", **streams)
        return streams[stream].getvalue()

    return call


def test_a_log_adds_nothing_under_other_spellings_or_in_capitals(run, tmp_path):
    assert run(LOG, *NAMES) == ONE
    (capitals := tmp_path / "RUN.LOG").write_text(LOG.read_text().upper())
    assert run(capitals, "--model=ResNet-50", "--hardware=T4") == NOTHING
    (detail,) = json.loads(run(LOG, "--model=ResNet-50", "--hardware=T4", "--dry-run"))
    assert detail["hardware"] == "NVIDIA T4"
    assert run(LOG, "--model=resnet50", "--hardware=L4") == ONE
    assert run(LOG, *NAMES, "--variant=pruned") == ONE


def test_a_log_alone_does_not_hide_its_power_unless_that_was_retracted(run):
    run(LOG, POWER, *NAMES)
    assert run(LOG, *NAMES) == NOTHING
    retract(Result.objects.get(shipped=False), "The power was another run's.")
    assert run(LOG, *NAMES) == ONE
    assert run(LOG, SAMPLES / "tegrastats/agx-xavier.log", *NAMES) == ONE


def test_rows_that_differ_in_a_cell_are_no_repeats(run):
    head = "model,hardware,latency_mean_ms,variant,owner\n"
    run(table=f"{head}toy,NVIDIA T4,4,v2,Lab\n")
    assert run(table=f"{head}TOY,t4,4,V2,LAB\n") == NOTHING
    assert run(table=f"{head}toy,T4,4,,Lab\n") == ONE
    assert run(table=f"{head}toy,T4,4,v2,Other lab\n") == ONE


def test_a_dry_run_counts_repeats_past_the_rows_that_it_shows(run):
    rows = "batch,latency_mean_ms\n" + "".join(f"{batch},4\n" for batch in range(1, 103))
    run(*NAMES, table=rows)
    said = run("--model=ResNet-50", "--hardware=T4", "--dry-run", table=rows, stream="stderr")
    assert "0 would be added, 102 stored already" in said


def test_the_question_says_that_a_log_names_only_a_chip(run):
    with pytest.raises(CommandError, match=r"hardware\. The log names only the chip, Xavier, "):
        run(LOG, "--model=toy")


def test_an_own_row_in_the_mlperf_suite_carries_the_legend(run):
    run(*NAMES, table="suite,latency_mean_ms\nmlperf,4\n")
    row = to_row(Result.objects.get(shipped=False))
    assert {mlperf.NOT_VERIFIED, mlperf.LEGEND} <= set(row.notes)
