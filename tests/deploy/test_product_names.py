"""The deployment files and their docs use only settings, commands and versions that the product has."""

import json
import re
import tomllib

import pytest

import blockx
from blockx import cli
from blockx.cli import services
from deploy import files

SETTINGS_SOURCE = (files.REPOSITORY_ROOT / "platform/src/settings.rs").read_text()
SETTINGS = {f"BLOCKX_{name}" for name in re.findall(r'(?:values\s*\.\w+|strip_prefix)\("([A-Z_]+)"', SETTINGS_SOURCE)}
DOCKERFILE = (files.DEPLOY_DIRECTORY / "Dockerfile").read_text()


def iterate_containers():
    """Yields the command-line arguments and the environment of each BlockX container."""
    for pod in files.get_pod_specs(files.render_chart()).values():
        for container in pod["containers"]:
            yield container["args"], files.get_environment(container)
    for service in files.load_compose_file()["services"].values():
        if service.get("build", {}).get("dockerfile") == "deploy/Dockerfile":
            yield service["command"], service["environment"]
    yield json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1]), {}


@pytest.mark.parametrize(
    "path", ["deploy/Dockerfile", "deploy/compose/compose.yaml", "deploy/helm", "docs/fleet.md", "docs/metrics.md"]
)
def test_every_variable_is_a_setting(path):
    root = files.REPOSITORY_ROOT / path
    texts = [file.read_text() for file in (root, *root.rglob("*")) if file.is_file()]
    assert texts
    assert set(re.findall(r"BLOCKX_[A-Z_]+", "".join(texts))) <= SETTINGS


def test_every_command_parses_and_has_its_required_settings(monkeypatch):
    fleet_settings = {"BLOCKX_TOKEN", "BLOCKX_AMQP_URL", "BLOCKX_STORE"}
    required_settings = {
        "serve": set(),
        "scheduler": fleet_settings,
        "worker": fleet_settings | {"BLOCKX_URL", "BLOCKX_REDIS_URL"},
    }
    started_services = []
    monkeypatch.setattr(services, "_run_until_stopped", started_services.append)
    for arguments, environment in iterate_containers():
        assert cli.main(arguments) == 0
        assert required_settings[arguments[0]] <= environment.keys()
    assert len(started_services) == 7


def test_the_chart_and_the_image_match_the_blockx_and_rust_versions():
    assert f"appVersion: {blockx.__version__}\n" in (files.CHART_DIRECTORY / "Chart.yaml").read_text()
    rust_version = tomllib.loads((files.REPOSITORY_ROOT / "Cargo.toml").read_text())["workspace"]["package"][
        "rust-version"
    ]
    assert f"FROM rust:{rust_version}-" in DOCKERFILE
