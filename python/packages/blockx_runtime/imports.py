"""The rules for what a function may import. They produce clear errors, but are not a security boundary."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# fmt: off
STANDARD_MODULES = frozenset({
    "__future__", "abc", "array", "ast", "base64", "binascii", "bisect", "builtins", "bz2", "calendar", "cmath",
    "codecs", "collections", "collections.abc", "colorsys", "contextlib", "contextvars", "copy", "csv", "dataclasses",
    "datetime", "decimal", "difflib", "enum", "fnmatch", "fractions", "functools", "graphlib", "gzip", "hashlib",
    "heapq", "hmac", "html", "html.entities", "html.parser", "io", "ipaddress", "itertools", "json", "json.decoder",
    "json.encoder", "keyword", "lzma", "math", "numbers", "operator", "pprint", "quopri", "random", "re", "reprlib",
    "shlex", "statistics", "string", "stringprep", "struct", "sys", "textwrap", "time", "tomllib", "types", "typing",
    "unicodedata", "urllib", "urllib.parse", "uuid", "weakref", "zlib", "zoneinfo",
})
ALLOWED_SYS_ATTRIBUTES = (
    "byteorder", "exc_info", "exception", "exit", "float_info", "get_int_max_str_digits", "getdefaultencoding",
    "getrecursionlimit", "getsizeof", "hash_info", "hexversion", "int_info", "intern", "maxsize", "maxunicode",
    "platform", "version", "version_info",
)
# fmt: on
SDK_PACKAGES = ("blockx", "blockdb", "blockx_runtime")


def is_import_allowed(module_name: str, allowed_packages: Sequence[str]) -> bool:
    """Returns whether `module_name` is a permitted standard module or belongs to one of `allowed_packages`.

    A function may also import the SDK and its own modules, which this check does not cover.
    """
    return module_name in STANDARD_MODULES or is_in_packages(module_name, allowed_packages)


def is_in_packages(module_name: str, packages: Sequence[str]) -> bool:
    """Returns whether `module_name` is one of `packages` or a submodule of one."""
    return any(module_name == package or module_name.startswith(package + ".") for package in packages)


def format_import_error(module_name: str) -> str:
    """Returns the message that explains why a function cannot import `module_name`."""
    top_level_name = module_name.partition(".")[0]
    if top_level_name in sys.stdlib_module_names:
        reason = "only the standard modules for pure computation are available"
    elif top_level_name in SDK_PACKAGES:
        reason = "that part of the SDK is for driver scripts"
    else:
        reason = f"if it is installed on the workers, add {top_level_name!r} to BLOCKX_ALLOW_PACKAGES"
    return f"a function cannot import {module_name!r}: {reason}"
