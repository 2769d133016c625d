import json
import random
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from xml.etree import ElementTree

import pytest

from benchmarks_site.charts.chart import build_chart
from benchmarks_site.charts.exports import drawing
from benchmarks_site.charts.exports.downloads import DRAWING_SCRIPT, figure_data
from benchmarks_site.charts.frontier import on_frontier
from benchmarks_site.charts.query import ChartForm


def data_of(width=1, **query):
    form = ChartForm(query)
    assert form.is_valid(), form.errors
    return figure_data(build_chart(form.query()), width=width)


def made_up(spots, name="Accelerator {}"):
    """Returns a figure's data in which each point is its own series, and so needs a label."""
    series = [
        {
            "name": name.format(index),
            "pricing": "rent",
            "points": [
                {"x": x, "y": y, "origin": "reported", "on_frontier": best, "is_best": True}
            ],
        }
        for index, ((x, y), best) in enumerate(zip(spots, on_frontier(spots), strict=True))
    ]
    titles = {"title": "T", "x_title": "X", "y_title": "Y"}
    return {"width": 1, "series": series, "notes": [], "description": [], **titles}


def laid_out(data):
    """Checks the boxes that Matplotlib gives the texts. Returns the labels, and all the text."""
    with drawing.styled():
        figure = drawing.build_figure(data)
        figure.set_dpi(300)
        figure.draw_without_rendering()
        (axes,) = figure.axes
        frame = [axes.xaxis.label, axes.yaxis.label]
        frame += [*axes.get_xticklabels(), *axes.get_yticklabels()]
        boxes = {text: text.get_window_extent() for text in [*axes.texts, *figure.texts, *frame]}
    for text, box in boxes.items():
        bounds = axes.bbox if text in axes.texts else figure.bbox
        assert bounds.contains(*box.min) and bounds.contains(*box.max), text
    assert not [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])]
    return [text.get_text() for text in axes.texts], " ".join(text.get_text() for text in boxes)


@pytest.mark.parametrize("width", [1, 2])
def test_no_text_overlaps_and_the_frontier_is_named(db, width):
    data = data_of(width)
    labels, text = laid_out(data)
    for series in data["series"]:
        if any(point["on_frontier"] for point in series["points"]):
            assert series["name"] in labels or f")\u00a0{series['name']}" in text


def test_a_crowd_is_numbered_and_what_has_no_room_is_counted():
    chance = random.Random(1)
    spots = [(chance.lognormvariate(2, 1), chance.lognormvariate(0, 1)) for _ in range(250)]
    labels, text = laid_out(made_up(spots))
    numbers = [label for label in labels if label.isdigit()]
    assert numbers and all(f"({number})\u00a0Accelerator" in text for number in numbers)
    assert f"No room to name {250 - len(labels)} of the 250" in text


@pytest.mark.parametrize(
    "spots", [[(1, 1)], [(1, 1)] * 5, [(1e-6, 1e12), (1e9, 1e-9)], [(2e5, 0), (9e5, 3)]]
)
def test_odd_selections_are_drawn_with_every_point_named(spots):
    assert len(laid_out(made_up(spots, "W" * 60 + "{}"))[0]) == len(spots)


def test_a_pdf_has_truetype_fonts_its_names_as_written_and_its_sources(add, export, poppler):
    add(r"$a_b$ %&#\ café 中", source="Entry 42")
    pdf = export("pdf", model="toy", utilization=0.25)
    text = " ".join(poppler("pdftotext", pdf).split())
    assert r"$a_b$ %&#\ café [U+4E2D]" in text
    assert "busy 25% of the time" in text and "reported by lab" in text
    fonts = poppler("pdffonts", pdf).splitlines()[2:]
    assert fonts and all(re.search(r"TrueType +\S+ +yes", font) for font in fonts)
    assert "Page size:       219.6 x" in poppler("pdfinfo", pdf)

    bare = export("pdf", model="toy", width=2, notes="off")
    assert "Cost assumes" not in poppler("pdftotext", bare)
    about = poppler("pdfinfo", bare)
    assert "Page size:       450 x" in about and "Entry 42" in about and "Cost assumes" in about


def test_renting_owning_and_origins_differ_without_colour(add, db):
    add("Raspberry Pi 5", model="resnet50")
    with drawing.styled():
        lines = drawing.build_figure(data_of()).axes[0].lines
    frontiers = [line.get_linestyle() for line in lines if line.get_linewidth() == 1]
    assert frontiers[:2] == ["-", "--"]
    markers = [line for line in lines if line.get_marker() != "None"]
    looks = {(line.get_marker(), line.get_markerfacecolor() == "white") for line in markers}
    assert looks == {("o", False), ("o", True), ("s", False), ("s", True)}


def test_threads_draw_the_same_bytes_and_leave_matplotlibs_settings_alone():
    data, formats = made_up([(1, 2), (2, 1)], "<a> & -- \x01{}"), ["pdf", "svg", "png"]
    settings = sys.modules["matplotlib"].rcParams
    before = dict(settings.copy().find_all("pdf|svg|text|font"))
    with ThreadPoolExecutor(6) as pool:
        drawn = list(pool.map(drawing.draw, [data] * 6, formats * 2))
    assert drawn[:3] == drawn[3:] and drawn[2].startswith(b"\x89PNG")
    assert b"Date" not in drawn[0] and b"dc:date" not in drawn[1]
    assert ElementTree.fromstring(drawn[1]).get("width") == "219.6pt"
    assert dict(settings.find_all("pdf|svg|text|font")) == before


def test_a_copy_of_the_script_redraws_the_same_pdf_from_json(db, export, tmp_path):
    pdf = export("pdf", model="googlenet")
    shutil.copy(DRAWING_SCRIPT, tmp_path / "redraw.py")
    (tmp_path / "figure.json").write_text(json.dumps(data_of(model="googlenet")))
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nsavefig.bbox: tight\n")
    command = [sys.executable, "-X", "importtime", "redraw.py", "figure.json", "out.pdf"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (tmp_path / "out.pdf").read_bytes() == pdf
    assert not re.search(r"benchmarks_site|django|pyplot", done.stderr)
