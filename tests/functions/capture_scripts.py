"""Scripts whose `f()` must return the same result from its captured code as in the driver."""

CAPTURE_SCRIPTS = {
    "current values": "X = [1]\ndef f(): return X\nX = X + [2]\nX.append(10**5000 // 10**4999)",
    "huge integers": "X = 10**5000\ndef f(): return X % 7",
    "mutual recursion": "def even(n): return n == 0 or odd(n - 1)\ndef odd(n): return not even(n)\nf = lambda: odd(3)",
    "lambdas on a line": "a, b, c = lambda: 1, lambda x=2: lambda: x, lambda: 3\nd = b()\nf = lambda: (a(), c(), d())",
    "a multiline lambda": "T = {'é': 0, 'k': lambda x,\n  y=2: x +\n y}\nf = lambda: T['k'](1)",
    "shared objects": "A = []\nB = {'a': A}\nS = object()\nT = [S]\ndef f(): A.append(1); return B, T[0] is S",
    "defaults": "import os\nN = 1\ndef f(a=N, b=len(\nos.sep), *, c=[N]): return a, b, c\nN = 2",
    "shadowed builtins": "X = {float('inf')}, set()\nset = float = 1\ndef f(): return X, set, float",
    "a redefined name": "def g(): return 1\nold = g\ndef g(): return old() + 1\ndef f(): return g(), old()",
    "an underscore global": "_ = 5\ndef f(): return _",
    "global state": "N = 1\ndef f():\n global N, M\n N += 1\n M = N\n return M",
    "submodules": "import urllib.parse\ndef f(): return urllib.parse.quote(' ')",
    "methods": "import re, struct\nM, S = re.compile('a').match, struct.Struct('B')\nf = lambda: (M('b'), S.pack(1))",
    "partial": "import functools\ndef g(a, b): return a, b\nf = functools.partial(g, 1, b=[2])",
    "annotations": "def f(p: __import__('os').PathLike = 1) -> Warning:\n q: Missing = p\n return q",
    "closures": """
        def make(k):
            def down(n):
                text = '''a
            b'''
                return up(n - 1) if n else (k, text)
            def up(n):
                nonlocal count
                count += 1
                return down(n), count
            count = 0
            return down
        one, two = make(1), make(2)
        f = lambda: (one(2), two(1))
    """,
    "decorators": """
        import contextlib, functools
        HANDLERS = {}
        def register(key):
            return lambda g: HANDLERS.setdefault(key, g)
        def doubled(g):
            @functools.wraps(g)
            def wrapper(*args):
                return 2 * g(*args)
            return wrapper
        @register("fib")
        @functools.lru_cache(maxsize=None)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        @contextlib.contextmanager
        def three():
            yield 3
        @functools.singledispatch
        def show(x): return "any"
        @show.register
        def _(x: int): return "int"
        @doubled
        def f():
            with three() as n:
                return [HANDLERS["fib"](80), n, f.__name__, show(1), show("")]
    """,
    "classes": """
        import enum, functools, typing
        from dataclasses import dataclass, field, fields
        from pathlib import Path
        T = typing.TypeVar("T")
        Color = enum.IntEnum("Color", "RED BLUE")
        class Side(enum.Enum):
            BUY = 1
            SELL = enum.auto()
        class Pair(typing.NamedTuple):
            side: Side
            size: int = 2
        @dataclass(frozen=True, slots=True)
        class Token:
            decimals: int
            side: Side = Side.BUY
        @dataclass
        class Book(typing.Generic[T]):
            limit: typing.ClassVar[int] = 3
            path: Path | None = None
            tokens: list[Token] = field(default_factory=list)
            class Error(ValueError): pass
            @functools.cached_property
            def size(self): return len(self.tokens) + OFFSET
        class Deep(Book):
            def __init__(self, n=1): super().__init__(tokens=[Token(n)])
            @staticmethod
            def zero(): return DEEP.size
        OFFSET, DEEP, ERROR, ZERO = 10, Deep(), Book.Error, Deep.zero
        SETS = {Token(6), Token(18)}, Pair(Side.SELL), Color.BLUE
        Book.limit = 4
        def f():
            types = [item.type is Side for item in fields(Token)]
            return repr((DEEP, ZERO(), Book.limit, Token(6) in SETS[0], SETS[1:], ERROR is Book.Error, types))
    """,
    "registries of classes": """
        DECORATED, SUBCLASSES = [], {}
        def register(cls):
            DECORATED.append(cls)
            cls.tag = "seen"
            return cls
        class Base:
            def __init_subclass__(cls): SUBCLASSES[cls.__name__] = cls
            def other(self): return Two.__name__
        @register
        class One(Base): pass
        class Two(One): pass
        def f(): return One().other(), [c.tag for c in DECORATED], list(SUBCLASSES)
    """,
    "interdependent classes": "import dataclasses, enum\nclass A(enum.Enum):\n X = 1\ndef first(): return A.X\n"
    + "".join(f"@dataclasses.dataclass\nclass B{n}:\n a: A = first()\n" for n in range(20))
    + f"def f(): return repr([A.X, {', '.join(f'B{n}()' for n in range(20))}])",
    "an enum with an initializer": """
        import enum
        from decimal import Decimal
        BASE = 10
        class Token(enum.Enum):
            USDC = 6
            def __init__(self, decimals): self.unit = Decimal(BASE) ** decimals
            def is_usdc(self): return self is DEFAULT
        DEFAULT = Token.USDC
        def f(): return str(Token.USDC.unit), Token(6).is_usdc()
    """,
    "a factory that is a module's bound method": """
        import dataclasses, random
        @dataclasses.dataclass
        class A:
            n: float = dataclasses.field(default_factory=random.random)
        def f(): return A().n < 1
    """,
    "wrapped methods": """
        import functools
        def uppercase_result(cls):
            inner = cls.say
            cls.say = functools.wraps(inner)(lambda self: inner(self).upper())
            return cls
        @uppercase_result
        class A:
            def say(self): return "a"
        def f(): return A().say()
    """,
    "a callable object": """
        def make(k):
            class Base:
                def __call__(self): return self.n + k
            class Scale(Base):
                def __init__(self): self.n = 1
            return Scale()
        f = make(2)
    """,
    "lazy annotations": """
        from __future__ import annotations
        import dataclasses, typing
        if typing.TYPE_CHECKING:
            from pandas import DataFrame
        @dataclasses.dataclass
        class A:
            limit: typing.ClassVar[int] = 1
            frame: DataFrame
        def f(x: DataFrame = None) -> A: return repr(A(x))
    """,
    "attributes changed later": """
        import enum, functools, typing
        class Config:
            deleted = 1
            class Fees:
                bps = 30
                class Low: bps = 1
            @staticmethod
            def rate(): return 1
        class Token(enum.Enum):
            A = 1
            def __init__(self, _): self.decimals = 18
        class Pair(typing.NamedTuple):
            a: int
        Dynamic = enum.Enum("Dynamic", "X")
        Config.Fees.bps, Config.Fees.Low.bps, Token.A.decimals, Pair.size, Dynamic.X.tag = 5, 0, 6, 2, "x"
        Config.rate, Config.lazy = staticmethod(lambda: 2), functools.cached_property(lambda self: 3)
        Config.lazy.__set_name__(Config, "lazy")
        del Config.deleted
        def f():
            fees = Config.Fees.bps, Config.Fees.Low.bps
            config = fees, Config.rate(), Config().lazy, hasattr(Config, "deleted")
            return config, Token.A.decimals, Pair.size, Dynamic.X.tag
    """,
    "class defaults whose constant was reassigned": """
        import dataclasses, typing
        N = 6
        def times(n): return lambda g: lambda self: n * g(self)
        class A:
            @staticmethod
            def s(x=N): return x
            @classmethod
            def c(cls, *, x=N + 1): return x
            @times(N)
            def m(self): return 1
        @dataclasses.dataclass
        class D:
            a: int = 10**N
            b: list = dataclasses.field(default_factory=list)
        @dataclasses.dataclass(slots=True)
        class E(D): pass
        class P(typing.NamedTuple):
            a: int = 10**N
        N = 18
        def f():
            listed = dataclasses.fields(D)[0].default, P._field_defaults
            return A.s(), A.c(), A().m(), repr((D(), E(), P())), listed
    """,
    "class decorators that add methods": """
        import functools
        def add(cls):
            cls.v, cls.make = property(lambda self: 2), classmethod(lambda cls: cls())
            return functools.total_ordering(cls)
        @add
        class A:
            v = 1
            def __lt__(self, other): return True
        def f(): return A.make().v, A() >= A()
    """,
    "containers that change their items": """
        import collections
        class DoublingDict(collections.OrderedDict):
            def __setitem__(self, key, value): super().__setitem__(key, 2 * value)
        class IncrementingList(list):
            def append(self, item): super().append(item + 1)
        T, M = DoublingDict(a=1), IncrementingList([1])
        def f(): return dict(T), list(M)
    """,
    "a read-only dict": "class D(dict):\n def __setitem__(s, k, v): raise TypeError\nX = D(a=1)\nf = lambda: dict(X)",
    "globals": "A, B, C = 1, 2, 3\ndef f(): return globals().get('A'), globals()['B'], 'C' in globals()",
    "decimal precision": "from decimal import *\ngetcontext().prec = 78\ndef f(): return Decimal(2**255) / 10**18",
}
