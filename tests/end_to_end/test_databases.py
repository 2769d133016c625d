import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.documents import document
from tests.support.processes import Site
from tests.support.services import database_url, prepared_site


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_overlapping_uploads_store_each_result_once(database, tmp_path):
    sent = [
        document(model="race", samples_ms=[day], batch=day % 3 + 1, measured_at=f"2025-01-{day:02}")
        for day in range(1, 31)
    ]
    with Site(tmp_path, DATABASE_URL=database_url(database)).started() as site:
        token = site.token()
        batches = [sent[start % 30 :: 7][:: 1 if start % 2 else -1] for start in range(60)]
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(lambda batch: site.post(batch, token), batches))
        assert {status for status, _ in replies} <= {200, 201}
        assert sum(receipt["created"] for _, reply in replies for receipt in reply["results"]) == 30
        assert len(site.json("results/?model=race")["results"]) == 30
        assert [p["latency_ms"] for p in site.json("pareto/?model=race")["points"]] == [28, 29, 30]


def test_sqlites_log_shrinks_after_a_large_write_while_the_site_runs(tmp_path):
    with prepared_site(tmp_path).started() as site:
        site.post(document(), site.staff_token)
        with closing(sqlite3.connect(tmp_path / "home/db.sqlite3", timeout=30)) as importer:
            importer.execute("CREATE TABLE large AS SELECT zeroblob(?)", [48 * 2**20])

        def has_shrunk():
            assert site.post(document(), site.staff_token)[0] == 201
            return (tmp_path / "home/db.sqlite3-wal").stat().st_size <= 32 * 2**20

        assert any(has_shrunk() for _ in range(50))
