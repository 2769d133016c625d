"""Tests importing by API and by page, and the original files that every import keeps."""

from datetime import timedelta
from pathlib import Path

import pytest
from django.core.files.base import ContentFile
from django.test import Client
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart
from django.utils import timezone

from benchmarks_site.catalog.models import Hardware, Model, Price
from benchmarks_site.imports import pipeline, queue, tasks, uploads
from benchmarks_site.imports.models import Import, Original
from benchmarks_site.jobs import storage
from benchmarks_site.jobs.models import StoredFile
from benchmarks_site.results.models import Result
from tests.support.callers import contributor, signed_in, staff, text_of, with_token

pytestmark = pytest.mark.django_db

SAMPLES = Path(__file__).parent / "formats/samples"
URL = "/api/v1/imports/"
TABLE = "model,hardware,latency_mean_ms\r\ntoy,T4,4\r\n"
PRICES = "hardware,kind,usd,source,date\nMy box,rent,2,A quote,2025-01-01\n"


@pytest.fixture(autouse=True)
def _folders(settings, tmp_path):
    settings.MEDIA_ROOT, settings.FILE_UPLOAD_TEMP_DIR = tmp_path / "files", tmp_path


def upload(client, files, url=URL, **fields):
    """Posts files with folders in their names, which Django's own client would drop."""
    parts = [ContentFile(text.encode(), f"FILE{n}.") for n, text in enumerate(files.values())]
    body = encode_multipart(BOUNDARY, {"file": parts, **fields})
    for n, name in enumerate(files):
        body = body.replace(f"FILE{n}.".encode(), name.encode())
    return client.generic("POST", url, body, MULTIPART_CONTENT)


def stored_things():
    return [kind.objects.count() for kind in (Result, Model, Hardware, Price, StoredFile, Original)]


def test_a_file_is_imported_once_and_its_original_is_kept_for_insiders():
    lab, saved = with_token("lab"), TABLE.encode("utf-16")
    before = stored_things()
    preview = lab.post(f"{URL}?dry_run=true", saved, "text/csv")
    assert (preview.status_code, preview.json()["new_models"]) == (200, ["toy"])
    assert stored_things() == before

    reply = lab.post(
        f"{URL}?name=/home/me/t4.html&public=true", saved, "application/x-www-form-urlencoded"
    )
    (row,) = reply.json()["results"]
    assert (reply.status_code, row["owner"]) == (201, "lab")
    after = stored_things()
    assert upload(lab, {"saved again.csv": TABLE}).status_code == 200
    StoredFile.objects.update(stored_at=timezone.now() - timedelta(days=9))
    Import.objects.update(asked_at=timezone.now() - timedelta(days=9))
    tasks.delete_old()
    storage.delete_unused()
    assert (stored_things(), Import.objects.count()) == (after, 0)

    (original,) = lab.get(f"/api/v1/results/{row['id']}/").json()["imported_from"]
    download = lab.get(original["url"], headers={"Accept-Encoding": "gzip"})
    assert b"".join(download) == saved
    assert download["Content-Disposition"] == 'attachment; filename="t4.html"'
    assert download["Content-Type"] == "application/octet-stream"
    assert contributor().get(original["url"]).status_code == 401
    for path in (f"/api/v1/results/{row['id']}/", f"/results/{row['id']}/"):
        public = text_of(Client().get(path))
        assert "table of results" in public
        assert "t4.html" not in public


def test_a_command_keeps_the_original_without_its_folder(command):
    _, summary = command("import_results", TABLE, "--format=TSV")
    assert "1 result is on the chart at /?model=toy" in summary
    command("import_prices", PRICES)
    kept = Original.objects.order_by("pk").values_list("name", "format", "results__latency_mean_ms")
    assert list(kept) == [("table.csv", "csv", 4), ("table.csv", "prices", None)]


def test_a_refused_import_names_its_cause_and_stores_nothing(monkeypatch):
    lab, boss = with_token("lab"), with_token("boss", is_staff=True)
    row = "00000000-0000-4000-8000-000000000001,toy,My box"
    clash = f"id,model,hardware,latency_mean_ms\n{row},4\n{row},5\n"
    before = stored_things()
    lacking = upload(lab, {"a.csv": "latency_mean_ms\n4\n"}, model="toy")
    assert (lacking.status_code, lacking.json()["missing"]) == (400, ["hardware"])
    for reply, status, words in [
        (upload(boss, {"a.csv": PRICES, "b.csv": clash}), 400, "b.csv, line 3"),
        (upload(lab, {"a.csv": PRICES, "b.csv": TABLE}), 403, "only staff"),
        (upload(contributor(), {"a.csv": TABLE}), 403, "contributor"),
        (upload(lab, {"a.csv": TABLE}, batch="1.5"), 400, "batch: '1.5'"),
        (upload(lab, {"a.csv": TABLE}, hardwere="T4"), 400, "hardwere: no such field"),
        (upload(lab, {"a.csv": TABLE, "notes.txt": "Hello"}), 400, "notes.txt: this is in no"),
        (upload(lab, {}), 400, "No file"),
    ]:
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), words
    monkeypatch.setattr(uploads, "MAX_BYTES", len(TABLE) - 1)
    assert upload(lab, {"a.csv": TABLE}).status_code == 413
    assert (stored_things(), Import.objects.count()) == (before, 0)


def test_each_link_leads_to_its_point_or_the_result_says_why_it_has_none():
    table = (
        "model,hardware,shape,scenario,origin,latency_mean_ms,latency_p90_ms,throughput_per_s\n"
        "toy,T4,3x8x8,,,4,,\ntoy,T4,3x9x9,async,,,5,90\ntoy,L4,,,estimated,6,,\n"
        "toy,Unpriced,,,,7,,\ntoy,L4,,async,,,,50\n"
    )
    files = {"runs/a.csv": table, "runs/notes.txt": "Hello", "runs/.git/old.csv": TABLE}
    files["multi.txt"] = (SAMPLES / "mlperf-summary/multi-stream.txt").read_text()
    answers = {
        "model": "resnet50",
        "hardware": "T4",
        "file_answers": '{"runs/a.csv": {"batch": 8}}',
    }
    status = upload(with_token("lab"), files, public="true", **answers).json()
    *charted, unpriced, no_latency = status["results"]
    for row in charted:
        points = Client().get(f"/api/v1/pareto{row['chart_url']}").json()["points"]
        assert (row["id"], 8) in [(point["id"], point["batch"]) for point in points]
    assert (len(charted), status["unpriced_hardware"]) == (4, ["Unpriced"])
    assert (unpriced["chart_url"], no_latency["chart_url"]) == (None, None)
    assert unpriced["off_chart"].startswith("No price")
    assert no_latency["off_chart"].startswith("Only a throughput")
    assert any("Passed over runs/notes.txt" in notice for notice in status["notices"])


def test_a_large_import_is_polled_by_its_sender_and_ends_even_if_the_site_errs(monkeypatch):
    monkeypatch.setattr(queue, "SMALL_BYTES", 1)
    monkeypatch.setattr(queue, "send", lambda task, pk: True)
    lab = with_token("lab")
    reply = upload(lab, {"a.csv": TABLE})
    url = reply.json()["url"]
    assert (reply.status_code, lab.get(url).json()["progress"]["stage"]) == (202, "Waiting")
    assert with_token("other").get(url).status_code == 404
    for _ in range(2):
        tasks.run_import(Import.objects.get().pk)
    status = staff().get(url).json()
    assert (status["state"], status["result_counts"]["added"]) == ("stored", 1)

    before = stored_things()
    monkeypatch.setattr(pipeline.OriginalFileStore, "keep", lambda self, added: 1 / 0)
    url = upload(lab, {"a.csv": TABLE.replace("toy", "other")}).json()["url"]
    tasks.run_import(Import.objects.latest("pk").pk)
    status = lab.get(url).json()
    assert (status["state"], status["problem"]["cause"]) == ("failed", "site")
    assert stored_things() == before


def test_the_page_keeps_what_was_sent_and_stores_only_what_was_previewed():
    assert "needs an account" in text_of(Client().get("/import/"))
    member, before = signed_in(), stored_things()
    files = {"a.csv": "latency_mean_ms\n4\n", "b.csv": "latency_mean_ms\n5\n"}
    failed = member.get(
        upload(member, files, "/import/", text="latency_mean_ms\n<six>")["Location"]
    )
    assert "pasted.txt, line 2" in text_of(failed)
    assert (failed.context["text"], failed.context["kept"]) == ("latency_mean_ms\n<six>", [*files])

    url = upload(member, {}, "/import/", earlier=failed.context["import_job"].uuid)["Location"]
    assert signed_in("other").get(url).status_code == 404
    assert member.get(url).context["report"].problem.missing == ["model", "hardware"]
    assert (
        "given at import" not in member.get(url).text and "(which model?)" in member.get(url).text
    )
    answers = {"model": "toy", "hardware": "T4", "1-hardware": "L4", "confirm": ""}
    assert member.post(url, answers | {"batch": "x"}).status_code == 400
    assert "2 new results" in text_of(member.post(url, answers, follow=True))
    assert stored_things() == before
    member.post(url, answers)
    rows = member.get("/api/v1/results/?model=toy").json()["results"]
    assert {(row["hardware"], row["latency_mean_ms"], row["owner"]) for row in rows} == {
        ("NVIDIA T4", 4, "member"),
        ("NVIDIA L4", 5, "member"),
    }


def test_the_page_refuses_a_form_without_its_token_against_forgery(tmp_path):
    member = signed_in()
    member.handler.enforce_csrf_checks = True
    assert upload(member, {"a.csv": TABLE}, "/import/").status_code == 403
    assert not list(tmp_path.glob("import-*"))
