import time

import msgspec
import pytest

from runners.agent import site
from runners.protocol.result import ResultDocument
from runners.uploads.client import SiteUnavailableError
from runners.uploads.spool import Spool
from tests.support.documents import document


def test_the_spool_keeps_its_order_after_a_file_from_the_future_and_clears_drafts(tmp_path):
    (tmp_path / f"{time.time_ns() * 5}-first.json").write_text("{}")
    (tmp_path / "1-killed.draft").write_text("{")
    spool, results = Spool(tmp_path), [msgspec.convert(document(), ResultDocument) for _ in "abcde"]
    for result in results:
        spool.add(result)
    ids = [path.stem.partition("-")[2] for path in spool.waiting()]
    assert ids == ["first", *(result.id for result in results)]
    assert not list(tmp_path.glob("*.draft"))


def pauses_s(errors, **options):
    def action():
        if errors:
            raise errors.pop(0)

    taken = []
    site.retry_while_unavailable(action, sleep=taken.append, **options)
    return taken


def test_pauses_double_up_to_a_minute_and_differ_between_agents():
    ours, theirs = (pauses_s([SiteUnavailableError("down")] * 9) for _ in "ab")
    for pause_s, ceiling_s in zip(ours, [1, 2, 4, 8, 16, 32, 60, 60, 60], strict=True):
        assert ceiling_s / 2 <= pause_s <= ceiling_s
    assert ours != theirs


def test_retry_after_is_waited_out_or_else_not_tried_at_all():
    assert pauses_s([SiteUnavailableError("busy", retry_after_s=90)])[0] >= 90
    with pytest.raises(SiteUnavailableError):
        pauses_s([SiteUnavailableError("busy", retry_after_s=90)], timeout_s=60)
