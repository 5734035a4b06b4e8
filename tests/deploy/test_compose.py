"""The Compose file, and the files that it references."""

import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from deploy import files

COMPOSE_DIRECTORY = files.DEPLOY_DIRECTORY / "compose"


def generate_secrets(directory):
    subprocess.run([shutil.copy(COMPOSE_DIRECTORY / "make-env.sh", directory)], check=True)
    return dict(line.split("=") for line in (directory / ".env").read_text().splitlines())


@pytest.fixture
def secrets(tmp_path):
    return generate_secrets(tmp_path)


def test_every_secret_is_required_and_generated_once(secrets, tmp_path):
    references = re.findall(r"\$\{(\w*(?:TOKEN|PASSWORD))(..)", (COMPOSE_DIRECTORY / "compose.yaml").read_text())
    assert set(references) == {(name, ":?") for name in secrets}
    assert len(set(secrets.values())) == len(secrets)
    assert min(map(len, secrets.values())) >= 32
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    assert generate_secrets(tmp_path) == secrets


def test_ports_are_published_on_loopback_only():
    ports = [port for service in files.load_compose_file()["services"].values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_worker_settings_match_the_service_addresses_and_credentials(secrets):
    services = files.load_compose_file(secrets)["services"]
    settings = services["bundle-worker"]["environment"]
    names = ("BLOCKX_AMQP_URL", "BLOCKX_REDIS_URL", "AWS_ENDPOINT_URL", "BLOCKX_URL", "BLOCKX_STORE")
    amqp, redis, s3, scheduler, store = (urlsplit(settings[name]) for name in names)
    broker = services[amqp.hostname]["environment"]
    minio = services[s3.hostname]
    assert (amqp.username, amqp.password) == (broker["RABBITMQ_DEFAULT_USER"], broker["RABBITMQ_DEFAULT_PASS"])
    assert services[redis.hostname]["command"][1:3] == ["--requirepass", redis.password]
    assert settings["AWS_ACCESS_KEY_ID"] == minio["environment"]["MINIO_ROOT_USER"]
    assert settings["AWS_SECRET_ACCESS_KEY"] == minio["environment"]["MINIO_ROOT_PASSWORD"]
    assert f"mkdir -p /data/{store.hostname} " in minio["command"][-1]
    assert services[scheduler.hostname]["command"][-1] == f"0.0.0.0:{scheduler.port}"
    assert services[scheduler.hostname]["environment"].items() <= settings.items()


def test_the_stop_grace_period_exceeds_the_shutdown_grace():
    for name in ("block-worker", "bundle-worker"):
        worker = files.load_compose_file()["services"][name]
        grace_seconds = int(worker["environment"]["BLOCKX_SHUTDOWN_GRACE_MS"]) / 1000
        assert int(worker["stop_grace_period"].removesuffix("s")) >= grace_seconds + 10


def test_referenced_volumes_build_arguments_and_health_checks_exist():
    compose = files.load_compose_file()
    for service in compose["services"].values():
        for source in [volume.split(":")[0] for volume in service.get("volumes", [])]:
            assert source in compose["volumes"] or (COMPOSE_DIRECTORY / source).exists()
        if build := service.get("build"):
            dockerfile = (COMPOSE_DIRECTORY / build["context"] / build["dockerfile"]).read_text()
            assert all(f"ARG {name}=" in dockerfile for name in build.get("args", []))
        for name, dependency in service.get("depends_on", {}).items():
            assert "healthcheck" in compose["services"][name] or dependency["condition"] == "service_started"


def test_grafana_provisions_the_dashboard_and_a_prometheus_that_scrapes_the_scheduler():
    def load_yaml(path):
        return yaml.safe_load((files.DEPLOY_DIRECTORY / path).read_text())

    services = files.load_compose_file()["services"]
    dashboard_directory = load_yaml("grafana/provider.yaml")["providers"][0]["options"]["path"]
    assert any(
        volume.startswith(f"../grafana/dashboard.json:{dashboard_directory}/")
        for volume in services["grafana"]["volumes"]
    )
    datasource_address = urlsplit(load_yaml("grafana/datasource.yaml")["datasources"][0]["url"]).netloc
    [scrape_target] = load_yaml("prometheus/prometheus.yml")["scrape_configs"][0]["static_configs"][0]["targets"]
    for host, port in (datasource_address.split(":"), scrape_target.split(":")):
        assert services[host]["ports"][0].endswith(f":{port}")
