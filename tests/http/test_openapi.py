import subprocess
import sys
from pathlib import Path

from api_server import AMOUNTS

# Acceptance is not checked: many schema-valid requests are correctly rejected, such as code that is not Python.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Uses an existing table and job, so that success responses are checked as well as error responses.
SCHEMATHESIS_CONFIG = f"""
[[operations]]
include-path-regex = "^/v1/tables/"
parameters = {{ "path.name" = "{AMOUNTS}" }}

[[operations]]
include-path-regex = "^/v1/jobs/"
parameters = {{ "path.id" = "fill", "query.wait_ms" = 0 }}
"""


def test_responses_to_generated_requests_conform_to_openapi_document(populated_server, tmp_path):
    populated_server.failpoints.enable("fail", 1001)
    populated_server.run_backfill()
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS_CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{populated_server.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {populated_server.token}", "--checks", CHECKS, "--no-color"]
    command += ["--seed=1", "--max-examples=10", "--phases=fuzzing", "--suppress-health-check=all", "--no-shrink"]
    result = subprocess.run(command, capture_output=True, text=True, env={"NO_PROXY": "*"})
    assert result.returncode == 0, result.stdout + result.stderr
    assert populated_server.get("workers")
