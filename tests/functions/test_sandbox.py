"""The import rules, kernel sandbox and state isolation of functions."""

import os
import socket
import sys

import pytest

import blockx
from tasks.helpers import expect_failure, expect_success, install_package, run_calls

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires Landlock and seccomp")

# The import rules do not apply inside an allowed package, so only the kernel restricts this one.
PROBE_SOURCE = """
import os, socket, subprocess, sys

ACTIONS = {
    "read": lambda path: open(path).read(),
    "list": os.listdir,
    "write": lambda path: open(path, "w").write("changed"),
    "remove": os.remove,
    "connect": lambda port: socket.create_connection(("127.0.0.1", port), 5).close(),
    "run": lambda: subprocess.run([sys.executable, "-c", ""]).returncode,
    "fork": lambda: os.fork() or os._exit(0),
    "environment": lambda: dict(os.environ),
}

def try_action(action, *arguments):
    try:
        return ACTIONS[action](*arguments)
    except PermissionError:
        return "denied"
"""


@pytest.fixture
def probe(tmp_path, monkeypatch):
    install_package(tmp_path, monkeypatch, "probe", PROBE_SOURCE)
    return lambda *call: expect_success(
        run_calls("import probe\ndef _(*call): return probe.try_action(*call)", [call])
    )[0]


def test_allowed_standard_modules_work():
    source = """
import datetime, decimal, fractions, hashlib, json, re, statistics, zlib, zoneinfo
def _():
    return [
        hashlib.sha3_256(b"").hexdigest()[:8],
        datetime.datetime.strptime("2024-07-01", "%Y-%m-%d").replace(tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")).tzname(),
        str(decimal.Decimal(1) / 8 + statistics.mean([1, 3])),
        json.loads(zlib.decompress(zlib.compress(b"[1]"))),
        re.sub("a+", "b", "caat".encode("utf-16").decode("utf-16")),
    ]
"""
    assert expect_success(run_calls(source)) == [["a7ffc6f8", "JST", "2.125", [1], "cbt"]]


@pytest.mark.parametrize("module", ["os", "socket", "subprocess", "ctypes", "duckdb"])
def test_disallowed_module_is_named_in_error(module):
    assert module in expect_failure(run_calls(f"def _(): __import__({module!r})")).message


def test_package_import_requires_allow_packages(monkeypatch):
    source = "import pytz\ndef _(): return pytz.timezone('Asia/Tokyo').zone"
    assert "BLOCKX_ALLOW_PACKAGES" in expect_failure(run_calls(source)).message
    monkeypatch.setenv("BLOCKX_ALLOW_PACKAGES", "pytz")
    assert expect_success(run_calls(source)) == ["Asia/Tokyo"]


@linux_only
def test_sandbox_denies_access_to_driver_files(probe, tmp_path, home):
    private = tmp_path / "private.txt"
    private.write_text("private")
    assert probe("read", str(tmp_path / "packages/probe/__init__.py")) == PROBE_SOURCE
    for action, path in [("read", private), ("write", private), ("remove", private), ("write", tmp_path / "new")]:
        assert probe(action, str(path)) == "denied"
    assert probe("read", str(home / "ledger.sqlite")) == probe("list", str(tmp_path)) == "denied"
    assert private.read_text() == "private"


@linux_only
def test_sandbox_denies_network_access(probe):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert probe("connect", listener.getsockname()[1]) == "denied"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@linux_only
def test_sandbox_denies_process_creation(probe):
    assert probe("run") == probe("fork") == "denied"


def test_environment_variables_are_not_inherited(probe, monkeypatch):
    monkeypatch.setenv("DRIVER_ONLY", "1")
    assert not {"DRIVER_ONLY", "BLOCKX_HOME", "HOME", "PATH"} & probe("environment").keys()
    if sys.platform == "linux":
        assert probe("read", f"/proc/{os.getpid()}/environ") == "denied"


@linux_only
@pytest.mark.parametrize("caught_type", ["KeyError", "Exception"])
def test_exceeding_memory_limit_fails_task_even_if_caught(monkeypatch, caught_type):
    monkeypatch.setenv("BLOCKX_EXECUTOR_MEMORY_MB", "200")
    task_failure = expect_failure(
        run_calls(f"def _():\n    try: return len(bytearray(400 << 20))\n    except {caught_type}: return 0")
    )
    assert (task_failure.code, task_failure.retryable) == ("OUT_OF_MEMORY", False)


def test_each_task_starts_with_fresh_module_globals():
    source = "seen = []\ndef _():\n    seen.append(1)\n    return len(seen)"
    assert [expect_success(run_calls(source)) for _ in range(3)] == [[1]] * 3


@pytest.mark.parametrize("target", ["json", "builtins", "json.JSONEncoder", "blockdb.NormalTable"])
def test_state_does_not_leak_between_functions(target):
    imports = "import blockdb, builtins, json\n"
    expect_success(run_calls(f"{imports}def _(): {target}.mark = 1"))
    assert expect_success(run_calls(f"{imports}def _(): return hasattr({target}, 'mark')")) == [False]


def test_child_has_separate_globals_modules_and_decimal_context():
    imports = "import decimal, json\nfrom blockx.function import call\n"
    seen = "['MARK' in globals(), hasattr(json, 'mark'), decimal.getcontext().prec]"
    blockx.function.save("child", f"{imports}def _(): return {seen}")
    parent = f"{imports}MARK = json.mark = 1\ndecimal.getcontext().prec = 5\ndef _(): return [call('child'), {seen}]"
    assert expect_success(run_calls(parent)) == [[[False, False, 28], [True, True, 5]]]


def test_state_does_not_leak_between_child_versions():
    parent = "from blockx.function import call\ndef _(): return call('child')"
    blockx.function.save("child", "import json\ndef _(): json.JSONEncoder.mark = 1")
    expect_success(run_calls(parent))
    blockx.function.save("child", "import json\ndef _(): return hasattr(json.JSONEncoder, 'mark')")
    assert expect_success(run_calls(parent)) == [False]
