"""Pins the code that `Function(callable)` captures.

Fingerprints hash this code, so any change to it makes stored spans stale. Later releases also load it from the ledger,
so every name that it refers to must keep working. Add cases to `golden_capture.json`, but do not edit existing ones.
"""

import json
from pathlib import Path

import pytest

import blockx

GOLDEN_PATH = Path(__file__).with_name("golden_capture.json")

SCRIPTS = {
    "constants": """
        import collections, datetime, fractions, math, re, struct, types, uuid
        SCALARS = None, True, -1, 2**2001, -0.0, math.inf, "é", b"\\0", ...
        CONTAINERS = [(1,), {2, 1}, set(), frozenset({3}), {1: [2]}, collections.deque([1], 3)]
        OBJECTS = datetime.date(2020, 1, 2), fractions.Fraction(1, 3), uuid.UUID(int=5), re.compile("a+", re.I)
        MAPPINGS = collections.defaultdict(list, a=[1]), types.MappingProxyType({1: 2}), types.SimpleNamespace(a=1)
        PACK = struct.Struct("B").pack
        NAMES = {"b", "a"}
        UNUSED = open
        def f():
            return repr((SCALARS, CONTAINERS, OBJECTS, MAPPINGS, PACK(1), sorted(NAMES)))
    """,
    "shared objects and globals": """
        ITEMS = []
        INDEX = {"items": ITEMS}
        LIMIT = 3
        def f():
            return INDEX["items"] is ITEMS, globals()["LIMIT"]
    """,
    "closures": """
        def create_counter(step):
            count = 0
            def increment(times: int = 2, *, offset=[1]) -> int:
                nonlocal count
                count += step * times
                return count + offset[0]
            return increment
        first, second = create_counter(1), create_counter(10)
        scale = (lambda factor: lambda value: factor * value)(3)
        f = lambda: (first(), second(), scale(2))
    """,
    "redefined name": """
        def get_value(): return 1
        previous = get_value
        def get_value(): return previous() + 1
        def f(): return get_value(), previous()
    """,
    "decorators": """
        import contextlib, functools
        def double(function):
            @functools.wraps(function)
            def wrapper(*args):
                return 2 * function(*args)
            return wrapper
        @functools.lru_cache(maxsize=8)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        @contextlib.contextmanager
        def provide_three():
            yield 3
        @functools.singledispatch
        def describe(value): return "any"
        @describe.register
        def _(value: int): return "int"
        parse_hex = functools.partial(int, base=16)
        @double
        def f():
            with provide_three() as n:
                return [fibonacci(n), describe(1), parse_hex("ff")]
    """,
    "classes": """
        import functools
        REGISTRY = []
        def register(cls):
            REGISTRY.append(cls)
            return cls
        class Base:
            rate = 1
            removed = 0
            class Fees:
                bps = 30
            @staticmethod
            def get_zero(): return 0
        @register
        class Pool(Base):
            def __init__(self, size=2): self.size = size
            @functools.cached_property
            def total(self): return self.size * self.rate
        Base.rate = 5
        Base.Fees.bps = 4
        del Base.removed
        POOL = Pool(3)
        def f(): return POOL.total, Base.Fees.bps, hasattr(Base, "removed"), REGISTRY[0].get_zero()
    """,
    "local class": """
        def create_callable(offset):
            class Adder:
                def __init__(self): self.value = 1
                def __call__(self): return self.value + offset
            return Adder()
        f = create_callable(2)
    """,
    "container subclass": """
        class Doubling(dict):
            def __setitem__(self, key, value): super().__setitem__(key, 2 * value)
        VALUES = Doubling(a=1)
        def f(): return dict(VALUES)
    """,
    "dataclasses": """
        import typing
        from dataclasses import dataclass, field
        DECIMALS = 6
        @dataclass(frozen=True)
        class Token:
            symbol: str
            unit: int = 10**DECIMALS
        @dataclass
        class Book:
            limit: typing.ClassVar[int] = 3
            tokens: list[Token] = field(default_factory=list)
        DECIMALS = 18
        TOKENS = {Token("B"), Token("A", 1)}
        def f(): return repr(Book(sorted(TOKENS, key=repr))), Token("C").unit
    """,
    "lazy annotations": """
        from __future__ import annotations
        import dataclasses, typing
        if typing.TYPE_CHECKING:
            from pandas import DataFrame
        @dataclasses.dataclass
        class Report:
            limit: typing.ClassVar[int] = 1
            frame: DataFrame
        def f(frame: DataFrame = None) -> str: return repr(Report(frame))
    """,
    "enums and named tuples": """
        import collections, enum, typing
        class Side(enum.Enum):
            BUY = 1
            SELL = enum.auto()
        class Permission(enum.Flag):
            READ = 1
            WRITE = 2
        Color = enum.IntEnum("Color", "RED BLUE")
        Point = collections.namedtuple("Point", "x y", defaults=[0])
        class Order(typing.NamedTuple):
            side: Side
            size: int = 2
        VALUES = Order(Side.SELL), Permission.READ | Permission.WRITE, Color.BLUE, Point(1)
        def f(): return repr(VALUES)
    """,
    "decimal": """
        from decimal import ROUND_DOWN, Decimal, getcontext
        getcontext().prec = 78
        getcontext().rounding = ROUND_DOWN
        UNIT = Decimal("1.10")
        def f(): return str(Decimal(2**255) / UNIT)
    """,
    "table readers": """
        import datetime
        import blockdb
        from blockdb import EventTable, NormalTable
        READERS = [
            NormalTable("a.normal", allow_stale=True),
            blockdb.StateTable("a.state"),
            EventTable("a.event", 5),
            blockdb.TimeTable("a.time", datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)),
        ]
        GET_ROW = NormalTable("a.normal").get
        def f(): return repr(READERS), GET_ROW.__name__, EventTable("a.b").name, blockdb.StateTable("a.c").name
    """,
    "contract reads and saved functions": """
        import blockx
        from blockx import InvalidError, StaleError, function
        from blockx.evm import EVM, Call, CallError, DecodeError, RevertError
        from blockx.function import FunctionInvokeError, call
        CHAIN = EVM("eth", 5)
        BALANCE = Call("0x" + "11" * 20, "balanceOf(address)(uint256)", ["0x" + "22" * 20])
        ERRORS = InvalidError, StaleError, CallError, DecodeError, RevertError, FunctionInvokeError
        def f():
            is_same = call is function.call is blockx.function.call
            return CHAIN.block, repr(BALANCE), [error.__name__ for error in ERRORS], is_same
    """,
    "helper modules": """
        import urllib.parse
        import helpers
        from pkg.maths import double
        def f():
            import pkg.late
            from pkg import maths
            return helpers.scale(1), double(2), pkg.late.NAME, maths.triple(1), urllib.parse.quote(" ")
    """,
}
HELPER_MODULES = {
    "helpers": "import os\nFACTOR = 7\ndef scale(x): return x * FACTOR\ndef get_directory(): return os.getcwd()",
    "pkg___init__": "",
    "pkg_maths": "def double(x): return x * 2\ndef triple(x):\n    from .late import THREE\n    return x * THREE",
    "pkg_late": "NAME, THREE, UNUSED = 'late', 3, 0",
}


def read_golden_parts(name):
    return json.loads(GOLDEN_PATH.read_text(encoding="utf-8"))[name]


def capture_parts(function, project_directory):
    """Returns the captured parts of `function`, with file paths relative to `project_directory`."""
    parts = blockx.Function(function).code["parts"]
    for part in parts:
        if part["file"] is not None:
            part["file"] = Path(part["file"]).relative_to(project_directory).as_posix()
    return parts


@pytest.mark.parametrize("name", SCRIPTS)
def test_captured_code_matches_golden_file(name, import_script, tmp_path):
    function = import_script(SCRIPTS[name], **HELPER_MODULES)
    assert capture_parts(function, tmp_path) == read_golden_parts(name)


@pytest.mark.parametrize("name", SCRIPTS)
def test_golden_code_runs_in_an_executor(name, import_script):
    config = {"code": {"parts": read_golden_parts(name)}, "callList": [[]]}
    task = {
        "functionCallConfig": {"type": "CallListCallConfig", "config": config},
        "resultHandler": {"type": "ReturnValueResultHandler"},
    }
    task_result, return_values = blockx.Task(task).submit()
    assert task_result.success, task_result.error
    expected = import_script(SCRIPTS[name], **HELPER_MODULES)()
    assert return_values == [json.loads(json.dumps(expected))]
