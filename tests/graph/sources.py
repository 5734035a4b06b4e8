"""Random source chains for a graph. `blocks` maps each height that can have logs to its timestamp and log amounts."""

import blockx
from support import encode_word, load_logs, make_address, make_log

from .helpers import get_block_time

# EVM code that emits the call data as a log without topics.
EMITTER_CODE = "0x366000600037366000a000"
EMITTER = make_address(0xE417)


def generate_amounts(rng):
    return [rng.randrange(1, 1000) for _ in range(rng.choice([0, 1, 2, 3]))]


class ImportedChain:
    """Up to four bundles of imported logs. History changes by a re-import."""

    name, first = "eth", 1

    def __init__(self, rng):
        self._rng = rng
        self.blocks = {}
        self.head = 0
        self._append_blocks(3000)

    def extend_chain(self):
        if self.head < 4000:
            self._append_blocks(500)

    def rewrite_history(self):
        """Re-imports one range. Returns the heights that changed and the heights that were rolled back."""
        height = self._rng.choice(sorted(self.blocks))
        time, previous = self.blocks[height]
        amounts = previous if self._rng.random() < 0.2 else generate_amounts(self._rng)
        first = (height - 1) // 1000 * 1000 + 1
        if height == first:
            amounts = amounts or [3]
        self.blocks[height] = (time, amounts)
        self._import_range(first, min(first + 999, self.head))
        # An import over a bundle that was imported in two parts replaces both spans.
        return ({height} if amounts != previous or height > 3000 else set()), set()

    def _append_blocks(self, count):
        first = self.head + 1
        self.head += count
        for start in range(first, self.head, 500):
            for height in (start + 499, self._rng.randint(start, start + 499)):
                self.blocks[height] = (get_block_time(height), generate_amounts(self._rng))
            # The importer identifies a file by its columns, so every imported range starts with a log.
            self.blocks[start] = (get_block_time(start), generate_amounts(self._rng) or [3])
        self._import_range(first, self.head)

    def _import_range(self, first, last):
        logs = [
            make_log(height, index, amount)
            for height, (_, amounts) in sorted(self.blocks.items())
            if first <= height <= last
            for index, amount in enumerate(amounts)
        ]
        load_logs(logs, (first, last), force=True)


class AnvilChain:
    """A few blocks on both sides of a bundle boundary, ingested from anvil. History changes by a reorg."""

    name, first = "dev", 995

    def __init__(self, rng, anvil):
        self._rng, self._rpc = rng, anvil.call_rpc
        self._rpc("anvil_setCode", EMITTER, EMITTER_CODE)
        self._rpc("anvil_mine", self.first - 1)
        self._rpc("evm_setAutomine", False)
        self._sender = self._rpc("eth_accounts")[0]
        self._time = int(self._rpc("eth_getBlockByNumber", "latest", False)["timestamp"], 16)
        self._time += 3600 - self._time % 3600
        self.blocks = {}
        self.head = self.first - 1
        self._append_blocks(10)

    def extend_chain(self):
        self._append_blocks(self._rng.randint(1, 2))

    def rewrite_history(self):
        """Replaces the last blocks. Returns the heights that changed and the heights that were rolled back."""
        depth = self._rng.randint(1, 7)
        removed = set(range(self.head - depth + 1, self.head + 1))
        self._rpc("anvil_rollback", depth)
        self.head -= depth
        self.blocks = {height: block for height, block in self.blocks.items() if height not in removed}
        self._append_blocks(depth + self._rng.randint(0, 1))
        return removed, removed

    def _append_blocks(self, count):
        for _ in range(count):
            amounts = generate_amounts(self._rng)
            for amount in amounts:
                transaction = {"from": self._sender, "to": EMITTER, "data": encode_word(amount), "gas": hex(100_000)}
                self._rpc("eth_sendTransaction", transaction)
            self._time += 1000
            self._rpc("evm_setNextBlockTimestamp", self._time)
            self._rpc("evm_mine")
            self.head += 1
            block = self._rpc("eth_getBlockByNumber", hex(self.head), False)
            assert len(block["transactions"]) == len(amounts), f"anvil did not mine {amounts} in block {self.head}"
            self.blocks[self.head] = (int(block["timestamp"], 16), amounts)
        blockx.ingest(self.name, self.first, self.head, "block,event")
