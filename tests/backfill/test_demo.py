"""`blockx demo` and the script that it generates."""

import json
import subprocess
import sys

from support import TRANSFER_TOPIC, run_cli


def test_demo_prints_correct_totals_and_its_script_reruns_only_after_edit(tmp_path, home, monkeypatch):
    demo_result = run_cli("demo")
    assert "100%" in demo_result.stderr and "transfers.py" in demo_result.stdout
    assert not home.exists()

    monkeypatch.delenv("BLOCKX_HOME")
    monkeypatch.chdir(tmp_path / "blockx-demo")
    query = f"""
        select address, list(data) as amounts from chain.event.sample
        where topic0 = '{TRANSFER_TOPIC}' and topic2 is not null and topic3 is null
        group by 1 order by count(*) desc limit 1"""
    [top_token] = json.loads(run_cli("sql", query, "--json").stdout)
    [line] = [line for line in demo_result.stdout.splitlines() if top_token["address"] in line]
    assert f" {sum(int(amount, 16) for amount in top_token['amounts'])} " in line

    script = tmp_path / "blockx-demo" / "transfers.py"
    assert "succeeded=0, skipped=5" in subprocess.check_output([sys.executable, script], text=True)
    script.write_text(script.read_text().replace('int(row["data"], 16)', "1"))
    assert "succeeded=5, skipped=0" in subprocess.check_output([sys.executable, script], text=True)
