"""Job submission and terminal output, shared by `blockdb` and `blockx`. `blockdb` never imports `blockx`."""
