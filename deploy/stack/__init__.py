"""Runs a complete BlockX fleet on the loopback interface without Docker, for local use and for tests."""
