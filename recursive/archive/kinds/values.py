"""Small values that JSON has no literal for, and iterators, which carry on from where they were.

Each is made by one fixed constructor.
"""

from __future__ import annotations

import array
import collections
import datetime
import decimal
import fractions
import itertools
import operator
import pathlib
import re
import struct
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, Making, Stage, remakes
from recursive.core.objects.parts import layout_of

_SEQUENCES = (list, tuple, range, str)
_EXAMPLES: tuple[Any, ...] = ([], (), range(0), "a", "é")


@dataclass(frozen=True)
class ValueForm:
    """How the values of one class are taken apart and made again."""

    cls: type
    parts: Callable[[Any], Any]
    make: Callable[..., Any] | None = None
    """The class itself, if None."""
    accepts: type | tuple[type, ...] = (int, str, type(None))
    permission: str | None = None
    """The library name that the sandbox must permit. What it resolves to does the making."""


def _bits(number: float) -> str:
    return struct.pack(">d", float.__float__(number)).hex()


def _number(bits: str) -> float:
    return float(*struct.unpack(">d", bytes.fromhex(bits)))


def _arguments(value: Any) -> Any:
    make, arguments = _reduced(value)[:2]
    if make is not type(value):
        raise Unsavable(f"a `{type(value).__name__}` with keywords")
    return arguments


def _moment(cls: Any) -> ValueForm:
    """ISO text has neither the fold nor the name of the zone."""

    def parts(moment: Any) -> list[Any]:
        if not isinstance(moment.tzinfo, datetime.timezone | None):
            raise Unsavable("a time in a named zone")
        return [moment.isoformat(), moment.fold, moment.tzinfo]

    def make(text: str, fold: int = 0, zone: datetime.timezone | None = None) -> object:
        made = cls.fromisoformat(text)
        return made.replace(fold=fold, tzinfo=zone or made.tzinfo)

    return ValueForm(cls, parts, make, accepts=(str, int, datetime.timezone, type(None)))


_NUMERIC = (np.ndarray, bool, str)
_MAX_COEFFICIENTS = 1 << 20

_FORMS = {
    "int": ValueForm(int, lambda n: [hex(n)], lambda text: int(text, 16)),
    "float": ValueForm(float, lambda x: [_bits(x)], _number),
    "complex": ValueForm(
        complex, lambda z: [_bits(z.real), _bits(z.imag)], lambda *z: complex(*map(_number, z))
    ),
    "bytes": ValueForm(bytes, lambda data: [data.hex()], bytes.fromhex),
    "bytearray": ValueForm(bytearray, lambda data: [data.hex()], bytearray.fromhex),
    "array": ValueForm(
        array.array,
        lambda items: [items.typecode, items.tobytes().hex()],
        lambda code, text: array.array(code, bytes.fromhex(text)),
    ),
    "range": ValueForm(range, lambda r: [r.start, r.stop, r.step]),
    "slice": ValueForm(slice, lambda s: [s.start, s.stop, s.step], accepts=object),
    "ChainMap": ValueForm(collections.ChainMap, lambda chain: chain.maps, accepts=object),
    "count": ValueForm(itertools.count, _arguments, accepts=(int, float)),
    "finfo": ValueForm(np.finfo, lambda info: [info.dtype], accepts=np.dtype),
    "iinfo": ValueForm(np.iinfo, lambda info: [info.dtype], accepts=np.dtype),
    "poly1d": ValueForm(np.poly1d, lambda p: [p.coeffs, False, p.variable], accepts=_NUMERIC),
    **{
        name: ValueForm(
            getattr(np.polynomial, name),
            lambda series: [series.coef, series.domain, series.window, series.symbol],
            accepts=_NUMERIC,
        )
        for name in ("Chebyshev", "Hermite", "HermiteE", "Laguerre", "Legendre", "Polynomial")
    },
    "fraction": ValueForm(fractions.Fraction, lambda q: [q.numerator, q.denominator], accepts=int),
    "date": ValueForm(datetime.date, lambda day: [day.isoformat()], datetime.date.fromisoformat),
    "time": _moment(datetime.time),
    "datetime": _moment(datetime.datetime),
    "timedelta": ValueForm(datetime.timedelta, lambda t: [t.days, t.seconds, t.microseconds]),
    "timezone": ValueForm(
        datetime.timezone, lambda zone: zone.__getinitargs__(), accepts=(datetime.timedelta, str)
    ),
    "decimal": ValueForm(decimal.Decimal, lambda d: [str(d)]),
    "uuid": ValueForm(uuid.UUID, lambda it: [it.hex]),
    "path": ValueForm(type(pathlib.Path()), lambda path: [str(path)], permission="pathlib:Path"),
    "pattern": ValueForm(
        re.Pattern,
        lambda pattern: [pattern.pattern, pattern.flags],
        accepts=(str, bytes, int),
        permission="re:compile",
    ),
    **{
        cls.__name__: ValueForm(
            cls, _arguments, accepts=object, permission=f"operator:{cls.__name__}"
        )
        for cls in (operator.attrgetter, operator.itemgetter, operator.methodcaller)
    },
}
_NAMES = {form.cls: name for name, form in _FORMS.items()}


def _describe(survey: Survey, value: Any) -> Json:
    name = _NAMES[type(value)]
    return {"kind": "value", "form": name, "parts": survey.values(_FORMS[name].parts(value))}


@remakes("value", has_weight=True)
def _value(fields: Fields) -> object:
    form = fields.choice("form", _FORMS)
    make = fields.table.resolve(form.permission) if form.permission else form.make or form.cls
    parts = fields.values("parts", form.accepts)
    if any(type(part) is np.ndarray and part.size > _MAX_COEFFICIENTS for part in parts):
        raise ValueError(f"it has more than {_MAX_COEFFICIENTS} coefficients")
    return make(*parts)


def _reduced(value: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # for `itertools`
        return value.__reduce__()


def _describe_iterator(survey: Survey, iterator: Any) -> Json:
    _, (sequence,), *position = _reduced(iterator)
    return {
        "kind": "iterator",
        "sequence": survey.value(sequence),
        "position": next(filter(None, position), 0),
    }


@remakes("iterator")
def _iterator(fields: Fields) -> Making:
    sequence = fields.value("sequence", _SEQUENCES)
    layout: Any = layout_of(type(sequence))
    yield (iterator := layout.__iter__(sequence))
    yield Stage.CLASSES  # a list is at its full length by now
    iterator.__setstate__(fields.integer("position"))


def _describe_cycle(survey: Survey, cycle: Any) -> Json:
    _, (source,), (seen, is_complete) = _reduced(cycle)
    if type(source) not in _ITERATORS:
        raise Unsavable(f"a `cycle` over a `{type(source).__name__}`")
    return {
        "kind": "cycle",
        "source": survey.essential(source),
        "is_complete": bool(is_complete),
        "state": {"seen": survey.values(seen)},
    }


@remakes("cycle")
def _cycle(fields: Fields) -> Making:
    cycle: Any = itertools.cycle(fields.value("source", tuple(_ITERATORS)))
    yield cycle
    cycle.__setstate__((fields.state.values("seen"), fields.flag("is_complete")))


_ITERATORS: dict[type, Any] = {type(iter(example)): _describe_iterator for example in _EXAMPLES}
_ITERATORS[itertools.cycle] = _describe_cycle
DESCRIBERS = {**dict.fromkeys(_NAMES, _describe), **_ITERATORS}
