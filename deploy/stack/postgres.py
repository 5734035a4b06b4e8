"""A temporary PostgreSQL server on a free loopback port."""

from __future__ import annotations

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from stack.network import HOST, allocate_port
from stack.process import Process
from stack.programs import StackError, get_program_path

_RUN_AS_USER_SCRIPT = """
import os, sys
os.setgroups([])
os.setgid(int(sys.argv[2]))
os.setuid(int(sys.argv[1]))
os.execv(sys.argv[3], sys.argv[3:])
"""


class Postgres(Process):
    """PostgreSQL rejects the root user, so under root it runs as `nobody`, which needs read access to its binaries.

    The data directory is temporary, and is removed when the context exits.
    """

    def __init__(self) -> None:
        initdb = get_program_path("initdb")
        postgres = get_program_path("postgres")
        directory = Path(tempfile.mkdtemp(prefix="postgres-"))
        port = allocate_port()
        password = secrets.token_hex(16)
        self.url = f"postgresql://postgres:{password}@{HOST}:{port}/postgres"
        (directory / "password").write_text(password)
        wrapper: list[str] = []
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            for path in (directory, directory / "password"):
                os.chown(path, user.pw_uid, user.pw_gid)
            wrapper = [sys.executable, "-c", _RUN_AS_USER_SCRIPT, str(user.pw_uid), str(user.pw_gid)]
        options = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N"]
        result = subprocess.run(
            [*wrapper, str(initdb), *options, "data"], cwd=directory, capture_output=True, text=True
        )
        if result.returncode != 0:
            shutil.rmtree(directory)
            raise StackError(f"initdb failed:\n{result.stderr}")
        command = [*wrapper, postgres, "-D", "data", "-h", HOST, "-p", port, "-k", "", "-F"]
        super().__init__("postgres", directory, command, {})

    def __exit__(self, *_: object) -> None:
        # On SIGTERM, PostgreSQL waits for its clients to disconnect.
        self.send_signal(signal.SIGINT)
        self.stop()
        shutil.rmtree(self.directory)

    def is_ready(self) -> bool:
        return "ready to accept connections" in self.read_log()
