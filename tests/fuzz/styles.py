"""The sorts of program, and the share of the seeds that each one gets."""

import re
from dataclasses import dataclass

from fuzz.features import (
    HANDLERS,
    PYTHON_CALLS,
    REBINDING,
    REBINDING_WITHIN,
    SHARING,
    SIGNALS,
    WARNINGS,
    Feature,
)


@dataclass(frozen=True)
class Route:
    """What a program is put through. `fuzz.routes` has a check for each."""

    name: str
    share: float
    features: tuple
    """Each with its share of the route's programs."""
    refuses: str = "(?!)"
    """A pattern for the templates that would seldom leave anything to compare."""
    returns: str = "result"
    result_kinds: str = "IjNFBOVKQAPWMGLTDRCHEYZ"
    has_side_exits: bool = True
    is_export: bool = False
    """An export has one signature, one structure of results, and arguments that never overlap."""

    def avoids(self, template):
        return re.search(self.refuses, template)


_NEVER_NATIVE = r"\$huge|<< 62|try:|with |outside|str\(|np\.sort|#V is #V"
_NO_FIXED_STATE = r"#[OP]|kept|\.mode =|cache|\.last|append|extend|pop|setdefault|#[LHDE] \+?=|#L$"
_NO_FIXED_STATE += r"|self\.part =|\.history =|\$key\] =|\$corner"
_EXPORT = {
    "refuses": f"{_NEVER_NATIVE}|{_NO_FIXED_STATE}",
    "result_kinds": "IjNFBVKQWMGTYZ",
    "has_side_exits": False,
    "is_export": True,
}
_CALLED = (
    (REBINDING, 0.14),
    (REBINDING_WITHIN, 0.06),
    (SHARING, 0.12),
    (HANDLERS, 0.1),
    (PYTHON_CALLS, 0.12),
    (SIGNALS, 0.05),
    (WARNINGS, 0.06),
)
FEATURES = [feature for feature, _ in _CALLED]
ROUTES = [
    Route("call", 0.76, _CALLED),
    Route("save", 0.035, ((SHARING, 0.3),), refuses="outside"),
    Route("grad", 0.05, ((SHARING, 0.1),), _NEVER_NATIVE, "loss", has_side_exits=False),
    Route("onnx", 0.1, (), **_EXPORT),
    Route("c", 0.055, ((SHARING, 0.1),), **_EXPORT),
]


@dataclass(frozen=True)
class Style:
    route: Route
    features: list[Feature]
    is_loose: bool
    """Odd operands and little control flow, instead of the reverse."""
    leaves_native_code: bool

    @property
    def tags(self):
        return [feature.name for feature in self.features] + ["loose"] * self.is_loose


def choose_style(rng, routes=(), features=()):
    """With names of `routes` or `features`, the style has one of each."""
    allowed = [route for route in ROUTES if not routes or route.name in routes]
    if features and not any(it.name in features for route in allowed for it, _ in route.features):
        raise ValueError(f"no program has both a route of {routes} and a feature of {features}")
    while True:
        (route,) = rng.choices(allowed, [route.share for route in allowed])
        chosen = [feature for feature, share in route.features if rng.random() < share]
        if not features or any(feature.name in features for feature in chosen):
            is_loose = rng.random() < (0.15 if chosen or not route.has_side_exits else 0.5)
            leaves_native_code = rng.random() < 0.2 and not (chosen or route.avoids("outside"))
            return Style(route, chosen, is_loose, leaves_native_code)
