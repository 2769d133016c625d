"""Runs a command with TEST_DATABASE_URL set to a throwaway PostgreSQL."""

import os
import subprocess
import sys

from bench.postgres import new_database, postgres_server

if __name__ == "__main__":
    with postgres_server(durable=False) as server_url:
        variables = os.environ | {"TEST_DATABASE_URL": new_database(server_url)}
        sys.exit(subprocess.call(sys.argv[1:], env=variables))
