"""The Celery application and its tasks. It reads the service URLs from the same environment variables as BlockX."""

import os
from dataclasses import replace
from functools import cache
from importlib import import_module

import pyarrow as pa
from celery import Celery
from pyarrow.fs import S3FileSystem

from engines import pools

app = Celery(broker=os.environ["BLOCKX_AMQP_URL"], backend=os.environ["BLOCKX_REDIS_URL"])
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_acks_late=True,
    task_default_queue=os.environ["BENCH_QUEUE"],
    task_default_queue_type="quorum",
    worker_enable_remote_control=False,
)
# Triggers pyarrow's lazy imports before the fork, because start-up is excluded from the timing.
pa.array([0])


@cache
def get_s3_filesystem() -> S3FileSystem:
    return S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region=os.environ["AWS_REGION"],
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
    )


@app.task
def do_nothing() -> None:
    return None


@app.task
def transform_file(workload_module: str, input_key: str, output_key: str) -> None:
    """Runs the `WORKLOAD` of `workload_module` on one S3 object, without column pruning or an Arrow filter."""
    workload = replace(import_module(workload_module).WORKLOAD, input_columns=None, arrow_filter=None)
    s3 = get_s3_filesystem()
    with s3.open_input_file(input_key) as input_file, s3.open_output_stream(output_key) as output_stream:
        pools.transform_file(workload, pa.BufferReader(input_file.read_buffer()), output_stream)
