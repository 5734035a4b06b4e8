from api_server import run_server
from support import EVENTS


def test_saving_changed_code_creates_new_version(server):
    sources = [f"def _(n):\n    return n + {n}" for n in (1, 1, 2)]
    assert [server.save_function("math%2Fadd", source)["version"] for source in sources] == [1, 1, 2]
    assert server.get("functions") == {"math/add": 2}
    assert server.get("functions/math%2Fadd")["code"] == {"sourceCode": "def _(n):\n    return n + 2"}
    assert server.post("functions/math%2Fadd/call", {"args": [5]}) == {"result": 7, "output": "", "failure": None}


def test_code_with_syntax_error_is_not_saved(shared_server):
    assert shared_server.send_request("PUT", "/v1/functions/broken", {"sourceCode": "def _(:"}).status == 400
    assert shared_server.send_request("GET", "/v1/functions/broken").status == 404


def test_failed_call_returns_traceback_and_output(shared_server):
    call_result = shared_server.post(
        "calls", {"code": {"sourceCode": "def _(n):\n    print('got', n)\n    return 1 / n"}, "args": [0]}
    )
    assert (call_result["result"], call_result["output"], call_result["failure"]["code"]) == (
        None,
        "got 0\n",
        "CALL_FAILED",
    )
    assert "return 1 / n" in call_result["failure"]["call"]["traceback"]


def test_failed_sync_call_is_not_listed_in_failures(server):
    server.post("calls", {"code": {"sourceCode": "def _():\n    return 1 / 0"}})
    assert server.get("failures") == []


def test_function_is_called_on_stored_row(populated_server):
    [stored_row] = populated_server.get(f"tables/{EVENTS}/rows", block_start=1001, block_end=1001)["rows"]
    row = {"table": EVENTS, "block": 1001, "id": stored_row["id"]}
    assert populated_server.post("calls", {"functionId": "amount", "row": row})["result"] == {"amount": 2}

    event = "Transfer(address indexed sender, address indexed receiver, uint256 value)"
    code = {"sourceCode": "def _(times, row):\n    return times * row['params']['value']"}
    call = {"code": code, "args": [10, f"${{{EVENTS}}}"], "row": row | {"event": event}}
    assert populated_server.post("calls", call)["result"] == 20
    unknown_row_call = {"functionId": "amount", "row": row | {"id": "other"}}
    assert populated_server.send_request("POST", "/v1/calls", unknown_row_call).status == 404


def test_non_terminating_call_times_out(tmp_path):
    with run_server(tmp_path, BLOCKX_SYNC_CALL_TIMEOUT_MS="300") as server:
        call_result = server.post("calls", {"code": {"sourceCode": "def _():\n    while True: pass"}})
    assert call_result["failure"]["code"] == "TIMED_OUT"
