"""Input that exceeds a documented limit is rejected with an error that states the limit.

Each case runs in a process with a memory cap, and checks that a later task still succeeds.
"""

import subprocess
import sys

import pytest

from support import load_logs, make_log, read_rows

SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
import functools, pathlib
import blockdb, blockx
from blockx import Function, Pipeline, Trigger

MiB = 1 << 20

def run_calls(source, *calls):
    config = blockx.CallListCallConfig(Function(source_code=source), calls)
    result = blockx.TaskBuilder.build(config, blockx.ReturnValueResultHandler()).submit()
    if not result.task_result.success:
        raise RuntimeError(result.task_result.error)
    return result.handler_result

def backfill(source="def _(row): pass", triggers=1, end=10, **options):
    blockdb.create_table("t.out.eth", "block_event", {{"text": "STRING"}})
    trigger = Trigger("chain.event.eth", Function(source_code=source), **options)
    Pipeline([trigger] * triggers, "t.out.eth").backfill(1, end)

def build_nested(depth, wrap=lambda inner: [inner], innermost=0):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), innermost)

def import_text(name, text):
    pathlib.Path(name).write_text(text)
    blockx.import_files(name, "eth", (1, 10))

try:
    {statement}
except Exception as error:
    print(str(error)[:3000])
assert run_calls("def _(n): return n + 1", [1]) == [2]
"""

CASES = {
    "one value": ("""backfill("def _(row): return {'text': 'x' * (65 << 20)}")""", "64 MiB"),
    "arguments": ("run_calls('def _(text): pass', *[['x' * MiB]] * 257)", "256 MiB"),
    "one call's arguments": ("run_calls('def _(text): pass', ['x' * 33 * MiB])", "32 MiB"),
    "results": ("""run_calls("def _(): return 'x' * (1 << 20)", *[[]] * 3000)""", "256 MiB"),
    "code": ("run_calls('def _(): pass\\n' + '#' * 17 * MiB, [])", "16 MiB"),
    "nested arguments": ("run_calls('def _(value): pass', [build_nested(100_000)])", "more than 100 deep"),
    "nested results": ("run_calls('def _():\\n v = []\\n v.append(v)\\n return v', [])", "more than 100 deep"),
    "triggers": ("backfill(triggers=65)", "1 to 64 triggers"),
    "nested filter text": ("backfill(filter='NOT (' * 5000 + 'log_index = 1' + ')' * 5000)", "48 deep"),
    "long filter text": ("backfill(filter=' OR '.join(['log_index = 1'] * 1_000_000))", "8 MiB of text"),
    "nested filter tree": (
        "backfill(filter=build_nested(60, lambda child: {'type': 'Not', 'child': child}))",
        "48 deep",
    ),
    "signature": ("backfill(event='E(' + '(' * 100_000 + 'uint256' + ')' * 100_001)", "at most 8192 characters"),
    "timeout": ("blockx.Task({'functionCallConfig': {'type': 'A'}, 'callTimeoutMs': 2**60}).submit()", "100 years"),
    "columns": (
        "blockdb.create_table('t.wide', 'normal', {f'c{n}': 'INT' for n in range(501)})",
        "at most 500 columns",
    ),
    "heights": ("backfill(end=10**14)", "at most 1000000 bundles"),
    "imported row": ("""import_text('logs.json', '{"data": "' + '0' * 70 * MiB + '"}')""", "32 MiB"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies this cap to mapped memory")
@pytest.mark.parametrize(("statement", "expected_message"), CASES.values(), ids=CASES)
def test_input_over_limit_is_rejected(statement, expected_message):
    load_logs([make_log(1)], (1, 10))
    result = subprocess.run([sys.executable, "-c", SCRIPT.format(statement=statement)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert expected_message in result.stdout, result.stdout
    assert len(read_rows("chain.event.eth")) == 1
