"""Golden texts that fingerprints hash. They are the same on every Python version; changing one makes spans stale."""

import ast
import hashlib
import importlib.util
import sys
from textwrap import dedent

import pytest

from blockx._capture import capture_function
from blockx_runtime.string_escapes import escape_text
from blockx_runtime.syntax import list_imports, normalize_source, unparse_source

# U+1FAE8 was assigned in Unicode 15.0, so Python 3.12 and later consider it printable.
PYTHON_311_CASES = [
    ("", ""),
    ("x = ( 0x10+1 )  # comment\n\n", "x = 16 + 1"),
    ('x = "é\U0001fae8", u"é\'", b"\\xff"', "x = ('é\\U0001fae8', u\"é'\", b'\\xff')"),
    ("def f():\n 'a\\n\\t\U0001fae8\"'", "def f():\n    '''a\n\t\\U0001fae8\"'''"),
    ("class A: '\\'\\'\\'\"'", 'class A:\n    """\'\'\'\\""""'),
    ("f''", "f''"),
    ("'a' f'' 'b' f'{x}' ''", "f'ab{x}'"),
    ("""f'{row["a"]}'""", '''f"{row['a']}"'''),
    ('''f"""{row['a']}"\U0001fae8\\n"""''', '''f"""{row['a']}"\\U0001fae8\\n"""'''),
    ('''f"""{"it's"}"""''', '''f"""{"it's"}"""'''),
    ('''f"{f'{x}'}"''', '''f"{f'{x}'}"'''),
    ('f"{x = } {x!a:>{width}.2f} {x:}"', "f'x = {x!r} {x!a:>{width}.2f} {x:}'"),
    ('''f"{x:'>10}"''', '''f"{x:'>10}"'''),
    ('f"{x:\\t>10}"', "f'{x:\t>10}'"),
    ('f"{{{ {1} }}} {a if b else c} {a, b}"', "f'{{{ {1}}}} {(a if b else c)} {(a, b)}'"),
    ("""f'\\'\\'\\'{x}\"\"\"'""", "f'''\\'\\'\\'{x}\"\"\"'''"),
]
NEWER_SYNTAX_CASES = [
    ((3, 11), "f'{\"\xa0\"}'", '''f"{'\\\\xa0'}"'''),
    ((3, 12), 'f"{row["a"]}"', '''f"{row['a']}"'''),
    ((3, 12), r'''f"{'\\'.join(x)}"''', r'''f"{'\\\\'.join(x)}"'''),
    ((3, 12), r'''f"{'\n'.join(x)}"''', "f'''{\"\"\"\n\"\"\".join(x)}'''"),
    ((3, 12), "type A[T:int,*U]=list[T]", "type A[T: int, *U] = list[T]"),
    ((3, 13), "def f[T=int](): pass", "def f[T = int]():\n    pass"),
    ((3, 14), 't"{a+b!r:>{n}}"', '''t"{a + b as 'a+b'!r:>{n}}"'''),
    ((3, 14), 't"{a + b}"', '''t"{a + b as 'a + b'}"'''),
]
CAPTURE_CASES = {
    "annotated class with a decorator": (
        """
        from dataclasses import dataclass
        @dataclass
        class A:
            x: int
        """,
        """
        from dataclasses import dataclass as _blockx_2
        dataclass = _blockx_2
        @dataclass
        class A:
            x: int
        """,
    ),
    "cached property": (
        """
        from functools import cached_property
        class A:
            @cached_property
            def size(self): return 1
        """,
        """
        from functools import cached_property as _blockx_2
        cached_property = _blockx_2
        class A:
            @cached_property
            def size(self):
                return 1
        """,
    ),
    "bound method as a class attribute": (
        """
        class B:
            def run(self): pass
        class A:
            run = B().run
        """,
        """
        class B:
            def run(self):
                pass
        class A:
            run = B().run
        A.run = B.__new__(B).run
        """,
    ),
    "update_wrapper on an instance": (
        """
        import functools
        class Wrapper: pass
        def parse(x: int): pass
        parse.__module__ = "job"
        A = functools.update_wrapper(Wrapper(), parse)
        """,
        """
        class Wrapper:
            pass
        from __future__ import annotations as _blockx_annotations
        def parse(x: int):
            pass
        _blockx_2 = Wrapper.__new__(Wrapper)
        object.__setattr__(_blockx_2, '__module__', 'job')
        object.__setattr__(_blockx_2, '__name__', 'parse')
        object.__setattr__(_blockx_2, '__qualname__', 'parse')
        object.__setattr__(_blockx_2, '__doc__', None)
        object.__setattr__(_blockx_2, '__annotations__', {'x': int})
        object.__setattr__(_blockx_2, '__wrapped__', parse)
        A = _blockx_2
        """,
    ),
    "renamed standard class": ("from re import error as A", "from re import error as _blockx_2\nA = _blockx_2"),
    "set order": (r"A = {'a', '\U0001fae8'}", r"A = {'\U0001fae8', 'a'}"),
}


@pytest.mark.parametrize(("source", "expected"), PYTHON_311_CASES)
def test_normalized_source_equals_python_311_unparse(source, expected):
    assert normalize_source(source) == expected
    assert unparse_source(source) == ast.unparse(ast.parse(source))
    if sys.version_info < (3, 12):
        assert unparse_source(source) == expected


@pytest.mark.parametrize(("minimum_version", "source", "expected"), NEWER_SYNTAX_CASES)
def test_normalizes_source_that_python_311_cannot_unparse(minimum_version, source, expected):
    if sys.version_info < minimum_version:
        pytest.skip(f"the syntax requires Python {minimum_version}")
    assert normalize_source(source) == expected


def test_integers_above_the_decimal_limit_are_hexadecimal():
    assert normalize_source(hex(10**4300 - 1)) == "9" * 4300
    assert normalize_source(hex(10**4300)) == hex(10**4300)


def test_escapes_follow_unicode_14():
    escaped = escape_text("".join(map(chr, range(sys.maxunicode + 1))))
    assert hashlib.sha256(escaped.encode()).hexdigest()[:16] == "1d9e1939b4161158"


@pytest.mark.parametrize("function", [normalize_source, unparse_source, list_imports])
def test_invalid_source_raises_syntax_error(function):
    with pytest.raises(SyntaxError, match="<function>"):
        function("def f(:")


def test_list_imports_finds_absolute_imports_in_every_scope():
    source = """
        import z.y as alias, a
        from b import c
        from d import *
        from . import relative
        from .relative import name
        def f(variable):
            try:
                import e
            except ImportError:
                __import__("g.h"), __import__(name="i", level=0), __import__("a")
            __import__(variable), __import__("relative", None, None, (), 1), __import__()
    """
    assert list_imports(dedent(source)) == ["a", "b", "b.c", "d", "e", "g.h", "i", "z.y"]


@pytest.mark.parametrize("name", CAPTURE_CASES)
def test_captured_text_is_independent_of_python_version(name, tmp_path, monkeypatch):
    script, expected = CAPTURE_CASES[name]
    path = tmp_path / "job.py"
    path.write_text(dedent(script) + "\ndef f(): return A\n")
    spec = importlib.util.spec_from_file_location("job", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "job", module)
    spec.loader.exec_module(module)
    parts = capture_function(module.f, [])["parts"]
    text = "\n".join(normalize_source(part["source"]) for part in parts if part["module"] == "main")
    assert text.replace("\n\n", "\n") == "def f():\n    return A\n" + dedent(expected).strip()
