"""What a share of the programs has besides the grammar: ways for code and state to change under it.

The templates are those of `fuzz.grammar`, and `fuzz.programs` puts them in place.
"""

from dataclasses import dataclass, field

from fuzz.grammar import choices


@dataclass(frozen=True)
class Feature:
    name: str
    evidence: str
    """A pattern that the model's methods match if they use the feature."""
    statements: list
    leaves: dict = field(default_factory=dict)
    """Further expressions of each kind."""
    callees: tuple = ()
    """Generated functions that the model's own methods may call, as `#name`."""
    ties: dict = field(default_factory=dict)
    """For an expression that compiled code evaluates, lines of `__init__` that keep its value."""
    between: dict = field(default_factory=dict)
    """For a text that the model's methods contain, what Python may do before a call."""


DEFINITIONS = {
    "GAIN": "GAIN = 0.5",
    "STEPS": "STEPS = 2",
    "OFFSET": "OFFSET = data(7, m)",
    "set_gain": "def set_gain(value):\n    global GAIN\n    GAIN = value",
    "ROW": "ROW = data(11, m)",
    "GRID": "GRID = data(12, (m, m))",
    "LOG": "LOG = [0.5, 2.0]",
    "SPARE": "SPARE = Part(7, Clock())",
    "NESTED": 'NESTED = {"rows": [data(13, m)]}',
    "by_default": "def by_default(row=data(14, m)):\n    return row",
    "keeper": (
        "def keeper(value):\n"
        "    def get():\n        return value\n"
        "    def put(new):\n        nonlocal value\n        value = new\n"
        "    return get, put"
    ),
    "get_row": "get_row, _ = keeper(data(15, m))",
    "get_rate": "get_rate, put_rate = keeper(1.5)",
    "swapping": (
        "def swapping(forward):\n    return lambda self, x, y, *rest: forward(self, y, x, *rest)"
    ),
}
"""A program has those that it names."""

MEMBERS = {
    "scale": "scale = 2.0",
    "mask": "mask = data(8, m)",
    "common": "common = data(16, m)",
    "settings": 'settings = {"a": 2, "b": 0.25}',
    "rank": (
        "def rank(self, value):\n"
        "    self.count += 1\n"
        "    return np.sum(value) * self.rate + self.total"
    ),
    "repr": "def __repr__(self):\n    self.count += 1\n    return str(self.count) * self.flag",
}
"""The same for the members of `State`."""

REBINDING = Feature(
    "rebinding",
    evidence=r"GAIN|STEPS|OFFSET|scale|mask|helper|get_rate|\.step\(|\.forward\(",
    statements=choices("""
        #F += GAIN ; #I += STEPS ; #W = $W + OFFSET ; #F += self.scale ; !W = $W * State.mask
        !V = #helper(self, $V) ; #V = #helper(self, $V, $I) ; !V = #step($V) ; #F += get_rate()
        !V = #C.forward($V) ; for !j in range(STEPS):$loop ; if GAIN > 0:$block
    """),
    leaves={
        "F": choices("GAIN ; GAIN ; self.scale ; State.scale ; type(self).scale ; get_rate()"),
        "I": choices("STEPS"),
        "W": choices("OFFSET ; self.mask"),
    },
    callees=("helper",),
    between={
        "GAIN": choices("""
            module.GAIN = number / 4 ; module.GAIN = -GAIN ; module.GAIN = 3
            module.GAIN = np.float32(1.5) ; del module.GAIN
        """),
        "STEPS": choices("module.STEPS = number ; module.STEPS = True"),
        "OFFSET": choices("""
            module.OFFSET = OFFSET + 1 ; module.OFFSET = data(number, m, "float32", "strided")
            OFFSET[0] += 1
        """),
        "scale": choices("""
            State.scale = number / 2 ; Model.scale = 3 ; model.scale = -0.5 ; Part.scale = 0.25
            State.scale = property(lambda self: self.rate)
        """),
        "mask": choices("State.mask = data(number, m) ; Model.mask = -State.mask"),
        "get_rate": choices("put_rate(number / 2) ; module.get_rate = lambda: 2"),
        "helper": choices("""
            module.helper = other ; helper.__code__ = other.__code__ ; helper.__defaults__ = (3,)
        """),
        ".step(": choices("""
            Model.step = other ; Model.step.__code__ = other.__code__ ; model.step = model.second
            Model.step.__defaults__ = (number,)
        """),
        ".forward(": choices("""
            Part.forward = other ; Other.forward = other ; Part.forward.__code__ = other.__code__
            Part.forward.__defaults__ = (0,) ; model.part.forward = model.part.second
        """),
        "self.level": choices("State.level = 0.75"),
        " min(": choices("module.min = max"),
        "def forward": choices("Model.forward = swapping(Model.forward) ; model.rate = number / 4"),
    },
)

REBINDING_WITHIN = Feature(
    "rebinding within a call",
    evidence=r"set_gain|globals|put_rate|vars\(|__(dict|code|defaults)__|second|other|scale =",
    statements=choices("""
        set_gain($F)\\n#F += GAIN ; #F += GAIN\\nglobals()["GAIN"] = $F\\n#F += GAIN
        State.scale = $F\\n#F += self.scale ; #F += self.scale\\nself.scale = $F\\n#F += self.scale
        type(self).scale = $F ; put_rate($F)\\n#F += get_rate() ; globals()["OFFSET"] = $W
        self.total += $F\\n#F += self.__dict__["total"] ; vars(self)["rate"] = $F\\n#F += self.rate
        self.count += 1\\nvars(self)["count"] += 1\\n#I += self.count ; vars(self).update(bias=$W)
        for !j in range($count):\\n    x = #step(x)\\n    self.step = self.second
        x = #step(x)\\nvars(self).pop("step", None)\\nx = #step(x)\\nself.step = self.second
        for !j in range($count):\\n    x = #step(x)\\n    Model.step = other
        x = #helper(self, x)\\nhelper.__code__ = other.__code__\\nx = helper(self, x)
        helper.__defaults__ = ($I,)\\n!V = #helper(self, $V)
        for !j in range($count):\\n    x = #helper(self, x)\\n    globals()["helper"] = other
    """),
    leaves={"F": choices("GAIN ; self.scale ; get_rate()"), "W": choices("OFFSET")},
    callees=("helper",),
)

SHARING = Feature(
    "shared state",
    evidence="reached",
    statements=choices("""
        ROW[$index] += $F ; GRID[...] = $G ; LOG.append($F) ; SPARE.total += $F ; SPARE.bias = $W
        State.common[:] = $W ; self.settings[$key] = $F ; get_row()[$index] = $F ; #W $update $W
        by_default()[...] *= 2 ; NESTED["rows"][0] += $W ; #W[$index] += $F ; #L.append($F)
        !B = self.bias is ROW ; !B = #C is SPARE ; #C.total += $F ; #D["a"] += $F ; #G *= 2
    """),
    leaves={
        "W": choices('ROW ; GRID[0] ; self.common ; get_row() ; by_default() ; NESTED["rows"][0]'),
        "F": choices('LOG[-1] ; SPARE.total ; State.settings["a"]'),
        "G": choices("GRID"),
    },
    ties={
        "ROW": choices("self.bias = ROW ; self.row = ROW[::-1] ; self.part.arrays[0] = ROW"),
        "GRID": choices("self.weight = GRID ; self.weight = GRID.T ; self.row = GRID[:, 0]"),
        "LOG": choices("self.history = LOG ; self.part.history = LOG"),
        "SPARE": choices("self.part = SPARE ; self.layers = [SPARE] * 2"),
        "SPARE.bias": choices("self.bias = SPARE.bias"),
        "State.common": choices('self.bias = self.common ; self.named["a"] = State.common'),
        "self.settings": choices("self.table = self.settings"),
        "get_row()": choices("self.row = get_row() ; self.part.bias = get_row()[:]"),
        "by_default()": choices("self.bias = by_default()"),
        "NESTED": choices('self.arrays = NESTED["rows"] ; self.row = NESTED["rows"][0]'),
        "self.layers": choices("self.layers[0].__dict__ = self.layers[1].__dict__"),
    },
    between={
        "ROW": choices("ROW[0] += 1"),
        "GRID": choices("GRID[...] = -GRID"),
        "LOG": choices("LOG.append(number)"),
        "SPARE": choices("SPARE.rate = number / 4"),
    },
)

HANDLERS = Feature(
    "handlers",
    evidence=r"except|finally|ignored|callback|rank|repr|copy\.|attrgetter",
    statements=choices("""
        try:\\n    self.count += 1$risky\\nexcept $error:\\n    #L.append(self.count)$block
        try:$risky\\n    self.total += $F\\nfinally:\\n    self.kept = self.total, self.bias.copy()
        try:\\n    self.bias = $W$risky\\nexcept $error:\\n    x = #ignored(self, x)
        try:$risky\\nfinally:\\n    x = #ignored(self, x)
        self.total += $F\\n!V = #ignored(self, $V, $I)\\n#F += self.total ; x = #ignored(#C, x)
        self.count += 1\\n!V = #callback($V)\\n#I += self.count ; #V += #callback($V, $I)
        self.rate = $F\\n!L = sorted($reals, key=self.rank) ; !L = list(map(self.rank, $reals))
        self.total += $F\\n!W = np.apply_along_axis(self.rank, 0, $G)\\n#I += self.count
        self.count += 1\\n!I = len(repr(self))\\n#I += self.count ; !F = max($reals, key=self.rank)
        self.total += $F\\n!F = copy.copy(self).total ; #C.count += 1\\n!I = copy.deepcopy(#C).count
        self.rate = $F\\n!F = operator.attrgetter("rate")(self)
    """),
    callees=("ignored", "callback"),
)

PYTHON_CALLS = Feature(
    "calls into Python",
    evidence=r"print\(|look\(|meddle\(|cached\(|fickle\(|touch\(|ignored\(|sorted\(|f\"",
    statements=choices("""
        for !j in range(5):\\n    $odd$loop ; for !j in range(len(x)):$loop\\n    $odd
        for !j in range(6):\\n    if #j % 2:\\n        $odd$loop ; $odd ; if $B:\\n    $odd
        for !j in range(5):\\n    if $B:\\n        $odd\\n        $odd$loop
        for !j, !F in enumerate($W):\\n    if #F > $F:\\n        $odd$loop\\n    $odd
        for !j in range(4):\\n    self.count += 1\\n    $odd\\n    #F += self.count * self.rate
        for !j in range(4):\\n    self.bias = $W\\n    $odd\\n    #F += self.bias[0]
        for !j in range(4):\\n    try:\\n        $odd\\n    except $error:\\n        $odd
        for !F in $reals:\\n    for !j in range(3):\\n        if $B:\\n            $odd$loop
        for !C in #S:\\n    for !j in range(2):\\n        #C.total += $F\\n        $odd
        for !F, !N in zip($V, $K):\\n    if $B:\\n        continue\\n    $odd$loop
        for !j in range(3):\\n    x = #step(x, #j)\\n    $odd ; $while\\n    $odd
        !L = $L\\n!D = $D\\n!R = $R\\nfor !j in range(3):\\n    $odd$loop
    """),
    callees=("ignored",),
)

SIGNALS = Feature(
    "signals",
    evidence=r"\.wait\(",
    statements=choices("""
        #bell.wait() ; self.total += $F\\n#bell.wait()\\n#F += self.total ; #W = $W\\n#bell.wait()
        self.count += 1\\n#bell.wait()\\n#I += self.count ; if $B:\\n    #I = $I\\n#bell.wait()
        for !j in range($count):$loop\\n    #bell.wait() ; #F += $F
    """),
    callees=("bell",),
)

WARNINGS = Feature(
    "warnings as errors",
    evidence=r" / |sqrt|1e\+?30|mean|int8",
    statements=choices("""
        !V = $V / ($I % 2) ; #W /= $I % 3 ; !V = np.sqrt($V) ; $V / $V ; !F = $F / $W[$index]
        !V = $V * 1e300 * 1e300 ; !F = $V[:$I].mean() ; !N = np.int8(100) * np.int8($I % 3)
        !K = $K // ($I % 2) ; try:\\n    #W /= $W\\nexcept RuntimeWarning:$block
        !V = ($V * 1e300).astype(np.float32) ; self.count += 1\\n#V /= $V\\nself.count += 1
        with warnings.catch_warnings(action="error"):\\n    !V = $V / $V
    """),
    between={
        "def forward": choices("""
            warnings.simplefilter("error") ; warnings.simplefilter("error", RuntimeWarning)
            warnings.filterwarnings("error", "divide|overflow")
            warnings.filterwarnings("error", module=__name__)
        """)
    },
)
