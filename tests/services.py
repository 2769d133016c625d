"""Throwaway PostgreSQL, Redis and Celery processes, on loopback."""

import atexit
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psycopg

from tests import needs
from tests.processes import Site, free_port, wait_for


@cache
def _postgres_server():
    """Started on first use, and shared by all the tests of this process."""
    debians = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")))
    pg_ctl = debians[-1] if debians else needs.program("pg_ctl")
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    port, folder = free_port(), tempfile.mkdtemp(prefix="paretoboard-postgres-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if user:
        shutil.chown(folder, user)

    def control(*arguments):
        command = [pg_ctl, "-s", "-D", f"{folder}/data", *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True)

    control("initdb", "-o", "-U tester -A trust -E UTF8 --no-sync")
    control("start", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
    atexit.register(control, "stop", "-m", "immediate")
    return f"postgres://tester@127.0.0.1:{port}"


def postgres_url():
    """The address of a new, empty database."""
    name = f"site_{uuid.uuid4().hex}"
    with psycopg.connect(f"{_postgres_server()}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{_postgres_server()}/{name}"


def database_url(database):
    return {"sqlite": str, "postgresql": postgres_url}[database]()


@cache
def _prepared_home():
    folder = Path(tempfile.mkdtemp(prefix="paretoboard-prepared-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder / "home", Site(folder).token("staff", "--staff")


def prepared_site(folder, **variables):
    """A site on SQLite with a `staff_token`. It is a copy, because setting one up takes seconds."""
    site = Site(folder, **variables)
    home, site.staff_token = _prepared_home()
    shutil.copytree(home, folder / "home")
    return site


class Redis:
    """Keeps nothing on disk, so stopping it loses every message. It returns on the same port."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command = [needs.program("redis-server"), *options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(self._listens, "Redis")

    def _listens(self):
        assert self.process.poll() is None, "Redis did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running(site, program, command, *arguments):
    """Yields the process, which has a `log`."""
    log = site.folder / f"{command}-{uuid.uuid4().hex[:8]}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [site.programs / program, command, *arguments],
            env=site.environment,
            cwd=site.folder,
            stdout=output,
            stderr=output,
        )
    process.log = log
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


def celery(site, command, *arguments):
    """Runs `worker` or `beat` for a site."""
    return running(site, "paretoboard", command, *arguments)
