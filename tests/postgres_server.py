"""A throwaway PostgreSQL server on the loopback address, with a password."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy


@dataclass
class Postgres:
    port: int
    password: str = field(default_factory=lambda: f"p@ss/{secrets.token_hex(8)}")
    numbers: itertools.count = field(default_factory=itertools.count)

    def engine(self, database="postgres"):
        url = sqlalchemy.make_url(self.url(database)).set(
            drivername="postgresql+psycopg", password=self.password
        )
        return sqlalchemy.create_engine(
            url, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
        )

    def url(self, database):
        """As a site would write it, without the password."""
        return f"postgresql://tester@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The name of an empty one."""
        name = f"test_{next(self.numbers)}"
        with self.engine().connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return name


def find_programs():
    """Debian keeps the server's programs off the path."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


@contextmanager
def running(programs):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Postgres(probe.getsockname()[1])
    # PostgreSQL refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="fedgrove-postgres-") as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(server.password)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        run(
            "initdb",
            "-Utester",
            "-Ascram-sha-256",
            "--pwfile=password",
            "-EUTF8",
            "--locale=C",
            "-N",
        )
        with Path(folder, "data", "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {server.port}\n")
            settings.write("unix_socket_directories = ''\n")
        run("pg_ctl", "start", "--wait", "--log=server.log")
        try:
            yield server
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
