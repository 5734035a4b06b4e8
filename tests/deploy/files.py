"""Loads the deployment files, and renders the Helm chart."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from stack.programs import get_program_path

REPOSITORY_ROOT = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"
CHART_DIRECTORY = DEPLOY_DIRECTORY / "helm/blockx"
ALERTS_PATH = DEPLOY_DIRECTORY / "prometheus/alerts.yml"
REQUIRED_VALUES = {
    "image": {"repository": "example/blockx"},
    "store": "s3://bucket/fleet",
    "existingSecret": "keys",
    "autoscaling": {"prometheusUrl": "http://prometheus:9090"},
}
# Matches `${NAME:?error message}` and `${NAME:-default}`.
_COMPOSE_VARIABLE_PATTERN = re.compile(r"\$\{(?P<name>\w+):(?P<operator>[?-])(?P<default>[^}]*)\}")


def run_helm(*arguments, values=REQUIRED_VALUES):
    command = [get_program_path("helm"), *arguments, CHART_DIRECTORY, "--namespace", "data", "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render_chart(**values):
    """Returns the manifests of a release named `eth`, keyed by `(kind, name)`."""
    result = run_helm("template", "eth", values=REQUIRED_VALUES | values)
    assert result.returncode == 0, result.stderr
    documents = yaml.safe_load_all(result.stdout)
    return {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in documents if manifest}


def get_pod_specs(manifests):
    """Returns the pod spec of each Deployment, keyed by name."""
    return {
        name: manifest["spec"]["template"]["spec"]
        for (kind, name), manifest in manifests.items()
        if kind == "Deployment"
    }


def get_environment(container):
    """Returns the `value` or `valueFrom` of each of the container's environment variables, keyed by name."""
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container["env"]}


def load_compose_file(secrets=None):
    """Parses compose.yaml. If `secrets` is given, interpolates required variables from it and defaults for the rest."""

    def interpolate_variable(match):
        if match["operator"] == "?":
            return secrets[match["name"]]
        return match["default"] or '""'

    text = (DEPLOY_DIRECTORY / "compose/compose.yaml").read_text()
    if secrets is not None:
        text = _COMPOSE_VARIABLE_PATTERN.sub(interpolate_variable, text)
    return yaml.safe_load(text)


def load_dashboard():
    return json.loads((DEPLOY_DIRECTORY / "grafana/dashboard.json").read_text())


def load_alert_rules():
    """Returns the alert rules, keyed by alert name."""
    groups = yaml.safe_load(ALERTS_PATH.read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}
