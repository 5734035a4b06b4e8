"""`blockx init` generates a working project."""

import os
import subprocess
import sys

from blockx.evm import Call
from blockx.testing import Home, address, event
from stack.network import allocate_port
from support import read_rows, run_cli

GENERATED_FILES = [".gitignore", "README.md", "blockx.toml", "pipeline.py", "test_pipeline.py"]


def test_generated_tests_pass_regardless_of_settings(tmp_path):
    run_cli("init", "new/project")
    project = tmp_path / "new/project"
    assert sorted(os.listdir(project)) == GENERATED_FILES
    unreachable_url = f"http://127.0.0.1:{allocate_port()}"
    environment = os.environ | {"BLOCKX_URL": unreachable_url, "BLOCKX_RPC_ETH": unreachable_url}
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "2 passed" in result.stdout, result.stdout + result.stderr
    assert not (project / ".blockx").exists() and not (tmp_path / "home").exists()


def test_generated_script_fills_its_table():
    with Home() as home:
        run_cli("init")
        transfer = "Transfer(address indexed, address indexed, uint256)"
        home.load("chain.event.eth", event(transfer, address(2), address(3), 7, address=address(1), block_height=50))
        home.stub(Call(address(1), "decimals()(uint8)"), 6)
        subprocess.run([sys.executable, "pipeline.py", "50"], check=True)
        assert [(row["amount"], row["decimals"]) for row in read_rows("token.transfer.eth")] == [("7", 6)]


def test_existing_files_are_not_overwritten(tmp_path):
    (tmp_path / "pipeline.py").write_text("mine")
    (tmp_path / "README.md").symlink_to("elsewhere")
    stdout = run_cli("init").stdout
    assert "kept pipeline.py" in stdout and "kept README.md" in stdout and "wrote blockx.toml" in stdout
    assert (tmp_path / "pipeline.py").read_text() == "mine" and not (tmp_path / "elsewhere").exists()
