"""These tests use the real Matplotlib and TeX, so they run on only one database."""

import hashlib
import html
import json
import re
import subprocess
import sys
import zlib
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from benchmarks_site.catalog.models import Model
from benchmarks_site.snapshots.bundle import bibtex
from benchmarks_site.snapshots.models import Snapshot
from tests.support.needs import pdflatex, program
from tests.support.snapshots import Lab, build_bundles, download, unzipped

MADE_AT = datetime(2025, 3, 4, tzinfo=UTC)
# The first release stored this. It must never be regenerated.
FORMAT_1 = Path(__file__).with_name("format_1.json")
WITHOUT_THE_SITE = """
import runpy, sys
sys.modules.update(django=None, benchmarks_site=None, runners=None, msgspec=None)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
PDFLATEX = ("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper")


def run(folder, name, *arguments):
    path = pdflatex() if name == "pdflatex" else program(name)
    done = subprocess.run([path, *arguments], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout
    return done.stdout.decode()


@pytest.mark.django_db
@pytest.mark.parametrize("width", [1, 2])
def test_the_paper_on_its_page_compiles_beside_its_zip(client, settings, tmp_path, width):
    settings.MEDIA_ROOT = tmp_path / "files"
    made = Lab().fill().cite(width=width)
    build_bundles()
    for name, content in unzipped(download(made["bundle_url"])).items():
        (tmp_path / name).write_bytes(content)
    paper = re.search(r'id="latex"><code>(.*?)</code>', client.get(made["url"]).text, re.S)[1]
    (tmp_path / "paper.tex").write_text(html.unescape(paper))
    run(tmp_path, *PDFLATEX)
    assert "Warning" not in run(tmp_path, "bibtex", "paper")
    assert not re.findall("Overfull.*|Float too large.*", run(tmp_path, *PDFLATEX))
    printed = run(tmp_path, "pdftotext", "paper.pdf", "-")
    assert all(part in printed for part in ("Figure 1", "Table 1", "[1] Paretoboard"))


@pytest.mark.django_db
def test_the_first_format_opens_and_its_zip_redraws_offline(client, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "files"
    Lab().fill()
    snapshot = Snapshot.objects.create(
        title="Figure 1",
        model=Model.objects.get(name="net_1"),
        created_at=MADE_AT,
        document=zlib.compress(FORMAT_1.read_bytes()),
    )
    build_bundles()
    page = client.get(snapshot.get_absolute_url()).text
    assert "Slow box" in page
    assert "Nothing has changed" in page
    # Its frontier was over all points, and the live chart's must be too.
    assert re.search(r'compare=all">Open the live chart', page)

    files = unzipped(download(f"/api/v1/snapshots/{snapshot.uuid}/bundle.zip"))
    listed = json.loads(files.pop("manifest.json"))["files"]
    assert {entry["path"]: entry["sha256"] for entry in listed} == {
        name: hashlib.sha256(content).hexdigest() for name, content in files.items()
    }
    assert set(re.findall(r"`(\w+\.\w+)`", files["README.md"].decode())) == {
        *files,
        "manifest.json",
    } - {"README.md"}
    assert files["figure.pdf"].startswith(b"%PDF")

    for name in ("redraw.py", "figure.json"):
        (tmp_path / name).write_bytes(files[name])
    command = [sys.executable, "-I", "-c", WITHOUT_THE_SITE, "redraw.py", "figure.json", "new.png"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "new.png").read_bytes() == files["figure.png"]


def test_the_citation_compiles_with_any_title(tmp_path):
    title = "\\Éé a_b 50% R&D #1 }{ { $x ~ @misc"
    snapshot = Snapshot(title=title, created_at=MADE_AT, made_by="lab")
    entry = bibtex(snapshot, "https://a_b.example.org/snapshots/1/", date(2025, 5, 6))
    (tmp_path / "cited.bib").write_text(entry)
    (tmp_path / "paper.aux").write_text("\\citation{*}\n\\bibstyle{plain}\n\\bibdata{cited}\n")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,url}"
        r"\begin{document}\raggedright\input{paper.bbl}\end{document}"
    )

    assert "Warning" not in run(tmp_path, "bibtex", "paper")
    run(tmp_path, *PDFLATEX)
    printed = " ".join(run(tmp_path, "pdftotext", "paper.pdf", "-").split())
    assert title in printed
    assert "Accessed 2025-05-06" in printed
    assert "https://a_b.example.org/snapshots/1/" in printed.replace(" ", "")
