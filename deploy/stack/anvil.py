"""A development Ethereum node on a free loopback port."""

from __future__ import annotations

import json
import urllib.request
from pathlib import Path
from typing import Any

from stack.network import HOST, allocate_port, create_http_client, is_port_open
from stack.process import Process
from stack.programs import StackError, get_program_path


class Anvil(Process):
    """Mines one block per transaction, and loses its state on restart. `options` are passed to `anvil`."""

    def __init__(self, directory: Path, *options: object) -> None:
        self.port = allocate_port()
        self.url = f"http://{HOST}:{self.port}"
        self._http_client = create_http_client()
        command = [get_program_path("anvil"), "--host", HOST, "--port", self.port, "--quiet", *options]
        super().__init__("anvil", directory, command, {"HOME": str(directory)})

    def is_ready(self) -> bool:
        return is_port_open(self.port)

    def call_rpc(self, method: str, *params: object) -> Any:
        """Returns the result of one JSON-RPC call. Raises `StackError` for an error response."""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        request = urllib.request.Request(self.url, body, {"Content-Type": "application/json"})
        with self._http_client.open(request, timeout=120) as response:
            reply = json.load(response)
        if "error" in reply:
            raise StackError(f"anvil returned an error for {method}: {reply['error']}")
        return reply["result"]
