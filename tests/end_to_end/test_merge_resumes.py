import pytest

from benchmarks_site.results.merge import SERIES_PER_STEP
from tests.end_to_end.lab import Person
from tests.support.documents import document
from tests.support.processes import Site, wait_for
from tests.support.services import Redis, database_url

# The pauses between this many steps outlast the request that starts the merge.
BATCHES = range(1, 10 * SERIES_PER_STEP + 1)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_merge_takes_uploads_and_goes_on_after_a_kill(database, tmp_path):
    site = Site(tmp_path, DATABASE_URL=database_url(database))
    token = site.token("staff", "--staff")

    # With a broker and no worker, nothing but the request works on the merge.
    with Redis() as redis:
        site.environment["CELERY_BROKER_URL"] = redis.url
        with site.started():
            person = Person(site.url, token)
            for name in ("kept", "gone"):
                person.post("results/", [document(hardware=name, batch=n) for n in BATCHES])
            merge = person.post("hardware/merge/", {"hardware": "gone", "into": "kept"})
            assert merge["in_progress"]
            late = [document(hardware=name, batch=BATCHES[-1]) for name in ("gone", "kept")]
            person.post("results/", late)
            site.process.kill()

    site.environment["CELERY_BROKER_URL"] = ""
    with site.started():
        person = Person(site.url, token)
        wait_for(lambda: not person.get("hardware/merge/")["merges"], "the merge")
        price = {"kind": "rent", "usd": 2, "date": "2025-01-02", "source": "A made-up quote"}
        person.post("prices/", {"hardware": "kept", **price})
        points = person.get("pareto/?model=resnet50&hardware=kept")["points"]
        assert sorted(point["batch"] for point in points) == list(BATCHES)
        assert late[-1]["id"] in {point["id"] for point in points}
        assert len(person.get(f"results/?hardware=gone&batch={BATCHES[-1]}")["results"]) == 4
