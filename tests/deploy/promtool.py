"""Locates promtool, which conda-forge's Prometheus package does not include."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from stack.programs import SERVICES_DIRECTORY


def get_promtool_path():
    """Returns the promtool on PATH. Otherwise extracts it from the apt package into `SERVICES_DIRECTORY`."""
    cached_path = SERVICES_DIRECTORY / "promtool"
    if existing_path := shutil.which("promtool") or shutil.which(cached_path):
        return existing_path
    assert shutil.which("apt-get"), "these tests need promtool on PATH"
    SERVICES_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SERVICES_DIRECTORY) as directory_name:
        directory = Path(directory_name)
        (directory / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={directory}/lists", "-o", f"Dir::Cache={directory}"]
        subprocess.run([*apt, "update"], check=True)
        # Newer distributions package promtool separately from Prometheus.
        if subprocess.run([*apt, "download", "promtool"], cwd=directory).returncode:
            subprocess.run([*apt, "download", "prometheus"], cwd=directory, check=True)
        subprocess.run(["dpkg-deb", "--extract", next(directory.glob("*.deb")), directory], check=True)
        return (directory / "usr/bin/promtool").replace(cached_path)
