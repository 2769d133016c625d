"""Storing in bulk works out in memory what the database does for results that come one by one."""

import random

import pytest
from django.db import transaction

from benchmarks_site.core.grouping import batches
from benchmarks_site.fleet.tokens import runner_owner
from benchmarks_site.results.documents import decode_document
from benchmarks_site.results.evaluation import evaluate
from benchmarks_site.results.ingest import ingest
from benchmarks_site.results.models import Result
from tests.support.histories import timed

pytestmark = pytest.mark.django_db

_SHAPES = [{}, {}, *({"shape": shape} for shape in ("a=3", "a=4", "a=3;b=2", "b=2;a=3"))]
_GRAPHS = [{}, {}, {}, {"graph_sha256": "a" * 64}, {"graph_sha256": "b" * 64}]
_OF_SERIES = ("model__name", "model__usual_shape", "shape", "variant", "key", "rerun_at")
_STORED = [f"series__{name}" for name in (*_OF_SERIES, "latest__uuid", "latest_valid__uuid")]


def submission(choose, owner):
    model = {"name": choose(["m1", "M-1", "m2"]), **choose(_SHAPES), **choose(_GRAPHS)}
    sent = timed(0, choose([10, 20, None]), model=model, measured_at=f"2025-01-0{choose('123')}")
    origin = Result.Origin(choose(["measured", "measured", "estimated"]))
    result = evaluate(decode_document(sent), origin)
    result.owner_id = owner.pk
    return result


@pytest.mark.parametrize("seed", range(4))
def test_results_are_stored_alike_however_they_are_batched(seed):
    choose, owner = random.Random(seed).choice, runner_owner("lab")
    submissions = [submission(choose, owner) for _ in range(20)]

    def stored(batch_size):
        with transaction.atomic():
            for batch in batches(submissions, batch_size):
                ingest(batch)
            results = Result.objects.filter(series__owner=owner).order_by("pk")
            rows = list(results.values("uuid", "notes", "warnings", *_STORED))
            transaction.set_rollback(True)
        return rows

    assert len(singly := stored(1)) == 20
    assert stored(20) == stored(4) == singly
