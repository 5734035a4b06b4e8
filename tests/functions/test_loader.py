"""Loading a function's code: isolation, import rules, arity checks and tracebacks."""

import decimal
import json
import math
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

from blockx_runtime import loader
from blockx_runtime.imports import STANDARD_MODULES, is_import_allowed
from blockx_runtime.loader import check_arity, load_function
from blockx_runtime.tracebacks import format_error


def load_source(source, packages=(), sdk=None):
    return load_function({"sourceCode": dedent(source)}, "<inline>", list(packages), sdk or {})


def run_source(source, *args, **options):
    function = load_source(source, **options)
    return function.context.run(function.entry_point, *args)


def format_raised_error(source):
    with pytest.raises(BaseException) as caught:
        run_source(source)
    return format_error(caught.value)


def run_in_clean_process(script):
    path = str(Path(loader.__file__).parents[1])
    command = [sys.executable, "-S", "-c", f"import sys; sys.path.insert(0, {path!r})\n{dedent(script)}"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_each_load_has_fresh_globals_and_shares_compiled_code():
    source = "seen = []\ndef _(): seen.append(1); return len(seen)"
    first = load_source(source)
    second = load_source(source)
    assert [first.entry_point(), first.entry_point(), second.entry_point()] == [1, 2, 1]
    assert first.entry_point.__code__ is second.entry_point.__code__


def test_parts_run_in_order_in_their_own_modules():
    parts = [
        {"module": "pkg.a", "source": "X = 1"},
        {"module": "pkg.b", "source": "X = 2\ndef f():\n from .a import X as y\n return X + y"},
        {"module": "main", "source": "import pkg.b\nfrom pkg import a\n_ = lambda: (a.X, pkg.b.f())"},
    ]
    assert load_function({"parts": parts}, "<inline>", [], {}).entry_point() == (1, 3)


def test_module_level_decimal_precision_is_isolated():
    probe = "import decimal\n_ = lambda: decimal.getcontext().prec\n"
    assert run_source(probe + "decimal.getcontext().prec = 78") == 78
    assert run_source(probe) == decimal.getcontext().prec == 28


@pytest.mark.parametrize(
    ("source", "error", "text"),
    [
        ("def f(): pass", NameError, "no entry point"),
        ("_ = 3", TypeError, "not int"),
        ("async def _(): pass", TypeError, "async"),
        ("def _(): yield", TypeError, "generator"),
        ("def _(:", SyntaxError, "line 1"),
        ("x = '\0'", SyntaxError, "null bytes"),
        ("x = '\ud800'", SyntaxError, "not valid text"),
        ("def _():\n import os", ImportError, r"'os'.*line 2"),
        ("def _():\n try: import os\n except Exception: pass", ImportError, "'os'"),
        ("def _():\n from urllib import request", ImportError, "urllib.request"),
        ("import numpy.linalg", ImportError, "'numpy' to BLOCKX_ALLOW_PACKAGES"),
    ],
)
def test_invalid_code_fails_at_load(source, error, text):
    with pytest.raises(error, match=text):
        load_source(source)


def test_optional_and_type_only_imports_do_not_fail_the_load():
    source = """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            import numpy
        try:
            import os
        except ImportError:
            os = None
        _ = lambda: os
    """
    assert run_source(source) is None


@pytest.mark.parametrize(
    ("signature", "accepted_counts"),
    [("a", [1]), ("a, b=1", [1, 2]), ("a, *b", [1, 2, 3]), ("*, k", []), ("*, k=1", [0])],
)
def test_arity_is_checked_against_the_signature(signature, accepted_counts):
    function = load_source(f"def _({signature}): pass")
    for argument_count in range(4):
        if argument_count in accepted_counts:
            check_arity(function, argument_count)
        else:
            with pytest.raises(TypeError, match="argument"):
                check_arity(function, argument_count)


@pytest.mark.parametrize("name", sorted(STANDARD_MODULES - {"bz2", "lzma"}))
def test_every_listed_module_can_be_imported(name):
    assert run_source(f"import {name}\n_ = lambda: {name}.__name__") == name


def test_allowed_packages_include_submodules():
    assert (
        run_source("from _pytest import outcomes\n_ = lambda: outcomes.__name__", packages=["_pytest"])
        == "_pytest.outcomes"
    )
    assert is_import_allowed("eth_abi.codec", ["eth_abi"])
    assert not is_import_allowed("eth_abi_extra", ["eth_abi"])


def test_module_mutations_are_isolated_per_load():
    sdk = {"blockx": ModuleType("blockx"), "blockx.function": ModuleType("blockx.function")}
    imports = "import json, math, builtins, blockx\nmodules = json, json.decoder, builtins, blockx.function\n"
    assert run_source(imports + "for m in modules: m.leak = 1\nmath.pi = 3\n_ = lambda: (leak, math.pi)", sdk=sdk) == (
        1,
        3,
    )
    assert (
        run_source(imports + "_ = lambda: [math.pi for m in modules if not hasattr(m, 'leak')]", sdk=sdk)
        == [math.pi] * 4
    )
    assert not hasattr(json, "leak")


def test_each_load_has_its_own_random_generator():
    source = "import random\nrandom.seed(1)\n_ = lambda: random.random()"
    first = load_source(source)
    second = load_source(source)
    assert first.entry_point() == second.entry_point()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("open('x')", PermissionError),
        ("input()", PermissionError),
        ("breakpoint()", PermissionError),
        ("__import__('io').open('x')", PermissionError),
        ("__import__('os')", ImportError),
        ("__import__('os', fromlist=['path'])", ImportError),
        ("__import__('sys').modules", AttributeError),
        ("__import__('random')._os", AttributeError),
        ("__import__('sys').exit(1)", SystemExit),
        ("quit()", SystemExit),
    ],
)
def test_io_and_process_builtins_raise(call, error):
    with pytest.raises(error):
        run_source(f"_ = lambda: {call}")


def test_dataclasses_enums_and_named_tuples_work():
    source = """
        from __future__ import annotations
        import copy, dataclasses, enum, typing
        class Side(enum.Enum):
            BUY = 1
        class Pair(typing.NamedTuple):
            side: Side
        @dataclasses.dataclass(slots=True)
        class Swap:
            limit: typing.ClassVar[int] = 3
            pair: Pair
        _ = lambda: (repr(copy.deepcopy(Swap(Pair(Side.BUY)))), typing.get_type_hints(Pair) == {"side": Side})
    """
    assert run_source(source) == ("Swap(pair=Pair(side=<Side.BUY: 1>))", True)


def test_imports_made_by_c_code_work():
    script = """
        from blockx_runtime.loader import load_function
        source = "import datetime\\n_ = lambda: (datetime.datetime.strptime('2020', '%Y').strftime('%y'), "
        source += "'a'.encode('cp1252'), '\\\\N{DIGIT ONE}')"
        print(load_function({"sourceCode": source}, "<inline>", [], {}).entry_point())
    """
    assert run_in_clean_process(script) == "('20', b'a', '1')"


def test_runtime_avoids_slow_imports():
    script = """
        import blockx_runtime.analysis, blockx_runtime.loader, blockx_runtime.tracebacks
        slow_modules = {"ast", "collections", "dataclasses", "enum", "inspect", "re", "traceback", "typing"}
        print(sorted(slow_modules & set(sys.modules)))
    """
    assert run_in_clean_process(script) == "[]"


def test_traceback_shows_user_frames_and_causes():
    helper = "def f():\n    try:\n        json.loads('')\n    except ValueError as e:\n        raise KeyError(1) from e"
    parts = [
        {"module": "main", "source": helper, "file": "/gone/script.py", "line": 40},
        {"module": "main", "source": "import json\n_ = lambda: f()", "file": None, "line": 1},
    ]
    with pytest.raises(KeyError) as caught:
        load_function({"parts": parts}, "<inline>", [], {}).entry_point()
    assert format_error(caught.value) == (
        "KeyError: 1",
        dedent("""\
            Traceback (most recent call last):
              File "/gone/script.py", line 42, in f
                json.loads('')
            JSONDecodeError: Expecting value: line 1 column 1 (char 0)

            The above exception was the direct cause of the following exception:

            Traceback (most recent call last):
              File "<inline>", line 2, in <lambda>
                _ = lambda: f()
              File "/gone/script.py", line 44, in f
                raise KeyError(1) from e
            KeyError: 1"""),
    )


@pytest.mark.parametrize("invalid_statement", ["y = = 2", "return 2"])
def test_syntax_error_reports_original_line(invalid_statement):
    with pytest.raises(SyntaxError) as caught:
        load_function(
            {"parts": [{"module": "main", "source": f"x = 1\n{invalid_statement}", "file": "a.py", "line": 7}]},
            "",
            [],
            {},
        )
    assert f'File "a.py", line 8\n    {invalid_statement}' in format_error(caught.value)[1]


@pytest.mark.parametrize(
    "source",
    [
        "def _(): raise ValueError('a\\n' * 10**6)",
        "def _(): raise ValueError('\\ud800' * 10**4)",
        "def _(): _()",
        "class E(Exception):\n def __str__(self): raise self\ndef _(): raise E",
        "def _():\n a, b = KeyError(), KeyError()\n a.__cause__, b.__cause__ = b, a\n raise a",
        "def _(n=200):\n try: _(n - 1) if n else 1 / 0\n finally: raise ValueError('x' * 9999)",
    ],
)
def test_error_text_is_bounded_and_valid_utf8(source):
    summary, text = format_raised_error(source)
    assert "\n" not in summary
    assert len(summary.encode()) < 1200
    assert len(text.encode()) < 17_000
    assert 'File "<inline>"' in text
