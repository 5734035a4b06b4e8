"""`blockx replay --file` runs a script with side effects disabled, and captures its function."""

import runpy
import warnings
from pathlib import Path

import pytest

import blockdb
import blockx
from blockx._replay.edited import capture_from_script, find_entry_point_name
from blockx_runtime._native import connect
from blockx_runtime.loader import load_function

from .amounts import TABLE, prepare_table

SCRIPT_PATH = Path("edited.py")
MAIN_GUARD = "if __name__ == '__main__':\n"
IMPORTS = "import atexit, os, shutil, subprocess, threading, time, blockdb, blockx\n"
PIPELINE = f"blockx.Pipeline([blockx.Trigger('chain.event.eth', lambda log: dict(amount=1))], {TABLE!r})"
SIDE_EFFECTS = [
    f"{PIPELINE}.backfill(1)",
    f"{PIPELINE}.start(1).wait()",
    f"{PIPELINE}.update()",
    f"{PIPELINE}.deploy()",
    f"{PIPELINE}.preview(5)",
    "blockx.ingest('eth', 1)",
    "blockx.import_files('logs.json', 'eth')",
    "blockx.function.save('new', 'def _(): pass')",
    "blockx.function.call('saved')",
    "blockx.results([blockx.Job('any')])",
    "blockdb.create_table('test.new', 'normal', {})",
    f"blockdb.drop_table({TABLE!r})",
    f"blockdb.Table({TABLE!r}).add_column('extra', 'INT')",
    "blockdb.Table('test.labels').upsert([{'id': 'a'}])",
    "blockdb.gc()",
    "open('report.txt', 'w')",
    "os.remove('report.txt')",
    "shutil.rmtree('reports')",
    "subprocess.run(['true'])",
]


def replay_script(source, timeout_seconds=120):
    """Returns the result of the script's function `f`, and the warnings from running the script."""
    SCRIPT_PATH.write_text(source)
    with warnings.catch_warnings(record=True, action="always") as caught:
        code = capture_from_script(SCRIPT_PATH, "f", timeout_seconds)
    loaded = load_function(code, "<edited>", [], {})
    return loaded.context.run(loaded.entry_point), [str(warning.message) for warning in caught]


def describe_home():
    tables = [(table.name, table.columns, table.ranges(), table.describe()["rows"]) for table in blockdb.tables()]
    return tables, connect().call("list_jobs", limit=100), blockx.function.versions(), blockx.pipelines()


def test_constants_have_the_values_that_the_script_computes():
    Path("rates.py").write_text("RATES = {}\ndef load_rates(): RATES['a'] = 1")
    source = (
        '"""A docstring."""\nfrom __future__ import annotations\nfrom decimal import *\nimport rates, sys\n'
        "getcontext().prec = 3\nrates.load_rates()\nVALUES = [len(sys.argv)]\nprint('output')\n"
        "def f() -> Undefined: return VALUES, rates.RATES, str(Decimal(1) / 3)\n"
        f"{MAIN_GUARD}    VALUES.append(2)"
    )
    assert replay_script(source) == (([1, 2], {"a": 1}, "0.333"), [])


def test_queries_and_existing_table_declarations_work():
    prepare_table({5: 1, 6: 2})
    source = (
        f"{IMPORTS}NAME = blockdb.create_table({TABLE.upper()!r}, 'block_event', {{'amount': 'UINT256'}}).name\n"
        "[(COUNT,)] = blockdb.sql('select count(*) from \"chain.event.eth\"').fetchall()\n"
        "ROW_COUNT = blockdb.Table('chain.event.eth').to_arrow().num_rows\n"
        "def f(): return NAME, COUNT, ROW_COUNT"
    )
    assert replay_script(source) == ((TABLE, 2, 2), [])


@pytest.mark.parametrize("has_main_guard", [False, True])
def test_each_side_effect_is_blocked_and_reported(has_main_guard):
    prepare_table({5: 1})
    blockdb.create_table("test.labels", "normal", {})
    blockx.function.save("saved", "def _(): return 1")
    Path("report.txt").write_text("contents")
    state_before = describe_home()
    statements = [*SIDE_EFFECTS, "VALUE = 2", "def f(): return VALUE"]
    header, indent = (MAIN_GUARD, "    ") if has_main_guard else ("\n", "")
    result, messages = replay_script(IMPORTS + header + "".join(f"{indent}{line}\n" for line in statements))
    assert result == 2
    assert len(messages) == len(SIDE_EFFECTS)
    for line, message in enumerate(messages, 3):
        assert message.startswith(f"edited.py, line {line}: ") and message.endswith("is disabled during a replay")
    assert describe_home() == state_before
    assert Path("report.txt").read_text() == "contents"


def test_script_stops_when_it_captures_the_function():
    source = f"{IMPORTS}VALUE = 1\ndef f(): return VALUE\nblockx.Trigger('a.b', f)\nVALUE = 2\nwhile True: pass"
    assert replay_script(source) == (1, [])


def test_retry_loops_threads_and_exit_handlers_do_not_block_or_submit():
    table = prepare_table({5: 1})
    source = (
        f"{IMPORTS}pipeline = {PIPELINE}\natexit.register(pipeline.backfill, 1)\n"
        "threading.Thread(target=pipeline.update).start()\nthreading.Thread(target=time.sleep, args=[999]).start()\n"
        "while True:\n    try: pipeline.backfill(1)\n    except Exception: pass\n"
        "input()\ndef f(): return 1"
    )
    assert replay_script(source)[0] == 1
    assert table.ranges() == []


def test_infinite_loop_times_out():
    with pytest.raises(blockx.InvalidError, match=r"edited\.py exceeded the timeout of 1 s"):
        replay_script("while True: pass", timeout_seconds=1)


def test_project_template_works_without_its_required_argument():
    SCRIPT_PATH.write_text(
        Path(blockx.__file__).with_name("templates").joinpath("project/pipeline.py.template").read_text()
    )
    with pytest.warns(UserWarning, match="exited with 2"):
        assert find_entry_point_name(capture_from_script(SCRIPT_PATH, "transfer", 120)) == "transfer"
    assert blockdb.tables() == []


def test_constant_from_a_blocked_statement_is_an_error():
    SCRIPT_PATH.write_text("import blockx\nVALUE = blockx.function.call('one')\ndef f(): return VALUE")
    with (
        pytest.warns(UserWarning, match="line 2: submitting work"),
        pytest.raises(blockx.InvalidError, match="`VALUE`, which is not defined"),
    ):
        capture_from_script(SCRIPT_PATH, "f", 120)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("def f(:", r"edited\.py: .*line 1"),
        ("def f(): pass\n1 / 0", r"edited\.py, line 2: ZeroDivisionError"),
        ("for _ in range(1): pass", "--function"),
        ("import os\nos._exit(3)", "exited early, with status 3"),
    ],
)
def test_script_error_is_reported(source, expected_message):
    with pytest.raises(blockx.InvalidError, match=expected_message):
        replay_script(source)


@pytest.mark.parametrize("decorators", ["", "@wrap\n", "@functools.cache\n", "@functools.cache\n@wrap\n"])
def test_entry_point_name_is_found_through_decorators(decorators):
    prelude = "import functools\ndef wrap(g): return functools.wraps(g)(lambda *args: g(*args))\n"
    SCRIPT_PATH.write_text(f"{prelude}{decorators}def get_share(): return 1")
    function = runpy.run_path(str(SCRIPT_PATH.absolute()))["get_share"]
    assert find_entry_point_name(blockx.Function(function).code) == "get_share"
