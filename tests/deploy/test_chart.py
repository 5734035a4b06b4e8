"""The manifests that the Helm chart renders."""

import json

import pytest
import yaml

from deploy import files


@pytest.fixture(scope="module")
def manifests():
    return files.render_chart()


def test_the_chart_passes_lint():
    result = files.run_helm("lint", "--strict")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("missing_key", files.REQUIRED_VALUES)
def test_the_error_for_a_missing_value_names_its_key(missing_key):
    values = {key: value for key, value in files.REQUIRED_VALUES.items() if key != missing_key}
    result = files.run_helm("template", "eth", values=values)
    assert result.returncode != 0
    assert f"set {missing_key}" in result.stderr


def test_a_single_scheduler_stores_the_ledger_on_a_retained_volume(manifests):
    spec = manifests["Deployment", "eth-scheduler"]["spec"]
    pod = files.get_pod_specs(manifests)["eth-scheduler"]
    assert spec["replicas"] == 1
    assert spec["strategy"]["type"] == "Recreate"
    volume = next(volume for volume in pod["volumes"] if "persistentVolumeClaim" in volume)
    claim = manifests["PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]]
    assert claim["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    mount = next(mount for mount in pod["containers"][0]["volumeMounts"] if mount["name"] == volume["name"])
    assert f"ENV BLOCKX_HOME={mount['mountPath']}/" in (files.DEPLOY_DIRECTORY / "Dockerfile").read_text()


def test_workers_and_prometheus_find_the_scheduler_through_its_service(manifests):
    service = manifests["Service", "eth-scheduler"]
    selected_deployments = [
        name
        for (kind, name), manifest in manifests.items()
        if kind == "Deployment"
        and service["spec"]["selector"].items() <= manifest["spec"]["template"]["metadata"]["labels"].items()
    ]
    assert selected_deployments == ["eth-scheduler"]
    [port] = service["spec"]["ports"]
    monitor = manifests["ServiceMonitor", "eth-scheduler"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == port["name"]
    worker = files.get_pod_specs(manifests)["eth-block-worker"]["containers"][0]
    assert files.get_environment(worker)["BLOCKX_URL"] == f"http://eth-scheduler:{port['port']}"


@pytest.mark.parametrize("lane", ["block", "bundle"])
def test_each_profile_scales_from_zero_on_its_own_lane(manifests, lane):
    scaler = manifests["ScaledObject", f"eth-{lane}-worker"]["spec"]
    name = scaler["scaleTargetRef"]["name"]
    assert "replicas" not in manifests["Deployment", name]["spec"], (
        "an upgrade would reset the autoscaled replica count"
    )
    assert files.get_pod_specs(manifests)[name]["containers"][0]["args"] == ["worker", "--profile", lane]
    metadata = scaler["triggers"][0]["metadata"]
    assert metadata["query"] == f'max(blockx_backlog{{lane="{lane}",namespace="data",job="eth-scheduler"}})'
    assert scaler["minReplicaCount"] == 0
    assert metadata["activationThreshold"] == "0"
    assert metadata["ignoreNullValues"] == "false"
    assert all(isinstance(value, str) for value in metadata.values())


def test_without_keda_and_the_operator_only_built_in_kinds_remain():
    manifests = files.render_chart(autoscaling={"enabled": False}, monitoring={"serviceMonitor": False, "rules": False})
    assert {manifest["apiVersion"] for manifest in manifests.values()} == {"v1", "apps/v1"}
    assert manifests["Deployment", "eth-bundle-worker"]["spec"]["replicas"] == 1


@pytest.mark.parametrize("grace_seconds", [1, 3600])
def test_the_termination_grace_period_exceeds_the_shutdown_grace(grace_seconds):
    for pod in files.get_pod_specs(files.render_chart(shutdownGraceSeconds=grace_seconds)).values():
        assert files.get_environment(pod["containers"][0])["BLOCKX_SHUTDOWN_GRACE_MS"] == str(grace_seconds * 1000)
        assert pod["terminationGracePeriodSeconds"] >= grace_seconds + 10


def test_pods_are_unprivileged_and_hold_secrets_only_by_reference(manifests):
    assert "Secret" not in {kind for kind, _ in manifests}
    for pod in files.get_pod_specs(manifests).values():
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert f"USER {pod['securityContext']['runAsUser']}:" in (files.DEPLOY_DIRECTORY / "Dockerfile").read_text()
        for name in ("BLOCKX_TOKEN", "BLOCKX_AMQP_URL", "AWS_SECRET_ACCESS_KEY"):
            reference = {"name": "keys", "key": name, "optional": name.startswith("AWS_")}
            assert files.get_environment(container)[name] == {"secretKeyRef": reference}


def test_a_large_numeric_setting_is_rendered_without_an_exponent():
    pod = files.get_pod_specs(files.render_chart(env={"BLOCKX_GC_GRACE_MS": 172_800_000}))["eth-scheduler"]
    assert files.get_environment(pod["containers"][0])["BLOCKX_GC_GRACE_MS"] == "172800000"


def test_the_restore_container_is_optional_and_shares_the_scheduler_configuration(manifests):
    assert "initContainers" not in files.get_pod_specs(manifests)["eth-scheduler"]
    pod = files.get_pod_specs(files.render_chart(scheduler={"restore": True}))["eth-scheduler"]
    for key in ("image", "env", "volumeMounts"):
        assert pod["initContainers"][0][key] == pod["containers"][0][key]


def test_the_chart_ships_the_same_rules_and_dashboard(manifests):
    assert manifests["PrometheusRule", "eth"]["spec"] == yaml.safe_load(files.ALERTS_PATH.read_text())
    assert json.loads(manifests["ConfigMap", "eth-dashboard"]["data"]["blockx.json"]) == files.load_dashboard()
