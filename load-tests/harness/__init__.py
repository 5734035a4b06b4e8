"""Runs benchmark cases, checks their outputs and reports the results."""

import sys
from pathlib import Path

LOAD_TESTS_DIRECTORY = Path(__file__).absolute().parents[1]

# Makes the `stack` package importable. It runs services and fleets on the loopback interface.
sys.path.append(str(LOAD_TESTS_DIRECTORY.parent / "deploy"))
