"""The Prometheus configuration and alert rules, checked with promtool."""

import subprocess

import pytest
import yaml

from deploy import files
from deploy.promtool import get_promtool_path


@pytest.mark.parametrize("arguments", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_passes(arguments):
    command = [get_promtool_path(), *arguments.split()]
    result = subprocess.run(command, cwd=files.ALERTS_PATH.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_is_tested_and_documented():
    tests = yaml.safe_load(files.ALERTS_PATH.with_name("alerts.test.yml").read_text())["tests"]
    tested_alerts = {check["alertname"] for test in tests for check in test["alert_rule_test"] if "exp_alerts" in check}
    assert tested_alerts == files.load_alert_rules().keys()
    assert all(f"`{name}`" in (files.REPOSITORY_ROOT / "docs/metrics.md").read_text() for name in tested_alerts)
