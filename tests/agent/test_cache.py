import hashlib
import os
import time

import pytest

from runners.agent.cache import Cache
from runners.agent.errors import NoRoomError, RetryableJobError
from runners.agent.loop import AgentFolder
from runners.protocol.job import JobFile
from runners.uploads.client import SiteUnavailableError


class Shelf:
    """Serves files in pieces of 10 bytes. Each entry in `cuts` ends one download early."""

    def __init__(self, folder):
        self.folder, self.contents, self.requests, self.cuts = folder, {}, [], []
        self.jobs = 0

    def file(self, name):
        content = name.encode().ljust(100, b".")
        file = JobFile(name, hashlib.sha256(content).hexdigest(), len(content))
        self.contents[file.sha256] = content
        return file

    def download(self, file, offset):
        self.requests.append((file.path, offset))
        end = self.cuts.pop(0) if self.cuts else file.size_bytes
        for start in range(offset, end, 10):
            yield start, self.contents[file.sha256][start : start + 10]
        if end < file.size_bytes:
            raise SiteUnavailableError("cut")

    def cache(self, cap_bytes=1000):
        return Cache(self.folder / "cache", cap_bytes, self.download)

    def provide_files(self, *names, cap_bytes=1000, linkable=()):
        self.jobs += 1
        target = self.folder / f"job-{self.jobs}"
        self.cache(cap_bytes).provide_files(
            [*map(self.file, names)], linkable, target, lambda *_: None
        )
        return target

    def cached(self):
        return sorted(p.read_text().strip(".") for p in (self.folder / "cache").iterdir())


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


def test_a_file_is_fetched_once_and_again_only_if_damaged(shelf):
    shelf.provide_files("a")
    shelf.provide_files("a")
    assert shelf.requests == [("a", 0)]
    (entry,) = (shelf.folder / "cache").iterdir()
    entry.write_bytes(b"x" * 100)
    assert (shelf.provide_files("a") / "a").read_bytes() == shelf.contents[entry.name]
    assert shelf.requests == [("a", 0)] * 2


def test_a_cut_download_goes_on_from_where_it_stopped(shelf):
    shelf.cuts = [30, 30]
    with pytest.raises(SiteUnavailableError):
        shelf.provide_files("a")
    shelf.provide_files("a")
    assert shelf.requests == [("a", 0), ("a", 30), ("a", 30)]
    assert shelf.cached() == ["a"]


def test_a_damaged_part_is_dropped_but_wrong_bytes_from_the_site_are_an_error(shelf):
    file, cache = shelf.file("a"), shelf.cache()
    (cache.folder / f"{file.sha256}.partial").write_bytes(b"x" * 50)
    shelf.provide_files("a")
    assert shelf.requests == [("a", 50), ("a", 0)]

    file = shelf.file("b")
    shelf.contents[file.sha256] = b"x" * 100
    with pytest.raises(RetryableJobError, match="wrong hash"):
        cache.provide_files([file], (), shelf.folder / "job", lambda *_: None)
    assert shelf.cached() == ["a"]


def test_the_least_recently_used_goes_first_even_if_the_clock_has_gone_back(shelf):
    shelf.provide_files("a")
    (entry,) = (shelf.folder / "cache").iterdir()
    os.utime(entry, (time.time() + 10**8,) * 2)
    for name in "bcbd":
        shelf.provide_files(name, cap_bytes=300)
    assert shelf.cached() == ["b", "c", "d"]
    shelf.provide_files("e", cap_bytes=300)
    assert shelf.cached() == ["b", "d", "e"]


def test_files_in_use_outlast_the_cap(shelf):
    job = shelf.provide_files("model", "weights", cap_bytes=0, linkable=["model"])
    shelf.provide_files("other", cap_bytes=0)
    shelf.cache(0).trim()
    assert shelf.cached() == ["model"]
    assert (job / "weights").read_text().startswith("weights")
    (job / "model").unlink()
    shelf.cache(0).trim()
    assert shelf.cached() == []


@pytest.mark.parametrize("cap_bytes", [0, 1000])
def test_weights_are_never_links(shelf, cap_bytes):
    job = shelf.provide_files("sub/weights", cap_bytes=cap_bytes)
    assert (job / "sub/weights").lstat().st_nlink == 1 and not (job / "sub/weights").is_symlink()


def test_a_job_that_could_never_fit_costs_no_download_and_no_cached_file(shelf):
    shelf.provide_files("a")
    huge = JobFile("huge", "0" * 64, 2**60)
    with pytest.raises(NoRoomError, match="MiB, and needs"):
        shelf.cache().provide_files([huge], (), shelf.folder / "job", lambda *_: None)
    assert (shelf.cached(), shelf.requests) == (["a"], [("a", 0)])


def test_agents_of_one_home_differ_in_name_and_clear_only_the_work_of_the_dead(tmp_path):
    first, second, third = AgentFolder(tmp_path), AgentFolder(tmp_path), AgentFolder(tmp_path)
    elsewhere = AgentFolder(tmp_path / "other")
    assert len({first.name, second.name, third.name, elsewhere.name}) == 4
    with first.work_folder() as living, third.work_folder() as dead:
        third.close()
        second.clear_leftovers()
        assert (living.exists(), dead.exists()) == (True, False)
    first.close()
    restarted = AgentFolder(tmp_path)
    assert restarted.name == first.name
    for slot in (second, elsewhere, restarted):
        slot.close()
