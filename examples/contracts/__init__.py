"""Deploys the contracts in this directory on anvil, and sends them transactions. Requires `deploy/` on `sys.path`.

chain = Chain(anvil)
token = chain.deploy_contract("Token", "Gold", "GLD", 18, 10**24)
with chain.batch_transactions():
    token.send_transaction("transfer", chain.accounts[1], 5)
    token.send_transaction("transfer", chain.accounts[2], 2, sender=chain.accounts[1])
"""

import time
from contextlib import contextmanager

from .abi import encode_values, split_tuple_type
from .compiler import compile_contracts

# An explicit limit skips gas estimation, so a transaction that reverts is still mined.
GAS_LIMIT = 3_000_000


class Chain:
    """An anvil chain. Each transaction is mined immediately in its own block, except inside `batch_transactions()`."""

    def __init__(self, anvil):
        self.call_rpc = anvil.call_rpc
        self.accounts = self.call_rpc("eth_accounts")
        self._pending_hashes = None

    @property
    def height(self):
        return int(self.call_rpc("eth_blockNumber"), 16)

    def mine_blocks(self, count=1):
        """Mines `count` empty blocks."""
        self.call_rpc("anvil_mine", count)

    def get_topic(self, signature):
        """Returns the Keccak-256 hash of `signature`, such as `Sync(uint112,uint112)`."""
        return self.call_rpc("web3_sha3", "0x" + signature.encode().hex())

    def send_transaction(self, to, data="0x", sender=None, value=0, gas=GAS_LIMIT):
        """Returns the receipt, or None inside `batch_transactions()`."""
        fields = {"from": sender or self.accounts[0], "to": to, "data": data, "value": hex(value), "gas": hex(gas)}
        transaction_hash = self.call_rpc("eth_sendTransaction", fields)
        if self._pending_hashes is None:
            return self._wait_for_receipt(transaction_hash)
        self._pending_hashes.append(transaction_hash)
        return None

    @contextmanager
    def batch_transactions(self):
        """Mines the transactions sent in the context, at most ten, as one block.

        Yields a list, which is filled with their receipts when the context exits.
        """
        receipts = []
        self._pending_hashes = []
        self.call_rpc("evm_setAutomine", False)
        try:
            yield receipts
            self.call_rpc("evm_mine")
            receipts += map(self._wait_for_receipt, self._pending_hashes)
        finally:
            self._pending_hashes = None
            self.call_rpc("evm_setAutomine", True)

    def deploy_contract(self, name, *args, sender=None):
        """Deploys the contract `name` with constructor `args`. Not for use inside `batch_transactions()`."""
        contract = compile_contracts()[name]
        inputs = next((entry["inputs"] for entry in contract["abi"] if entry["type"] == "constructor"), [])
        input_types = [parameter["type"] for parameter in inputs]
        code = contract["evm"]["bytecode"]["object"] + encode_values(input_types, args).hex()
        receipt = self.send_transaction(None, "0x" + code, sender)
        if receipt["status"] != "0x1":
            raise RuntimeError(f"deploying {name} failed")
        return Contract(self, name, receipt["contractAddress"])

    def create_pool(self, factory, token0, token1, amount0, amount1):
        """Returns a new pool of two deployed token contracts. Not for use inside `batch_transactions()`."""
        receipt = factory.send_transaction("createPair", token0.address, token1.address, amount0, amount1)
        return Contract(self, "Pool", receipt["logs"][0]["address"])

    def _wait_for_receipt(self, transaction_hash):
        deadline = time.monotonic() + 60
        while (receipt := self.call_rpc("eth_getTransactionReceipt", transaction_hash)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"transaction {transaction_hash} was not mined within 60 s")
            time.sleep(0.002)
        return receipt


class Contract:
    """An instance of the contract `name`, deployed at `address`."""

    def __init__(self, chain, name, address):
        self.chain = chain
        self.address = address
        self._selectors = compile_contracts()[name]["evm"]["methodIdentifiers"]

    def encode_call(self, function, *args):
        """Returns the hex calldata for calling `function` with `args`."""
        [signature] = [signature for signature in self._selectors if signature.startswith(function + "(")]
        input_types = split_tuple_type(signature.removeprefix(function))
        return "0x" + self._selectors[signature] + encode_values(input_types, args).hex()

    def send_transaction(self, function, *args, **options):
        """Calls `function` in a transaction. `options` are passed to `Chain.send_transaction`."""
        return self.chain.send_transaction(self.address, self.encode_call(function, *args), **options)

    def call_function(self, function, *args, block=None):
        """Calls `function` with `eth_call`, and returns the result as a list of 256-bit integers."""
        call = {"to": self.address, "data": self.encode_call(function, *args)}
        return_data = self.chain.call_rpc("eth_call", call, "latest" if block is None else hex(block))
        return [int(return_data[start : start + 64], 16) for start in range(2, len(return_data), 64)]
