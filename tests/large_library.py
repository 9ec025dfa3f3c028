"""Generates installed packages: large libraries, and small ones to set beside them."""

import importlib
import itertools
import sys
import textwrap

BULK = "".join(f"SETTING_{number} = 'a'\n" for number in range(3000))
"""Lines enough to make a package large, unless it has the arithmetic to pay for them."""

_MODULES = {
    "__init__": """
        from . import maths
        from .core import *
        from .tables import Column, Frame, Table
    """,
    "bulk": BULK,
    "core": """
        import enum, functools, sys, threading
        import numpy as np

        OPEN, CALLS, LIMIT = [], [], 3

        class Marker:
            pass

        NO_DEFAULT = Marker()

        class Level(enum.Enum):
            LOW, HIGH = 1, 2

        class Invalid(ValueError):
            pass

        def check(x, default=NO_DEFAULT):
            CALLS.append(sys._getframe().f_code is check.__code__)
            if x is None and default is NO_DEFAULT:
                raise Invalid("no data")
            return np.asarray(default if x is None else x, float)

        def uncompilable(x):
            class Local:
                pass
            return sys.intern("a") and x

        def attach(model):
            model.gain = sys.intern("a") and 2.0

        def halve(x):
            np.divide(x, len(sys.intern("ab")), out=x)

        def logged(fn):
            @functools.wraps(fn)
            def wrapper(*args):
                return check(fn(*args))
            return wrapper

        def progress(items):
            try:
                for item in items:
                    CALLS.append(item)
                    yield item
            finally:
                CALLS.append(sys.intern("closed"))

        class Figure:
            def __init__(self):
                self.axes = Axes()
                OPEN.append(self)

        class Axes:
            def __init__(self):
                self.lines = []

            def plot(self, x):
                self.lines.append(x)

        class Scaler:
            def fit(self, x):
                self.mean, self.secret = check(x).mean(), "hunter2"
                return self

            def transform(self, x):
                return check(x) - self.mean

            def __getstate__(self):
                return {"mean": self.mean}

        class Estimator:
            def __init__(self):
                self.is_ready = True

            def score(self, x):
                return self.predict(check(x)).sum()

        class Session:
            def __init__(self):
                self.lock = threading.Lock()
    """,
    "maths": """
        import numpy as np

        GAIN = 2.0

        def _step(level, sample):
            return level * 0.5 + sample * GAIN

        def smooth(x):
            level = 0.0
            for sample in x:
                level = _step(level, sample)
            return level

        def reported(x):
            import sys
            return np.sum(x * x)

        def counted(x):
            return (x * x).sum() * len(__name__) * _size()

        def _size():
            return Meter().size

        class Meter:
            size = 2.0
    """,
    "tables": """
        import numpy as np
        from .core import check

        class Column:
            def __init__(self, options):
                self.data = options["data"]
                self.total = sum(self.data.tolist())

            def __reduce__(self):
                return _column, ({"data": self.data},)

            def to_numpy(self):
                return check(self.data)

        def _column(options):
            return Column(options)

        class Frame:
            # It copies itself, and its snapshots copy on write.
            def __init__(self, data, is_shared=False):
                self.data, self.is_shared = data, is_shared

            def __deepcopy__(self, memo):
                return Frame(self.data.copy())

            def __reduce__(self):
                return Frame, (self.data,)

            def snapshot(self):
                self.is_shared = True
                return Frame(self.data[:], True)

            def fill(self, value):
                if self.is_shared:
                    self.data, self.is_shared = self.data.copy(), False
                self.data.fill(value)

        class Table(dict):
            def __init__(self, **columns):
                super().__init__({name: Column({"data": it}) for name, it in columns.items()})
                self.parent = self
    """,
    "layers": """
        import numpy as np

        class Layer:
            def __call__(self, x):
                return self.forward(x)

        class Dense(Layer):
            def __init__(self):
                self.weight = np.eye(3) * 2

            def forward(self, x):
                return np.tanh(x @ self.weight)
    """,
    "networks": """
        from .layers import Layer

        class Chain(Layer):
            def __init__(self, *layers):
                self.layers = layers

            def forward(self, x):
                for layer in self.layers:
                    x = layer(x)
                return x
    """,
}
_numbers = itertools.count()


def install(site, modules=None):
    """Import a package that has a name of its own, and `modules` or else those of a library."""
    (home := site / f"library_{next(_numbers)}").mkdir(parents=True)
    for name, text in {"__init__": "", **(modules or _MODULES)}.items():
        (home / f"{name}.py").write_text(textwrap.dedent(text))
    sys.path.insert(0, str(site))
    try:
        return importlib.import_module(home.name)
    finally:
        sys.path.remove(str(site))


def uninstall(package):
    for name in [name for name in sys.modules if name.partition(".")[0] == package.__name__]:
        del sys.modules[name]
