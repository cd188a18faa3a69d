"""A PostgreSQL server on loopback, in a temporary folder, with a password."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "a-secret-password"


def programs():
    """Debian keeps them off the PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


class Cluster:
    def __enter__(self):
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.home = Path(tempfile.mkdtemp(prefix="cfl-postgres-"))
        self.data = self.home / "data"
        (self.home / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.home, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"postgresql://cfl@127.0.0.1:{self.port}/postgres"
        access = ["--username=cfl", "--auth=scram-sha-256", "--pwfile=password"]
        self._run("initdb", *access, "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()
        return self

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "--wait", "--log=server.log", "--options", options)

    def crash(self):
        """End it at once, so that it must recover as it starts again."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *words):
        command = [programs() / program, "-D", self.data, *words]
        subprocess.run(command, cwd=self.home, user=self._user, check=True, capture_output=True)

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.home)
