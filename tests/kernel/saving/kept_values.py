"""Values that must come back working. Each case is code for before the save, and assertions for after it."""

EVERYWHERE = {
    "live_globals": (
        "rate = 2\ndef scaled(n, k=1, *, z: int = 0): return n * rate * k\n"
        "def bump():\n    global rate\n    rate += 1\neverything = globals()",
        "rate = 5; bump()\nassert (scaled(2), rate, scaled.__annotations__) == (12, 6, {'z': int})\n"
        "assert everything is globals()",
    ),
    "closures": (
        "def pair():\n    n = 0\n    def up():\n        nonlocal n\n        n += 1\n"
        "    def down(k): return n if k == 0 else down(k - 1)\n    return up, down\nup, down = pair(); up()",
        "up(); assert down(3) == 2",
    ),
    "decorators": (
        "import contextlib, functools\n@functools.lru_cache(maxsize=7)\n"
        "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\n"
        "@contextlib.contextmanager\ndef held(): yield marker\nmarker = 1\n"
        "@functools.singledispatch\ndef kind(x): return 'any'\n@kind.register(int)\ndef _(x): return 'int'\n"
        "kind(1); eight = functools.partial(fib, 6)",
        "marker = 2\nwith held() as got: assert got == 2\n"
        "assert (fib(30), fib.cache_info().maxsize, kind(1), kind(''), eight()) == (832040, 7, 'int', 'any', 8)",
    ),
    "classes": (
        "import abc, functools\nclass Base(abc.ABC):\n    made = 0\n    @abc.abstractmethod\n    def area(self): ...\n"
        "    def hello(self): return 'base'\n    class Inner: pass\n"
        "class Square(Base):\n    def __init__(self, s): self.s = s; Base.made += 1\n"
        "    def area(self): return self.s ** 2\n    def hello(self): return super().hello() + '!'\n"
        "    @functools.cached_property\n    def twice(self): return 2 * self.s\n"
        "    @property\n    def side(self): return self.s\n    @classmethod\n    def unit(cls): return cls(1)\n"
        "class Slim:\n    __slots__ = ('x',)\nsq, slim = Square(3), Slim(); slim.x = 4; area = sq.area",
        "assert type(sq) is Square and type(Square.unit()) is Square and area.__self__ is sq\n"
        "assert (area(), sq.hello(), sq.twice, sq.side, Base.made, slim.x) == (9, 'base!', 6, 3, 2, 4)\n"
        "assert Base.Inner.__qualname__ == 'Base.Inner' and Base.__abstractmethods__ == {'area'}\n"
        "assert not hasattr(slim, '__dict__')",
    ),
    "class_hooks_run_once": (
        "plugins = []\nclass Meta(type):\n    def __new__(m, n, b, d, **k):\n        plugins.append(n)\n"
        "        return super().__new__(m, n, b, d, **k)\nclass Plugin(metaclass=Meta):\n"
        "    def __init_subclass__(cls, tag): plugins.append(tag)\nclass One(Plugin, tag='one'): pass",
        "class Two(Plugin, tag='two'): pass\n"
        "assert plugins == ['Plugin', 'One', 'one', 'Two', 'two'] and type(One) is Meta",
    ),
    "records": (
        "import collections, dataclasses, enum, typing\nT = typing.TypeVar('T'); Id = typing.NewType('Id', int)\n"
        "@dataclasses.dataclass(frozen=True)\nclass Row(typing.Generic[T]):\n    n: int\n"
        "    tags: tuple = dataclasses.field(default_factory=tuple)\n"
        "class Point(typing.NamedTuple):\n    x: int\n    y: int = 2\nclass Item(typing.TypedDict):\n    n: int\n"
        "Old = collections.namedtuple('Old', 'a')\nclass Planet(enum.Enum):\n    EARTH = (1, 2)\n    HOME = (1, 2)\n"
        "    def __init__(self, mass, radius): self.mass = mass\nclass Can(enum.Flag):\n    R = 1\n    W = 2\n"
        "rows, point, old, home, can = {Row(3)}, Point(1), Old(5), Planet.EARTH, Can.R | Can.W",
        "assert rows == {Row(3)} and dataclasses.asdict(Row(1)) == {'n': 1, 'tags': ()}\n"
        "assert dataclasses.fields(Row)[0].default is dataclasses.MISSING and Row[int](1).n == Id(1)\n"
        "assert point._replace(x=0) == Point(0) and type(old) is Old and Item(n=1) == {'n': 1}\n"
        "assert home is Planet.HOME is Planet((1, 2)) and home.mass == 1 and can == Can.W | Can.R and Can.R in can",
    ),
    "sharing": (
        "shared = [1]; alias = shared; box = {'in': shared}; keys = box.keys(); shared.append(box)\n"
        "chain = None\nfor i in range(500): chain = [chain]\nrest = iter([1, 2, 3]); next(rest)",
        "box['new'] = 1\nassert alias is shared is box['in'] and shared[1] is box and 'new' in keys\n"
        "assert list(rest) == [2, 3] and chain",
    ),
    "imports": (
        "import os.path, sys, xml.dom.minidom, json as j\nfrom os import environ\n"
        "from random import random as one, seed\n"
        "from sys import path, stdout",
        "assert xml.dom.minidom.parseString('<a/>') and j is sys.modules['json'] and environ is os.environ\n"
        "seed(1); first = one(); __import__('random').seed(1)\n"
        "assert first == one() and path is sys.path and stdout is sys.stdout",
    ),
    "files": (
        "with open('lines.txt', 'w', encoding='utf-16') as closed: closed.write('a\\nb\\n')\n"
        "reading = open('lines.txt', encoding='utf-16'); reading.readline()\n"
        "writing = open('out.csv', 'w', newline='\\r\\n'); writing.write('one\\n')",
        "assert closed.closed and (closed.name, closed.mode) == ('lines.txt', 'w') and reading.read() == 'b\\n'\n"
        "writing.write('two\\n'); writing.close()\nassert open('out.csv', 'rb').read() == b'one\\r\\ntwo\\r\\n'",
    ),
    "array_views": (
        "import numpy as np\nbig = np.arange(200_000.0); tail = big[::-2]; grid = big.reshape(400, 500).T\n"
        "small = np.arange(4); half = small[2:]; frozen = small[:]; frozen.flags.writeable = False\n"
        "things = np.array([[1], 'a', None], object); last = things[1:]; own = np.zeros(2)\n"
        "days = np.arange(100_000).astype('M8[D]'); columns = np.asfortranarray(np.arange(6).reshape(2, 3))\n"
        "scalar = np.array(3); masked = np.ma.array([1, 2], mask=[0, 1]); twin = big.copy()\n"
        "mapped = np.memmap('m.bin', 'u1', 'w+', shape=4); fields = np.zeros(2, 'i4,f8'); second = fields['f1']",
        "big[-1] = -1; half[0] = 9; last[0] = 'b'; own.resize(3, refcheck=False); mapped[0] = 7; second[0] = 1.5\n"
        "assert tail[0] == grid[-1, -1] == -1 and twin[-1] == 199_999 and small[2] == frozen[2] == 9\n"
        "assert things.tolist() == [[1], 'b', None] and not frozen.flags.writeable and fields[0][1] == 1.5\n"
        "assert str(days[1]) == '1970-01-02' and columns.flags.f_contiguous and columns[1].tolist() == [3, 4, 5]\n"
        "assert scalar == 3 and masked.sum() == 1 and open('m.bin', 'rb').read(1) == b'\\7'",
    ),
    "frames": (
        "import numpy as np, pandas as pd\ndef table():\n"
        "    frame = pd.DataFrame({'n': np.arange(50_000.0), 's': 'x', 'c': pd.Categorical(['a'] * 50_000),\n"
        "                          't': pd.date_range('2020', periods=50_000, freq='min', tz='UTC')})\n"
        "    return frame, frame['n'], frame.copy(deep=False), frame[:5], pd.Index(frame['n']), frame.copy()\n"
        "frames = table(); groups = frames[-1].groupby('s')",
        "def after_writing(frame, column, shallow, head, index, copy):\n"
        "    assert frame.equals(copy)\n    frame.iloc[0, 0] = -1; shallow.iloc[1, 0] = -2\n"
        "    return [list(x[:2]) for x in (frame.n.values, column.values, shallow.n.values, head.n.values, index)]\n"
        "assert after_writing(*frames) == after_writing(*table()) and groups.size()['x'] == 50_000",
    ),
    "figures": (
        "import matplotlib.pyplot as plt\nplt.rcParams['lines.linewidth'] = 7\n"
        "fig, ax = plt.subplots(); ax.plot([1, 2])",
        "assert ax.figure is fig and ax.plot([3])[0].get_linewidth() == 7\nfig.savefig('again.png')",
    ),
    "settings": (
        "import decimal, os, random, sys, warnings, numpy as np, pandas as pd\nos.makedirs('lib', exist_ok=True)\n"
        "open('lib/mine.py', 'w').write('class Thing: pass'); sys.path.append(os.path.abspath('lib'))\n"
        "import mine; thing = mine.Thing()\nos.environ['STAGE'] = 'two'; os.environ.pop('PAGER')\n"
        "pd.set_option('display.max_rows', 7); np.set_printoptions(precision=2); decimal.getcontext().prec = 5\n"
        "warnings.filterwarnings('error', 'custom')\ndef draw(): return random.random(), np.random.rand()\n"
        "random.seed(1); np.random.seed(1); expected = draw(); random.seed(1); np.random.seed(1)",
        "assert draw() == expected and type(thing) is mine.Thing and warnings.filters[0][0] == 'error'\n"
        "assert (os.environ['STAGE'], os.getenv('PAGER'), pd.options.display.max_rows) == ('two', None, 7)\n"
        "assert (str(np.array([1 / 3])), str(decimal.Decimal(1) / 3)) == ('[0.33]', '0.33333')",
    ),
    "source": (
        "import inspect\ndef documented():\n    return 'here'",
        "assert inspect.getsource(documented) == \"def documented():\\n    return 'here'\\n\"",
    ),
}

NEWEST = {
    "lazy_types": (
        "type Pair[X] = tuple[X, X]\nclass Tree[X]:\n    size: int\nclass Early:\n    later: Missing",
        "assert Pair[int] and Tree[int] and Tree.__annotations__ == {'size': int}\n"
        "assert Early.__annotations__ == {'later': 'Missing'}",
    ),
}

WITH_LIBRARIES = {
    "models": (
        "from sklearn.ensemble import RandomForestClassifier\nfrom sklearn.pipeline import make_pipeline\n"
        "from sklearn.preprocessing import FunctionTransformer\n"
        "model = make_pipeline(FunctionTransformer(lambda x: x), RandomForestClassifier(3, bootstrap=False))\n"
        "model.fit([[0], [1]], [5, 6])",
        "assert list(model.predict([[0], [1]])) == [5, 6]",
    ),
    "arrow": (
        "import pyarrow as pa\narrow = pa.table({'n': range(100_000)})",
        "assert arrow['n'][-1].as_py() == 99_999",
    ),
    "polars": (
        "import polars as pl\npolar = pl.DataFrame({'n': range(100_000)}).sort('n'); lazy = polar.lazy().sum()",
        "assert polar['n'].sum() == lazy.collect().item() == 4_999_950_000",
    ),
}
