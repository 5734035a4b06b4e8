"""`blockx replay` runs stored code with an executor's restrictions, unless it is given `--no-sandbox`."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import blockdb
import blockx
from blockx import function
from fleet import without_landlock
from support import expect_backfill_failure, make_address, make_pipeline, run_cli, wait_until

from .amounts import prepare_table, run_cli_json

pytestmark = pytest.mark.usefixtures("deployment_mode")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Landlock and seccomp")

BLOCKX = str(Path(sys.executable).with_name("blockx"))
# Import rules are not the boundary, so these tests take the real importer from a standard function's globals.
PRELUDE = """
import json, blockdb, blockx
load = json.loads.__globals__["__builtins__"]["__import__"]
os = load("os")
"""


def store_failed_call(body, **options):
    """Stores a task that fails because the table `test.flag` is empty. On replay it runs `body`."""
    flag = blockdb.create_table("test.flag", "normal", {"n": "INT"})
    flag.upsert({"id": "other", "n": 1})
    source = f"{PRELUDE}def _():\n    assert blockdb.NormalTable('test.flag').get('set')\n"
    source += "".join(f"    {line}\n" for line in body.splitlines())
    config = blockx.CallListCallConfig(blockx.Function(source_code=source), [[]])
    assert "AssertionError" in blockx.TaskBuilder.build(config, **options).submit().task_result.failure.message
    flag.upsert({"id": "set", "n": 1})


@contextmanager
def start_replay(*arguments, **streams):
    with subprocess.Popen([BLOCKX, "replay", *arguments], text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until_running(process):
    """Returns the sandboxed process, once the function has printed `running`."""
    assert "running\n" in iter(process.stderr.readline, "")
    [child] = psutil.Process(process.pid).children()
    return child


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@linux_only
def test_reading_a_file_is_denied():
    secret = Path("secret.txt").absolute()
    secret.write_text("contents")
    store_failed_call(f"return load('io').open({str(secret)!r}).read()")
    assert run_cli_json("replay", check=False)["error"].startswith("PermissionError")
    assert run_cli_json("replay", "--no-sandbox")["result"] == "contents"


def test_environment_variables_are_not_inherited(monkeypatch):
    monkeypatch.setenv("REPLAY_SECRET", "value")
    store_failed_call("return os.environ.get('REPLAY_SECRET')")
    assert run_cli_json("replay")["result"] is None
    assert run_cli_json("replay", "--no-sandbox")["result"] == "value"


@linux_only
def test_writing_a_file_is_denied():
    target = Path("written.txt").absolute()
    store_failed_call(f"os.close(os.open({str(target)!r}, os.O_WRONLY | os.O_CREAT))")
    assert run_cli_json("replay", check=False)["error"].startswith("PermissionError") and not target.exists()
    assert run_cli_json("replay", "--no-sandbox")["ok"] and target.exists()


@linux_only
def test_connecting_to_a_socket_is_denied():
    with socket.create_server(("127.0.0.1", 0)) as server:
        store_failed_call(f"with load('socket').socket() as client: client.connect({server.getsockname()!r})")
        assert run_cli_json("replay", check=False)["error"].startswith("PermissionError")
        assert select.select([server], [], [], 0)[0] == []
        assert run_cli_json("replay", "--no-sandbox")["ok"]
        assert select.select([server], [], [], 10)[0] == [server]


@linux_only
def test_child_functions_edited_files_and_the_debugger_are_sandboxed():
    secret = Path("secret.txt").absolute()
    secret.write_text("contents")
    expression = f"load('io').open({str(secret)!r}).read()"
    function.save("child", f"{PRELUDE}def _(): return {expression}")
    store_failed_call("return blockx.function.call('child')")
    assert "PermissionError" in run_cli_json("replay", check=False)["error"]
    assert run_cli_json("replay", "--no-sandbox")["result"] == "contents"

    loader = "load = json.loads.__globals__['__builtins__']['__import__']"
    Path("edited.py").write_text(f"import json\ndef _():\n    {loader}\n    return {expression}\n")
    assert "PermissionError" in run_cli_json("replay", "--file", "edited.py", check=False)["error"]
    assert run_cli_json("replay", "--file", "edited.py", "--no-sandbox")["result"] == "contents"

    Path("failing.py").write_text(f"import json\ndef _():\n    {loader}\n    raise ValueError\n")
    arguments = ("replay", "--file", "failing.py", "--pdb")
    options = {"input": f"p {expression}\n", "check": False}
    assert "PermissionError" in run_cli(*arguments, **options).stdout
    assert "'contents'" in run_cli(*arguments, "--no-sandbox", **options).stdout


@linux_only
def test_without_landlock_a_client_refuses_and_embedded_mode_warns(request):
    store_failed_call("print('running')")
    command = [sys.executable, without_landlock.__file__, BLOCKX, "replay"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "Landlock" in process.stderr
    if request.node.callspec.params["deployment_mode"] == "served":
        assert process.returncode == 1 and "--no-sandbox" in process.stderr and "running" not in process.stderr
    else:
        assert process.returncode == 0 and "running" in process.stderr


@pytest.mark.parametrize("statement", ["pass", "blockdb.NormalTable('test.flag').get('set')"])
def test_an_infinite_loop_times_out(statement):
    store_failed_call(f"print('running')\nwhile True: {statement}", call_timeout=2)
    with start_replay(stderr=subprocess.PIPE) as process:
        child = wait_until_running(process)
        assert process.wait(30) == 1 and "exceeded its timeout of 2 s" in process.stderr.read()
    assert not child.is_running()


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_the_child_exits_with_the_command(signal_number, status):
    store_failed_call("print('running')\nwhile True: pass")
    with start_replay(stderr=subprocess.PIPE) as process:
        child = wait_until_running(process)
        process.send_signal(signal_number)
        assert process.wait(30) == status
    wait_until(lambda: has_exited(child), "the sandboxed process to exit")


def format_raw_write(payload):
    return f"os.write(0, {len(payload).to_bytes(8) + payload!r})\nwhile True: pass"


ABNORMAL_EXITS = {
    "os._exit": ("os._exit(3)", "exited with status 3"),
    "sys.exit": ("exit(0)", "SystemExit: 0"),
    "abort": ("os.abort()", "terminated by signal 6"),
    "memory": pytest.param("return len(bytes(8 << 30))", "ran out of memory (2048 MB", marks=linux_only),
    "invalid JSON": (format_raw_write(b"\x80\x04N."), "protocol error"),
    "unknown method": (format_raw_write(b'["tuple","call","jobs"]'), "protocol error"),
    "input without --pdb": (format_raw_write(b'["tuple","input","password: "]'), "protocol error"),
    "oversized message": ("os.write(0, b'\\xff' * 8)\nwhile True: pass", "exceeds the limit"),
}


@pytest.mark.parametrize(("body", "expected"), ABNORMAL_EXITS.values(), ids=ABNORMAL_EXITS)
def test_an_abnormal_exit_is_reported(body, expected):
    store_failed_call(body)
    process = run_cli("replay", "--json", check=False)
    assert process.returncode == 1 and expected in json.loads(process.stdout)["error"]


@pytest.mark.parametrize("flags", [(), ("--no-sandbox",)])
def test_control_characters_are_escaped(flags):
    store_failed_call(
        "import sys\nprint('\\x1b[1m')\nprint('\\x1b[2m\\ud800', file=sys.stderr)\n"
        "return type('Value', (), {'__repr__': lambda self: '\\x1b[3m'})()"
    )
    process = run_cli("replay", *flags)
    assert process.stderr.endswith("\\x1b[1m\n\\x1b[2m\\ud800\n") and process.stdout == "It returned \\x1b[3m\n"


def test_values_and_read_errors_match_those_without_the_sandbox():
    store_failed_call(
        "import datetime, decimal\n"
        "table, errors = blockdb.NormalTable('test.flag'), []\n"
        "for read in (lambda: blockdb.NormalTable('test.absent').get('a'), lambda: table.get(decimal.Decimal(1))):\n"
        "    try: read()\n"
        "    except Exception as error: errors.append((type(error).__name__, str(error)))\n"
        "time = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)\n"
        "values = [-2**300, 0.1, float('inf'), b'a', time, {1: (True,)}, decimal.Decimal('1.5')]\n"
        "return errors, values, table.get_many(['set', None]), table.find({'n': 1}, '-id', 1)"
    )
    stdout = run_cli("replay").stdout
    assert "NotFoundError" in stdout and "not Decimal('1')" in stdout
    assert stdout == run_cli("replay", "--no-sandbox").stdout


def test_a_result_that_cannot_be_printed_is_an_error():
    store_failed_call("return {type('\\x1b', (), {})(): 1}")
    process = run_cli("replay", "--json", check=False)
    assert process.returncode == 1 and "cannot print" in process.stderr and "\x1b" not in process.stderr


def test_records_are_checked_against_the_target_table():
    source = "import decimal\ndef _(log): return {'amount': decimal.Decimal(1)}"
    expect_backfill_failure(make_pipeline(source, prepare_table({5: 1})), 1)
    report = run_cli_json("replay", check=False)
    assert "Decimal" in report["error"] and report == run_cli_json("replay", "--no-sandbox", check=False)


def test_chain_reads_are_served_by_the_parent(anvil):
    store_failed_call(f"from blockx.evm import EVM\nreturn EVM('dev', 0).get_code({make_address(99)!r})")
    assert run_cli_json("replay")["result"] == "0x"


def test_the_debugger_is_relayed_to_a_terminal_that_the_child_does_not_have():
    store_failed_call("raise ValueError")
    controller, terminal = pty.openpty()

    def read_until_prompt():
        output = b""
        while not output.endswith(b"(Pdb) "):
            assert select.select([controller], [], [], 30)[0], output
            output += os.read(controller, 4096)
        return output

    try:
        with start_replay("--pdb", stdin=terminal, stdout=terminal, stderr=terminal) as process:
            read_until_prompt()
            os.write(controller, b"print(any(map(os.isatty, range(256))), chr(27) + '[1m')\n")
            assert b"False \\x1b[1m" in read_until_prompt()
            wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING, "the prompt to block")
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in read_until_prompt()
            os.write(controller, b"quit\n")
            assert process.wait(30) == 1
    finally:
        os.close(controller)
        os.close(terminal)
