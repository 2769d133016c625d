import pytest
from django.core.management import CommandError, call_command

from tests.support.processes import ROOT, wait_for
from tests.support.services import Redis, celery, prepared_site

TASK_APP = {"DJANGO_SETTINGS_MODULE": "tests.end_to_end.task_app.settings", "PYTHONPATH": str(ROOT)}


def marks(site, name):
    path = site.folder / "home" / name
    return len(path.read_text()) if path.exists() else 0


def wait_for_more_quick_tasks(site):
    before = marks(site, "brief")
    wait_for(lambda: marks(site, "brief") >= before + 3, "quick tasks")


def test_inside_serve_neither_a_slow_task_nor_a_failing_one_stops_the_rest(tmp_path):
    with prepared_site(tmp_path, **TASK_APP).started() as site:
        wait_for(lambda: marks(site, "endless"), "the slow task")
        wait_for_more_quick_tasks(site)
    assert marks(site, "endless") == 1
    assert site.log.read_text().count("RuntimeError: a periodic task went wrong") >= 2
    assert site.process.returncode == 0


def test_worker_and_beat_keep_quick_tasks_going_past_slow_ones_and_a_restart_of_redis(tmp_path):
    with Redis() as redis:
        site = prepared_site(tmp_path, CELERY_BROKER_URL=redis.url, **TASK_APP)
        with celery(site, "worker", "--concurrency", "2") as worker, celery(site, "beat") as beat:
            wait_for(lambda: marks(site, "endless") == 2, "two slow tasks")
            wait_for_more_quick_tasks(site)
            redis.kill()
            for process in (worker, beat):
                wait_for(lambda p=process: "onnection" in p.log.read_text(), "a complaint")
            redis.start()
            wait_for_more_quick_tasks(site)
    assert marks(site, "endless") == 2
    assert (worker.returncode, beat.returncode) == (0, 0)
    assert list(tmp_path.glob("home/beat-schedule*"))


@pytest.mark.parametrize("command", ["worker", "beat"])
def test_with_no_broker_they_say_what_to_set(command, settings):
    settings.CELERY_BROKER_URL = ""
    with pytest.raises(CommandError, match="CELERY_BROKER_URL is not set"):
        call_command(command)
