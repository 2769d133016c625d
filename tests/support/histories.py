"""Builds results that make a history, for tests. Their figures are made up."""

from datetime import UTC, datetime, timedelta

from benchmarks_site.history import verdicts
from tests.support.documents import FROM_OUR_RUNNER, document


def timed(hours_ago, latency_ms, version="1.31", **fields):
    """Returns a result of five processes. A latency of None makes it a failed run."""
    factors = (0.99, 0.995, 1, 1.005, 1.01) if latency_ms else ()
    usual = {
        "runtime": {"name": "onnxruntime", "version": version},
        "runs": [{"samples_ms": [latency_ms * factor] * 2 + [999]} for factor in factors],
        "measured_at": (datetime.now(UTC) - timedelta(hours=hours_ago)).isoformat(),
        **({} if latency_ms else {"status": "failed", "reason": "The worker crashed."}),
    }
    return document(**FROM_OUR_RUNNER | usual | fields)


def run_history_checks():
    """Does what the periodic tasks would, until they have nothing left."""
    verdicts.reopen_retracted()
    while verdicts.observe_batch() or verdicts.judge_batch():
        pass
