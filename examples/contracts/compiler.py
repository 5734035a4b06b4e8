"""Compiles the Solidity files in this directory. The output is cached by the hash of the sources."""

import functools
import hashlib
import json
import subprocess
import tempfile
from pathlib import Path

from stack.programs import SERVICES_DIRECTORY, get_program_path

_COMPILE_SCRIPT = "fs.writeFileSync(process.argv[2], require(process.argv[1]).compile(fs.readFileSync(0, 'utf8')))"


@functools.cache
def compile_contracts():
    """Returns the solc output by contract name: `abi`, and `evm` with `bytecode` and `methodIdentifiers`."""
    sources = {path.name: {"content": path.read_text()} for path in sorted(Path(__file__).parent.glob("*.sol"))}
    settings = {"outputSelection": {"*": {"*": ["abi", "evm.bytecode.object", "evm.methodIdentifiers"]}}}
    request = json.dumps({"language": "Solidity", "sources": sources, "settings": settings}).encode()
    cache_path = SERVICES_DIRECTORY / "solc" / f"{hashlib.sha256(request).hexdigest()}.json"
    if not cache_path.exists():
        solc_package = get_program_path("solc").parent
        with tempfile.TemporaryDirectory(dir=cache_path.parent) as directory:
            output_path = Path(directory, "output.json")
            subprocess.run(["node", "-e", _COMPILE_SCRIPT, solc_package, output_path], input=request, check=True)
            output_path.replace(cache_path)
    output = json.loads(cache_path.read_text())
    if errors := [error["formattedMessage"] for error in output.get("errors", ()) if error["severity"] == "error"]:
        raise RuntimeError("\n".join(errors))
    return {name: contract for file in output["contracts"].values() for name, contract in file.items()}
