import math

import pytest

from bench import changes as simulation
from benchmarks_site.history.detection import Timing, Verdict, judge, student_p
from runners.benchmark.effort import EFFORTS

SPREAD = (0.99, 0.995, 1, 1.005, 1.01)


def timing(latency_ms, version="1", spread=SPREAD):
    """Returns one result's timing. A latency of None makes it a failed run."""
    medians_ms = [latency_ms * factor for factor in spread] if latency_ms else []
    return Timing(0, medians_ms, {"runtime": version}, is_valid=bool(latency_ms))


def follow(*timings):
    findings = []
    for index, new in enumerate(timings):
        findings.append(judge(timings[:index], new))
        new.verdict = findings[-1].verdict
    return findings


def verdicts(*timings):
    return " ".join(finding.verdict for finding in follow(*timings)[1:])


@pytest.mark.parametrize("t", [0, 0.3, 2, 14, 300])
def test_the_t_distribution_matches_its_closed_forms(t):
    assert student_p(t, 1) == pytest.approx(1 - 2 * math.atan(t) / math.pi)
    assert student_p(-t, 2) == pytest.approx(1 - t / math.sqrt(2 + t * t))


@pytest.mark.parametrize(
    ("t", "freedom", "p"), [(2.776, 4, 0.05), (3.355, 8, 0.01), (3.922, 18, 0.001)]
)
def test_the_t_distribution_matches_the_printed_tables(t, freedom, p):
    assert student_p(t, freedom) == pytest.approx(p, rel=0.002)


@pytest.mark.parametrize("effort", EFFORTS.values(), ids=list(EFFORTS))
def test_false_alarms_stay_under_one_percent(effort):
    n = effort.processes
    assert 0 < simulation.flagged_share(simulation.verdicts_on_pairs(n, n, 0, 3000)) < 0.01
    assert simulation.flagged_share(simulation.verdicts_on_histories(n, 3000)) < 0.01


@pytest.mark.parametrize(("before", "after"), [(3, 10), (10, 3)])
def test_false_alarms_stay_under_one_percent_when_the_effort_changes(before, after):
    assert simulation.flagged_share(simulation.verdicts_on_pairs(before, after, 0, 2000)) < 0.01


def test_paper_effort_catches_95_percent_of_20_percent_slowdowns():
    n = EFFORTS["paper"].processes
    assert simulation.verdicts_on_pairs(n, n, 0.2, 1000)[Verdict.SLOWER] >= 950


def test_a_change_must_be_both_large_and_clear():
    tight, loose = (0.9999, 1, 1.0001), (0.7, 1, 1.4)
    small = follow(timing(10, spread=tight), timing(10.4, spread=tight))[1]
    assert small.verdict == "steady" and small.p_value < 1e-6
    assert verdicts(timing(10, spread=loose), timing(13, spread=loose)) == "steady"
    assert follow(timing(10), timing(11.8))[1].ratio == pytest.approx(1.18)
    assert verdicts(timing(10), timing(11.8)) == "slower"
    assert verdicts(timing(10), timing(8)) == "faster"


def test_processes_that_agree_exactly_are_still_compared():
    assert verdicts(*(timing(ms, spread=(1, 1, 1)) for ms in (10, 10, 12))) == "steady slower"


def test_too_few_processes_give_a_reason_and_no_verdict():
    first, few, last = follow(timing(10), timing(20, spread=(1, 1.01)), timing(10))
    assert (first.verdict, few.verdict, last.verdict) == ("untested", "untested", "steady")
    assert "No earlier valid result" in first.reason
    assert "3 processes, and this has 2" in few.reason


def test_a_lasting_change_is_flagged_once():
    assert verdicts(*map(timing, (10, 12, 12, 12))) == "slower steady steady"


@pytest.mark.parametrize(("odd_ms", "first"), [(14, "slower"), (7, "faster")])
def test_an_upgrade_gets_no_credit_or_blame_for_the_end_of_a_fluke(odd_ms, first):
    history = timing(10), timing(odd_ms), timing(10, "2"), timing(10, "2")
    assert verdicts(*history) == f"{first} back steady"


def test_a_fluke_does_not_hide_a_slowdown_after_it():
    usual = timing(10)
    finding = follow(usual, timing(15), timing(12, "2"))[-1]
    assert finding.verdict == "slower" and finding.baseline is usual


def test_a_scattered_run_does_not_hide_a_slowdown_after_it():
    scattered = timing(12, spread=(0.6, 1, 1.6))
    assert verdicts(timing(10), scattered, timing(12, "2")) == "steady slower"


def test_an_upgrade_that_undoes_another_is_a_change():
    assert verdicts(timing(10), timing(8, "2"), timing(10, "3")) == "faster slower"


def test_small_steps_that_add_up_are_flagged_against_where_they_began():
    history = [timing(10 * 1.02**step, str(step)) for step in range(5)]
    findings = follow(*history)
    assert [f.verdict for f in findings[1:]] == ["steady", "steady", "slower", "steady"]
    assert findings[3].baseline is history[0]


def test_a_failure_is_flagged_once_and_speed_is_compared_across_it():
    assert verdicts(*map(timing, (10, None, None, 10))) == "broken untested fixed"
    assert verdicts(*map(timing, (10, None, 13))) == "broken slower"
    assert verdicts(*map(timing, (None, None, 10))) == "untested untested"
