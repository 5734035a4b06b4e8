"""Runs each code block of docs/tutorial.md and checks its documented output, in which `...` matches any text."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from support import wait_until

ROOT = Path(__file__).parents[2]
STEP_PATTERN = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$|^Press Enter', re.MULTILINE | re.DOTALL)


@pytest.fixture
def node():
    command = [sys.executable, ROOT / "examples" / "tutorial" / "node.py"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as node:
        yield node


class Terminal(ExitStack):
    def __init__(self, node_url):
        super().__init__()
        self.node_url = node_url
        self.jobs = []
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        del self.environment["BLOCKX_HOME"]

    def run_command(self, command, expected_output):
        if command.startswith("export "):
            self.environment[command.removeprefix("export ").partition("=")[0]] = self.node_url
        elif command.endswith(" &"):
            job = subprocess.Popen(["bash", "-c", f"exec {command.removesuffix(' &')}"], env=self.environment)
            self.jobs.append(self.enter_context(job))
            self.callback(job.kill)
        elif command.startswith("kill "):
            for job in [self.jobs[int(number) - 1] for number in re.findall(r"%(\d)", command)]:
                assert job.poll() is None, f"{job.args} exited before the kill command"
                job.terminate()
                job.wait()
                self.jobs[self.jobs.index(job)] = None
        else:
            literal_parts = re.split(r"^\.{3}\n|\.{3}", expected_output, flags=re.MULTILINE)
            self.assert_output(command, ".*".join(map(re.escape, literal_parts)))

    def assert_output(self, command, pattern):
        def capture_output():
            options = {"env": self.environment, "stdout": PIPE, "stderr": STDOUT, "text": True}
            return subprocess.run(["bash", "-c", command], **options).stdout

        if any(self.jobs):
            wait_until(lambda: re.fullmatch(pattern, capture_output(), re.DOTALL), f"the output of {command}")
        else:
            output = capture_output()
            assert re.fullmatch(pattern + "\n*", output, re.DOTALL), f"$ {command}\n{output}"


def test_tutorial_commands_produce_documented_output(node):
    steps = STEP_PATTERN.findall((ROOT / "docs" / "tutorial.md").read_text())
    assert {language for language, _, _ in steps} == {"", "console", "diff", "python"}
    with Terminal(node.stdout.readline().strip().partition("=")[2]) as terminal:
        for language, file_name, text in steps:
            if language == "python":
                Path(file_name).write_text(text)
            elif language == "diff":
                old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", text, re.MULTILINE)) for sign in "-+")
                assert Path(file_name).read_text().count(old) == 1
                Path(file_name).write_text(Path(file_name).read_text().replace(old, new))
            elif language == "console":
                for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                    terminal.run_command(*entry.split("\n", 1))
            else:
                print(file=node.stdin, flush=True)
                assert "Sent" in node.stdout.readline()
