"""A throwaway PostgreSQL server on loopback, for the benchmarks and the tests."""

import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from bench.loopback import free_port


def find_pg_ctl() -> str | None:
    debians = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")))
    return debians[-1] if debians else shutil.which("pg_ctl")


@contextmanager
def postgres_server(*, durable: bool = True) -> Iterator[str]:
    """Yields its address. With `durable`, its settings are PostgreSQL's defaults."""
    if (pg_ctl := find_pg_ctl()) is None:
        raise SystemExit("PostgreSQL is not installed.")
    # PostgreSQL refuses to run as root.
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with ExitStack() as stack:
        # Not a TemporaryDirectory, which at exit would go before the server has stopped.
        folder = tempfile.mkdtemp(prefix="paretoboard-postgres-")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if user:
            shutil.chown(folder, user)

        def control(*arguments: str) -> None:
            command = [pg_ctl, "-s", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        control("initdb", "-o", "-U tester -A trust -E UTF8 --no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder}" + " -F" * (not durable)
        control("start", "-l", f"{folder}/log", "-o", options)
        stack.callback(control, "stop", "-m", "immediate")
        yield f"postgres://tester@127.0.0.1:{port}"


def new_database(server_url: str, name: str | None = None) -> str:
    name = name or f"site_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"
