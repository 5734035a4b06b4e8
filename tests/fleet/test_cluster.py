"""`make cluster`: the whole stack on loopback."""

import ipaddress
import json
import re
import signal
import sys
from pathlib import Path

import psutil

import stack
from backfill.processes import is_running
from stack.process import Process
from support import read_rows, wait_until

from . import workload
from .observe import send_request


def test_cluster_runs_backfill_on_loopback_and_stops_all_processes(
    tmp_path, exit_stack, failpoints, monkeypatch, clean_run_rows
):
    settings = failpoints.settings | {"PYTHONPATH": f"{failpoints.directory}:{Path(stack.__file__).parents[1]}"}
    cluster = exit_stack.enter_context(
        Process("cluster", tmp_path, [sys.executable, "-m", "stack", "cluster"], settings)
    )
    wait_until(lambda: "BLOCKX_TOKEN" in cluster.read_log() or not cluster.is_running, "the cluster", 200)
    assert cluster.is_running, cluster.read_log()
    for name, value in re.findall(r"^export (\w+)=(\S+)$", cluster.read_log(), re.MULTILINE):
        monkeypatch.setenv(name, value)
    workload.create_tables()
    assert workload.wait_for_job(workload.start_backfill()).ok
    assert read_rows(workload.TARGET) == clean_run_rows

    prometheus = re.search(r"Prometheus is at (\S+)\.", cluster.read_log())[1]

    def query_worker_counts():
        query_result = json.loads(send_request(f"{prometheus}/api/v1/query?query=blockx_workers")[1])["data"]["result"]
        return [series["value"][1] for series in query_result]

    wait_until(lambda: query_worker_counts() == ["2"], "Prometheus to scrape the worker count")
    children = psutil.Process(cluster.pid).children(recursive=True)
    pids = {child.pid for child in children}
    listening = [
        connection
        for connection in psutil.net_connections()
        if connection.pid in pids and connection.status == psutil.CONN_LISTEN
    ]
    assert listening and all(ipaddress.ip_address(connection.laddr.ip).is_loopback for connection in listening)
    cluster.send_signal(signal.SIGINT)
    assert cluster.wait(120) == 0
    wait_until(lambda: not any(map(is_running, children)), "every child process to exit")
