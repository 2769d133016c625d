import json
import re
import subprocess

import pytest

from benchmarks_site.charts.exports.latex import to_latex
from benchmarks_site.charts.exports.table import ExportColumn, ExportRow, ExportTable
from tests.support import needs
from tests.support.profiles import conv, profiled

SPECIAL = r'a_b %&#\ ${}~^<>| "q" --'
ACCENTED = "Müller café Žižka ą ß ø"


@pytest.fixture
def typeset(tmp_path, poppler):
    """Compiles tables with the preamble that they ask for, and returns the text of the pages."""

    def call(*tables, options, preamble_lines):
        preamble = re.findall(r"^%\s+(\\usepackage.*)", tables[0], re.MULTILINE)[:preamble_lines]
        (tmp_path / "tables.tex").write_text("".join(tables), encoding="ascii")
        start = [rf"\documentclass[{options}]{{article}}", *preamble, r"\begin{document}"]
        (tmp_path / "paper.tex").write_text("".join(start) + r"Text.\input{tables}\end{document}")
        command = [needs.pdflatex(), "-halt-on-error", "-no-shell-escape", "paper"]
        done = subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True)
        log = (tmp_path / "paper.log").read_text("latin-1")
        assert done.returncode == 0, log[-1500:]
        assert not re.search(r"resizebox|scalebox|scriptsize|\\tiny", "".join(tables))
        assert not re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)
        return poppler("pdftotext", (tmp_path / "paper.pdf").read_bytes(), "-layout")

    return call


def test_names_and_figures_come_back_from_the_typeset_page(add, post, export, typeset):
    model = {"name": f"toy {SPECIAL} é"}
    add(SPECIAL, model=model, runs=[{"samples_ms": [ms]} for ms in (4.49, 4.52, 4.55)])
    add(ACCENTED, model=model, samples_ms=[20])
    add("Slow", model=model, runs=[{"samples_ms": [ms]} for ms in (12100, 12300, 12500)])
    add("Fast", 999, model=model, runs=[{"samples_ms": [ms]} for ms in (0.01, 0.0101, 0.0102)])
    add(r"[中] \input{x}", model=model, samples_ms=[30])
    a, b = (profiled([conv("/stem/conv_1", ms)]) for ms in (2.5, 1.25))
    post([a, b])
    text = typeset(
        export("tex", model=model["name"]),
        export("tex", "compare", a=a["id"], b=b["id"]),
        options="12pt",
        preamble_lines=2,
    )
    text = re.sub(r" +", " ", text)
    assert f"Table 1: toy {SPECIAL} é" in text
    # A name may wrap in its cell, but the notes on prices have each on one line.
    assert f"P2. {SPECIAL}: Rented" in text and f"P3. {ACCENTED}: Rented" in text
    assert re.search(r"⋆ ?a_b .* 1 4\.52 ± 0\.07 0\.452 rent", text)
    assert re.search(r"^ ?Müller .* 1 20\.0 2\.00 rent", text, re.MULTILINE)
    assert "Throughput is left out" in text
    assert "12300 ± 500" in text.replace("12 300", "12300") and "0.0101 ± 0.0002" in text
    assert r"[[U+4E2D]] \input{x}" in text and "(ms) (USD/" in text
    assert re.search(r"/stem/\S* /stem/\S* 2\.50 1\.25 −1\.25", text)


def test_long_and_awkward_tables_fit_two_columns_with_only_the_required_packages(export, typeset):
    every_character = "".join(map(chr, [*range(0x250), *range(0x391, 0x3CA), 0x1EC7, 0x1F600]))
    rows = [ExportRow(["x" * 900, None]), ExportRow(["*", -1e-9]), ExportRow(["中" * 200, 10**12])]
    columns = [ExportColumn("a", "A"), ExportColumn("b", "B", "%")]
    awkward = ExportTable('"ą" α -- \\', columns, rows, [every_character, "long " * 1500])
    query = {"batch": "1,2,4"}
    text = typeset(export("tex", **query), to_latex(awkward), options="twocolumn", preamble_lines=1)
    points = json.loads(export("json", **query))["points"]
    assert len(re.findall(r"(?:rent|own) P\d+,", text)) == len(points) > 60
    assert "Table 1, continued" in text and "Table 2:" in text and "Table 3" not in text
    assert text.partition("Table 2:")[2].count("long") == 1500


@pytest.mark.parametrize("options", ["10pt", "11pt", "twocolumn,12pt,a4paper"])
def test_charts_and_plans_fit_the_page_with_long_names_and_every_column(
    add, export, typeset, options
):
    long_names = ["NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition 96GB", "WM_" * 60]
    for name, slowest_ms in zip(long_names, (0.0102, 123456), strict=True):
        about = {
            "runs": [{"samples_ms": [slowest_ms * share]} for share in (0.9, 0.95, 1)],
            "runtime": {"name": "AVeryLongRuntimeNameWithNoSpaces"},
            "accuracy": {"top1": 0.7612},
        }
        add(name, **about)
        add(name, **about, scenario="load", rate_per_s=12345.67, throughput_per_s=12345.67)
    demand = {"rate": 20000, "max_latency_ms": 50}
    text = typeset(
        export("tex", batch=1),
        export("tex", model="toy"),
        export("tex", model="toy", scenario="load"),
        export("tex", "plan", model="toy", **demand),
        options=options,
        preamble_lines=1,
    )
    assert "Table 4:" in text and "Workstation" in text
    # Settings that had no room as columns are in each row's text.
    assert re.search(r"12 ?345\.67", text) and "76.1" in text


def test_a_table_that_has_room_keeps_all_of_its_columns(typeset):
    columns = [
        ExportColumn("a", "Name"),
        ExportColumn("b", "Kind"),
        ExportColumn("c", "Rate", is_optional=True),
    ]
    table = to_latex(ExportTable("Small", columns, [ExportRow(["T4", "card", 5])]))
    text = " ".join(typeset(table, options="12pt", preamble_lines=1).split())
    assert "Name Kind Rate T4 card 5" in text and "left out" not in text


@pytest.mark.parametrize("options", ["twocolumn", "twocolumn,a4paper"])
def test_figures_fit_a_two_column_article_at_their_own_size(export, typeset, tmp_path, options):
    floats = ["% \\usepackage{graphicx}\n"]
    for width, kind in ((1, "figure"), (2, "figure*")):
        (tmp_path / f"{width}.pdf").write_bytes(export("pdf", width=width))
        floats.append(rf"\begin{{{kind}}}\includegraphics{{{width}}}\caption{{A}}\end{{{kind}}}")
    assert "Figure 2" in typeset(*floats, options=options, preamble_lines=1)
