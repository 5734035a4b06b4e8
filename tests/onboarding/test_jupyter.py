"""The SDK in a real Jupyter kernel."""

import pytest
from jupyter_client.manager import start_new_kernel

import blockdb
import blockx
from support import load_logs, make_log, read_rows, wait_until

SETUP_CELL = """
import blockdb
from blockx import Pipeline, Trigger
table = blockdb.create_table("test.doubled.eth", "block_event", {"amount": "UINT256"})
FACTOR = 2
def amount(log):
    return int(log["data"], 16)
"""
FUNCTION_CELL = "def doubled(log):\n    return {'amount': FACTOR * amount(log)}"
INFINITE_LOOP_CELL = "def doubled(log):\n    while amount(log) == 3:\n        pass\n    return {'amount': 0}"
BACKFILL_CELL = "Pipeline([Trigger('chain.event.eth', doubled)], table, call_timeout=250).backfill(1)"


class Notebook:
    def __init__(self, manager, client):
        self.interrupt = manager.interrupt_kernel
        self.start_cell = lambda code: client.execute(code, stop_on_error=False)
        self._client = client

    def wait_for_outputs(self, message_id):
        """Waits for the cell `message_id` to finish, and returns its streams, result and error."""
        outputs = {"stderr": "", "stdout": "", "result": None, "error": None}
        while True:
            message = self._client.get_iopub_msg(timeout=120)
            content = message["content"] if message["parent_header"].get("msg_id") == message_id else {}
            match content:
                case {"execution_state": "idle"}:
                    return outputs
                case {"name": stream, "text": text}:
                    outputs[stream] += text
                case {"data": {"text/plain": text}}:
                    outputs["result"] = text
                case {"ename": name, "evalue": value}:
                    outputs["error"] = f"{name}: {value}"

    def run_cells(self, *cells):
        for code in cells:
            outputs = self.wait_for_outputs(self.start_cell(code))
            assert outputs["error"] is None
        return outputs


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    load_logs([make_log(1, amount=1), make_log(1001, amount=2), make_log(2001, amount=3)], (1, 3000))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    manager, client = start_new_kernel(startup_timeout=120)
    yield Notebook(manager, client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def read_amounts():
    return [int(row["amount"]) for row in read_rows("test.doubled.eth")]


def test_function_defined_in_cell_backfills_with_progress_bar(notebook):
    outputs = notebook.run_cells(SETUP_CELL, FUNCTION_CELL, BACKFILL_CELL)
    assert "succeeded=3" in outputs["result"] and "100%" in outputs["stderr"] and "3/3" in outputs["stderr"]
    assert read_amounts() == [2, 4, 6]
    assert "skipped=3" in notebook.run_cells(FUNCTION_CELL, BACKFILL_CELL)["result"]
    notebook.run_cells("FACTOR = 10", BACKFILL_CELL)
    assert read_amounts() == [10, 20, 30]


def test_interrupt_stops_backfill_and_kernel_remains_usable(notebook):
    notebook.run_cells(SETUP_CELL, INFINITE_LOOP_CELL)
    message_id = notebook.start_cell(BACKFILL_CELL)
    table = blockdb.Table("test.doubled.eth")
    wait_until(lambda: table.ranges() and table.describe()["running"] == [[2001, 3000]], "the blocked span")
    notebook.interrupt()
    assert notebook.wait_for_outputs(message_id)["error"].startswith("KeyboardInterrupt")
    wait_until(lambda: not table.describe()["running"], "the span to stop")
    assert blockx.failures() == []
    assert "ok=True" in notebook.run_cells(FUNCTION_CELL, BACKFILL_CELL)["result"]
    assert read_amounts() == [2, 4, 6]
