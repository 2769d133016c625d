"""MLPerf®'s rules want a result's category shown beside it, unless that is Available."""

import pytest

from benchmarks_site.charts.descriptions import caveats, label_suffix
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import to_row
from tests.support.documents import document

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("category", "marks"), [("available", []), ("preview", ["preview"]), ("rdi", ["RDI"])]
)
def test_labels_and_tables_name_a_category_other_than_available(post, category, marks):
    options = {"scenario": "SingleStream", "round": "v5.0", "category": category}
    sent = document(suite="mlperf", options=options)
    post([sent])
    row = to_row(Result.objects.get(uuid=sent["id"]))
    assert label_suffix(row).split(", ")[1:] == ["v5.0", *marks, "unverified"]
    assert [text for text in caveats(row) if "category" in text] == [f"{m} category" for m in marks]
