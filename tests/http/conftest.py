# This directory has no `__init__.py`, because as a package it would shadow the standard library's `http`.
from api_server import populated_server, server, shared_server  # noqa: F401
