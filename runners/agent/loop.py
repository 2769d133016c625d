"""The agent's main loop, which delivers results, announces devices, claims a job and runs it."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import platform
import shutil
import time
import uuid
from pathlib import Path
from typing import Callable, Iterator, Sequence

from runners.agent import disk
from runners.agent.cache import Cache
from runners.agent.disk import DiskWatch
from runners.agent.errors import NoRoomError, ObstructedError, UnfitJobError, WithdrawnError
from runners.agent.heartbeat import Pulse
from runners.agent.inventory import take_inventory
from runners.agent.job import carry_out
from runners.agent.outbox import Outbox
from runners.agent.site import Backoff, NewerJobError, Site, persist
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.load import format_rate
from runners.devices.system import fingerprint
from runners.errors import RunnerError
from runners.lock import lock_if_free, locked_folder, machine_to_ourselves
from runners.protocol.job import Announcement, Claim, JobDocument, Offer, Welcome
from runners.terminal import count_results, say
from runners.uploads.client import TIMEOUT_S, Client, UnavailableError

# How long `--once` waits for a site that is down.
ONCE_PATIENCE_S = 60.0
# A job whose files don't come for this long is given back.
DOWNLOAD_PATIENCE_S = 600.0
PROBE_EVERY_S = 600.0
OBSTRUCTED_PAUSES_S = (2.0, 300.0)
_FAREWELL_TIMEOUT_S = 5.0
_PREPARING_POLL_S = 0.5


class Slot:
    """The first numbered folder that no running agent holds, so a restart gets the same name."""

    def __init__(self, home: Path) -> None:
        self._all = home / "agents"
        self._all.mkdir(parents=True, exist_ok=True)
        with locked_folder(self._all):
            for number in itertools.count(1):
                self._folder = self._all / str(number)
                self._folder.mkdir(exist_ok=True)
                descriptor = lock_if_free(self._folder)
                if descriptor is not None:
                    self._descriptor = descriptor
                    break
        # Containers of one image have the same home and machine id, but not the same host name.
        self.name = f"{fingerprint(platform.node(), str(home.resolve()))[:12]}-{number}"

    def close(self) -> None:
        os.close(self._descriptor)

    def clear_leftovers(self) -> None:
        """Removes the work of agents that were killed. Call it between jobs."""
        shutil.rmtree(self._folder / "work", ignore_errors=True)
        # Under the lock, or an agent that is starting would take its own folder to be in use.
        with locked_folder(self._all):
            for work in self._all.glob("*/work"):
                descriptor = lock_if_free(work.parent)
                if descriptor is not None:
                    shutil.rmtree(work, ignore_errors=True)
                    os.close(descriptor)

    @contextlib.contextmanager
    def work_folder(self) -> Iterator[Path]:
        work = self._folder / "work"
        try:
            work.mkdir()
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


class _MachineBusyError(Exception):
    pass


def _say_waiting() -> None:
    say("Another run has this machine. Waiting for it to end.")


def _refuse_to_wait() -> None:
    raise _MachineBusyError


class Agent:
    def __init__(
        self, client: Client, home: Path, pythons: Sequence[str], cache_bytes: int, once: bool
    ) -> None:
        self._site, self._home, self._pythons, self._once = Site(client), home, pythons, once
        self._patience_s = ONCE_PATIENCE_S if once else math.inf
        self._disk = DiskWatch(self._site, home, once)
        self._disk.when_there_is_room(lambda: self._open_folders(cache_bytes))
        self._interpreters = Interpreters(pythons)
        self._announcement: Announcement | None = None
        self._welcome: Welcome | None = None
        self._probe_due_s = 0.0
        self._obstructed = Backoff(*OBSTRUCTED_PAUSES_S)
        # The attempt that the site may think we are working on, and that has no result yet.
        self._attempt: str | None = None

    def _open_folders(self, cache_bytes: int) -> None:
        self._outbox = Outbox(self._home / "spool", self._site)
        self._cache = Cache(self._home / "cache", cache_bytes, self._site.download)
        self._slot = Slot(self._home)

    def run(self) -> None:
        """Returns only with `once`, when no job is left."""
        try:
            while self._round():
                pass
        except BaseException as error:
            self._farewell(error)
            raise
        finally:
            self._slot.close()

    def _round(self) -> bool:
        # A claim ends the attempt that we hold, so its result must be there first.
        self._deliver()
        # With no room we claim nothing, because each job would only lose an attempt.
        self._disk.when_there_is_room(self._make_room)
        announcement = self._announcement or self._disk.when_there_is_room(
            lambda: self._probe(_say_waiting)
        )
        if self._welcome is None:
            self._welcome = persist(lambda: self._site.announce(announcement), self._patience_s)
        poll_s = self._welcome.poll_s
        try:
            offer = self._take_a_job(announcement.machine)
        except UnfitJobError as error:
            say(f"error: {error}")
            self._outbox.give_back(self._let_go(), "failed", str(error))
            return True
        except ObstructedError as error:
            self._step_back(error)
            return True

        if offer is None:
            self._welcome = None
            time.sleep(self._obstructed.next_s())
        elif offer.job is None:
            if self._once and not offer.preparing:
                return False
            self._probe_if_due()
            time.sleep(min(poll_s, _PREPARING_POLL_S) if offer.preparing else poll_s)
        return True

    def _probe(self, on_wait: Callable[[], object]) -> Announcement:
        # On a full disk every runtime would seem to be broken, and the site would skip them all.
        self._disk.require_writable()
        with machine_to_ourselves(on_wait):
            interpreters = Interpreters(self._pythons)
            found = take_inventory(interpreters)
        if found != self._announcement:
            for device in found.devices:
                runtimes = ", ".join(" ".join(pair) for pair in device.runtimes.items())
                advice = "no runtime can use it. `doctor` says why."
                say(f"{device.hardware_name}: {device.obstacle or runtimes or advice}")
            say(f"Taking jobs from {self._site.client.url}")
        self._interpreters, self._announcement, self._welcome = interpreters, found, None
        self._probe_due_s = time.monotonic() + PROBE_EVERY_S
        return found

    def _probe_if_due(self) -> None:
        if time.monotonic() < self._probe_due_s:
            return
        try:
            self._probe(_refuse_to_wait)
        except _MachineBusyError:
            pass  # To wait would stop our claims, and the site would take us to be offline.
        except (RunnerError, NoRoomError, OSError) as error:
            say(f"warning: Could not look for new devices and runtimes: {error}")
            self._probe_due_s = time.monotonic() + PROBE_EVERY_S

    def _take_a_job(self, machine: str) -> Offer | None:
        room_bytes = self._cache.room_bytes()
        claim = Claim(machine, self._slot.name, str(uuid.uuid4()), room_bytes)
        self._attempt = claim.attempt
        offer = persist(lambda: self._site.claim(claim), self._patience_s)
        if offer and offer.job:
            self._work_on(offer.job)
        self._attempt = None
        if offer and not offer.preparing:
            self._disk.note_jobs_left(room_bytes, offer.needed_bytes)
        return offer

    def _work_on(self, job: JobDocument) -> None:
        sent = job.workload
        load = f", at {format_rate(job.rate_per_s)} requests/s" if job.rate_per_s else ""
        options = "".join(f", {name}={value}" for name, value in job.options.items())
        say(
            f"Job {job.id}: {sent.model.name}, {job.runtime} "
            f"{job.precision or sent.precision}, batch {sent.batch}{options}{load}"
        )
        patience_s = min(self._patience_s, DOWNLOAD_PATIENCE_S)
        with Pulse(self._site, job.attempt, job.lease_s) as pulse:
            try:
                setback = persist(lambda: self._measure(job, pulse), patience_s, pulse.sleep)
            except WithdrawnError as error:
                say(f"Job {job.id} was dropped. {error}")
                return
            except UnavailableError as error:
                raise ObstructedError(f"A file could not be fetched. {error}") from None
            except OSError as error:
                kind = NoRoomError if disk.is_disk_full(error) else ObstructedError
                raise kind(f"The runner's system said: {error.strerror or error}.") from None
            except (RunnerError, UnfitJobError, ObstructedError):
                raise
            # One job's surprise must not take the device out of the lab.
            except Exception as error:
                raise UnfitJobError(f"The runner failed: {error!r}") from None
            self._disk.pauses.reset()
            self._obstructed.reset()
            self._deliver(setback)

    def _measure(self, job: JobDocument, pulse: Pulse) -> UnavailableError | None:
        """Returns why the result is still waiting, if it is."""

        def on_wait() -> None:
            _say_waiting()
            pulse.report("waiting for the machine")

        with machine_to_ourselves(on_wait, pulse.checkpoint):
            with self._slot.work_folder() as folder:
                result = carry_out(job, folder, self._cache, self._interpreters, pulse)
                self._outbox.add(result)
                self._attempt = None
            if result.reason:
                say(f"Job {job.id} is {result.status}. {result.reason}")
            pulse.report("uploading")
            # Tried while we have the machine, or the result would wait out the next run's turn.
            try:
                self._outbox.send_results()
            except UnavailableError as error:
                return error
        return None

    def _deliver(self, setback: UnavailableError | None = None) -> None:
        def send() -> None:
            if self._outbox.has_results:
                with machine_to_ourselves(_say_waiting):
                    self._outbox.spool_again()
                    self._outbox.send_results()
            self._outbox.send_releases(TIMEOUT_S)

        persist(send, self._patience_s, setback=setback)

    def _let_go(self) -> str:
        attempt, self._attempt = str(self._attempt), None
        return attempt

    def _step_back(self, error: ObstructedError) -> None:
        self._outbox.give_back(self._let_go(), "obstructed", str(error))
        self._deliver()
        # A device may have gone, and looking again also checks that files can be written.
        self._announcement = None
        if isinstance(error, NoRoomError):
            self._disk.pause_after(error)
        else:
            pause_s = self._obstructed.next_s()
            say(f"warning: {error} The next claim is in {pause_s:.0f} s.")
            time.sleep(pause_s)

    def _make_room(self) -> None:
        self._slot.clear_leftovers()
        self._cache.trim()
        disk.require_room(self._home)

    def _farewell(self, cause: BaseException) -> None:
        """One try, so that the job need not wait for its lease to lapse."""
        if self._attempt:
            why = f" {cause}" if isinstance(cause, NewerJobError) else ""
            self._outbox.give_back(self._let_go(), "stopped", f"The agent stopped.{why}")
        self._outbox.spool_again()
        with contextlib.suppress(RunnerError):
            self._outbox.send_releases(_FAREWELL_TIMEOUT_S)
        if waiting := self._outbox.spool.waiting():
            say(f"{count_results(len(waiting))} kept in {self._outbox.spool.folder}.")
        if self._outbox.unspooled:
            say("error: A result is lost, as the disk is full. The site will run its job again.")
