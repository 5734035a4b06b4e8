"""Token authentication, secret redaction, TLS and sandboxing."""

import stat
import sys

import pytest

import blockdb
from stack.certificates import Certificates
from stack.fleet import Fleet
from stack.services import Services
from support import configure_client, run_cli, wait_until

from . import without_landlock, workload
from .observe import count_attempt_results, get_metric, query_fleet_ledger, send_request

PROTECTED_ROUTES = [
    ("GET", "/"),
    ("GET", "/nowhere"),
    ("GET", "/healthz/more"),
    ("GET", "/metrics/../rpc/list_tables"),
    ("GET", "/rpc/list_tables"),
    ("OPTIONS", "/rpc/list_tables"),
    *(
        ("POST", f"/rpc/{name}")
        for name in (
            "register_worker",
            "list_tables",
            "submit_tasks",
            "lease_tasks",
            "commit_attempts",
            "sign_upload_url",
        )
    ),
    ("GET", "/files/tables/a/b.parquet?start=0&end=1"),
    ("PUT", "/files/tables/a/b.parquet"),
]


def collect_fleet_output(fleet):
    """Returns the logs, ledger rows and metrics of `fleet` as one string."""
    logs = [process.log_path.read_text() for process in (fleet.scheduler, *fleet.workers)]
    ledger_dumps = [
        str(query_fleet_ledger(fleet, f"SELECT * FROM {table}"))
        for table in ("ledger", "tasks", "outcomes", "job_specs")
    ]
    return "\n".join([*logs, *ledger_dumps, send_request(f"{fleet.scheduler.url}/metrics")[1]])


def test_all_routes_except_health_and_metrics_require_token(start_fleet):
    fleet = start_fleet()
    url = fleet.scheduler.url
    token = fleet.token
    for invalid_header in (None, "Bearer ", f"Bearer {token[:-1]}", f"Bearer {token}0", token):
        headers = {"authorization": invalid_header} if invalid_header else {}
        assert {
            path: send_request(url + path[1], path[0], None, headers)[0] for path in PROTECTED_ROUTES
        } == dict.fromkeys(PROTECTED_ROUTES, 401)
    assert [send_request(url + path)[0] for path in ("/healthz", "/metrics")] == [200, 200]
    assert send_request(f"{url}/rpc/list_tables", "POST", b"{}", {"authorization": f"Bearer {token}"}) == (200, "[]")


def test_file_routes_are_restricted_to_table_files(start_fleet, services, key_prefix):
    fleet = start_fleet()
    run_cli("backup")
    headers = {"authorization": f"Bearer {fleet.token}"}
    backup = max(services.minio.list_keys(key_prefix))
    for key in (backup, f"tables/../{backup}", f"tables/%2e%2e/{backup}"):
        assert send_request(f"{fleet.scheduler.url}/files/{key}?start=0&end=10", headers=headers)[0] == 400
        assert send_request(f"{fleet.scheduler.url}/files/{key}", "PUT", b"", headers)[0] in (400, 404)


def test_wrong_token_error_names_setting_and_omits_value(start_fleet, monkeypatch):
    fleet = start_fleet()
    monkeypatch.setenv("BLOCKX_TOKEN", "a-wrong-token")
    cli_result = run_cli("tables", check=False)
    worker = fleet.create_worker(BLOCKX_TOKEN="a-wrong-token").launch()
    assert (cli_result.returncode, worker.wait()) == (1, 1)
    for output in (cli_result.stderr, worker.read_log()):
        assert "BLOCKX_TOKEN" in output and "a-wrong-token" not in output


def test_token_is_generated_and_persisted_when_unset(start_fleet, monkeypatch):
    fleet = start_fleet(BLOCKX_TOKEN="")
    token_path = fleet.scheduler.home / "token"
    token = token_path.read_text().strip()
    assert len(token) >= 32 and stat.S_IMODE(token_path.stat().st_mode) == 0o600
    assert send_request(f"{fleet.scheduler.url}/rpc/list_tables", "POST", b"{}", {"authorization": "Bearer "})[0] == 401
    fleet.scheduler.restart()
    monkeypatch.setenv("BLOCKX_TOKEN", token)
    assert blockdb.create_table("test.names", "normal", {"name": "STRING"}).ranges() == []
    assert str(token_path) in fleet.scheduler.read_log() and token not in collect_fleet_output(fleet)


def test_function_cannot_read_secrets(start_fleet, services):
    fleet = start_fleet()
    [worker] = fleet.start_workers(1)
    paths = [f"/proc/{worker.pid}/environ", str(fleet.directory / "token"), str(services.redis.directory / "password")]
    read_task = workload.make_call_task(
        "import failpoint\ndef _(path): return failpoint.read_file(path)", [[path] for path in paths]
    )
    assert workload.wait_for_results(read_task.start()) == ["denied"] * len(paths)
    [environment] = workload.wait_for_results(
        workload.make_call_task("import failpoint\ndef _(): return failpoint.get_environment()").start()
    )
    assert not [name for name in environment if name.startswith(("AWS_", "BLOCKX_"))]


def test_auth_and_upload_failures_leak_no_secrets(start_fleet, services, start_proxy, assert_matches_clean_run):
    store_proxy = start_proxy(services.minio)
    fleet = start_fleet(AWS_ENDPOINT_URL=store_proxy.url)
    workload.create_tables()
    rabbitmq = services.rabbitmq
    redis = services.redis
    wrong_password = "a-wrong-password"
    job = workload.start_backfill()
    worker_without_broker = fleet.create_worker(
        BLOCKX_AMQP_URL=rabbitmq.url.replace(rabbitmq.password, wrong_password)
    ).launch()
    worker_without_store = fleet.create_worker(AWS_SECRET_ACCESS_KEY=wrong_password).launch()
    wait_until(
        lambda: "RabbitMQ" in worker_without_broker.read_log() and "S3" in worker_without_store.read_log(),
        "the authentication errors",
    )
    outputs = [str(wait_until(lambda: job.status()["delay"], "the delay")), collect_fleet_output(fleet)]
    worker_without_store.stop()

    upload_interceptor = store_proxy.intercept(rb"^PUT \S+\.parquet", "truncate", times=1000)
    [worker_without_cache] = fleet.start_workers(1, BLOCKX_REDIS_URL=redis.url.replace(redis.password, wrong_password))
    upload_interceptor.wait_for_hits(2)
    outputs += [str(job.status()), collect_fleet_output(fleet)]
    upload_interceptor.release()
    assert_matches_clean_run(fleet, job)
    assert "Redis" in worker_without_cache.read_log()
    combined_output = "\n".join([*outputs, collect_fleet_output(fleet), run_cli("workers", "--json").stdout])
    for secret in (
        wrong_password,
        fleet.token,
        rabbitmq.password,
        redis.password,
        services.minio.password,
        "X-Amz-Signature",
    ):
        assert secret not in combined_output


@pytest.mark.parametrize("setting", ["BLOCKX_AMQP_URL", "BLOCKX_REDIS_URL", "BLOCKX_URL"])
def test_malformed_url_error_names_setting_and_omits_value(setting, start_fleet):
    worker = start_fleet().create_worker(**{setting: "nonsense://user:a-password@127.0.0.1:no-port"}).launch()
    assert worker.wait() == 1
    assert setting in worker.read_log() and "a-password" not in worker.read_log()


def test_worker_exits_at_startup_without_landlock(fleet):
    job = workload.start_backfill()
    worker = fleet.create_worker(wrapper=[sys.executable, without_landlock.__file__]).launch()
    assert worker.wait() == 1
    assert "Landlock" in worker.read_log()
    assert count_attempt_results(fleet, job) == {}


def test_amqps_rediss_and_https_require_trusted_certificate_authority(
    tmp_path, exit_stack, failpoints, start_proxy, monkeypatch, assert_matches_clean_run
):
    services = exit_stack.enter_context(Services(tmp_path / "services", tls=True))
    fleet = Fleet(tmp_path / "fleet", services.get_environment() | failpoints.settings | {"BLOCKX_EXECUTORS": "1"})
    exit_stack.enter_context(fleet)
    ingress = start_proxy(fleet.scheduler, services.tls.create_server_context())
    configure_client(fleet, monkeypatch)
    workload.create_tables()

    unrelated_ca = str(Certificates(tmp_path / "unrelated-ca").ca_certificate)
    [worker_with_unrelated_ca] = fleet.start_workers(1, SSL_CERT_FILE=unrelated_ca)
    wait_until(lambda: "certificate" in worker_with_unrelated_ca.read_log(), "the broker's certificate to be rejected")
    worker_with_unrelated_ca.stop()

    [worker] = fleet.start_workers(1, BLOCKX_URL=ingress.url)
    job = workload.start_backfill()
    assert_matches_clean_run(fleet, job)
    assert count_attempt_results(fleet, job) == {"committed": len(workload.BUNDLES)}
    assert workload.wait_for_results(workload.make_call_task("import time\ndef _(): time.sleep(0.05)").start()) == [
        None
    ]
    assert int(services.redis.run_command("dbsize")) > 0
    assert "WARN" not in worker.read_log()
    wait_until(lambda: get_metric(fleet, "blockx_backup_timestamp_seconds"), "a backup")

    monkeypatch.setenv("BLOCKX_URL", ingress.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(services.tls.ca_certificate))
    assert workload.TARGET in run_cli("tables").stdout
    monkeypatch.setenv("SSL_CERT_FILE", unrelated_ca)
    cli_result = run_cli("tables", check=False, timeout=20)
    assert cli_result.returncode == 1 and "certificate" in cli_result.stderr
