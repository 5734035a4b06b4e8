"""Starts and controls a replay node: a subprocess that serves a generated chain over JSON-RPC."""

import json
import sys
from pathlib import Path

from harness import LOAD_TESTS_DIRECTORY
from stack.network import HOST, allocate_port, create_http_client, is_port_open
from stack.process import Process

CHAIN = "replay"
EVENT_TABLE = f"chain.event.{CHAIN}"
RPC_URL_SETTING = "BLOCKX_RPC_REPLAY"


class ReplayNode(Process):
    """Serves blocks 0 to `head_height`. Block contents repeat every `template_count` blocks."""

    def __init__(self, directory: Path, head_height: int, template_count: int, logs_per_block: int = 300) -> None:
        self.port = allocate_port()
        self.url = f"http://{HOST}:{self.port}"
        self._http_client = create_http_client()
        arguments = [HOST, self.port, head_height, template_count, logs_per_block]
        command = [sys.executable, "-m", "inputs.replay_server", *arguments]
        super().__init__("replay", directory.absolute(), command, {"PYTHONPATH": str(LOAD_TESTS_DIRECTORY)})

    def is_ready(self) -> bool:
        return is_port_open(self.port)

    def mine_block(self) -> int:
        """Adds one block, and returns its height."""
        with self._http_client.open(self.url, b'{"id": 1, "method": "replay_mine"}') as response:
            return int(json.load(response)["result"], 16)
