"""The parts of `blockx replay` that run in the same process as the function."""
