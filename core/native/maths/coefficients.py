"""Polynomial coefficients, lowest power first, and constants to more digits than a float has.

Each polynomial `P` stands for what is left of a function after the leading terms of its series,
which are applied exactly. It is the Chebyshev approximation that `mpmath.chebyfit(P, interval,
terms)` gives at 60 digits, rounded to the dtype, with enough terms for its error to be a small
fraction of an ulp of the result. The intervals are a little wider than range reduction needs.
"""

from fractions import Fraction

from recursive.core.native.emit import F32, F64

LN_2 = Fraction("0.69314718055994530941723212145817656807550013436026")
LN_10 = Fraction("2.3025850929940456840179914546843642076011014886288")
HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996876")

EXP = {
    F32: (0.5, 0.16666576, 0.041666552, 0.008363247, 0.0013926268),
    F64: (
        0.5,
        0.1666666666666667,
        0.04166666666666667,
        0.00833333333332607,
        0.0013888888888883703,
        0.00019841269875048905,
        2.480158732571076e-05,
        2.755725511097889e-06,
        2.755727343657049e-07,
        2.510533724466521e-08,
        2.091477283224809e-09,
    ),
}
"""`exp(r) = 1 + r + r**2 * P(r)`, for `r` in [-0.347, 0.347]."""

ATANH = {
    F32: (0.66666687, 0.39988732, 0.29582158),
    F64: (
        0.666666666666667,
        0.3999999999989819,
        0.28571428626570206,
        0.2222221103781659,
        0.18182896183483085,
        0.15331487235865734,
        0.14619343453512615,
    ),
}
"""`2 * atanh(s) = 2 * s + s**3 * P(s**2)`, for `s**2` in [0, 0.0295]."""

SIN = {
    F32: (-0.16666664, 0.008332748, -0.0001958783),
    F64: (
        -0.16666666666666666,
        0.008333333333330946,
        -0.000198412698367542,
        2.7557316100283695e-06,
        -2.5051131372218632e-08,
        1.5918095236696272e-10,
    ),
}
"""`sin(r) = r + r**3 * P(r**2)`, for `r**2` in [0, 0.617]."""

COS = {
    F32: (0.041666664, -0.0013888302, 2.454788e-05),
    F64: (
        0.041666666666666664,
        -0.0013888888888887395,
        2.480158729876295e-05,
        -2.755731727031051e-07,
        2.087614597263508e-09,
        -1.1382611119025631e-11,
    ),
}
"""`cos(r) = 1 - r**2 / 2 + r**4 * P(r**2)`, for `r**2` in [0, 0.617]."""
