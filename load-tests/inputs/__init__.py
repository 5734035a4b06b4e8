"""Generated inputs, cached between runs."""
