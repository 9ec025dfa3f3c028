"""The table of facts about library functions. Each fact lists names, by their module or class.

A name is looked up only when it is asked about, so the table imports no library, and a function
that the user has put in a library's place has none of that one's facts.
"""

# ruff: noqa: RUF012

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Mapping
from typing import Any

from recursive.core.library.safe_names import SAFE_NAMES
from recursive.core.objects.libraries import is_library

ANY = "*"
"""In place of an owner: whatever has the name. The caller makes sure that it is a library's."""
_DRAWS = """
    beta binomial chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric
    integers laplace logistic lognormal multinomial multivariate_normal negative_binomial normal
    pareto permutation permuted poisson power rand randint randn random random_sample rayleigh
    shuffle standard_cauchy standard_exponential standard_gamma standard_normal standard_t
    triangular uniform vonmises wald weibull zipf
"""


@enum.unique
class Fact(enum.Enum):
    SAFE = SAFE_NAMES
    """Loaded code may use it without permission."""
    PURE = {
        "builtins": "abs bool complex divmod float int len max min round str",
        "numpy": "can_cast dtype finfo iinfo issubdtype promote_types result_type",
    }
    """It may be called while compiling, if its arguments are known."""
    PYTHON_CALL = {
        "numpy": """
            angle argpartition argwhere array_equiv atleast_3d bartlett blackman block choose
            compress corrcoef cov delete diag_indices diag_indices_from diagflat digitize dsplit
            dstack ediff1d extract fix geomspace gradient hamming hanning histogram histogram2d i0
            indices insert intersect1d isin isneginf isposinf ix_ kaiser lexsort logspace meshgrid
            nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile
            nanprod nanquantile nanstd nansum nanvar packbits partition percentile place polyder
            polyfit polyint polymul put putmask quantile ravel_multi_index real_if_close resize
            rollaxis roots rot90 select setdiff1d sinc trapezoid tril_indices trim_zeros
            triu_indices union1d unique unpackbits unwrap vander
        """,
        "numpy.linalg": """
            cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_norm matrix_power
            matrix_rank multi_dot pinv qr slogdet solve svd svdvals vector_norm
        """,
        "numpy.fft": """
            fft fft2 fftfreq fftn fftshift ifft ifft2 ifftshift irfft irfft2 rfft rfft2 rfftfreq
        """,
        "numpy.ndarray": "argpartition choose compress partition put",
        "numpy.ufunc": "accumulate reduceat",
        "numpy.testing": "assert_allclose assert_array_almost_equal assert_array_equal",
        "builtins": "round",
        "math": "dist fsum gamma isclose lgamma",
        "scipy.linalg": """
            block_diag cho_factor cho_solve cholesky circulant det eig eigh eigvalsh expm inv logm
            lstsq lu lu_factor lu_solve norm pinv pinvh qr solve solve_banded solve_continuous_are
            solve_discrete_are solve_triangular sqrtm svd toeplitz
        """,
        "scipy.special": "comb factorial log_softmax logsumexp softmax",
        "scipy.signal": "convolve convolve2d correlate fftconvolve filtfilt lfilter sosfilt",
        "scipy.spatial.distance": "cdist cosine euclidean mahalanobis pdist squareform",
    }
    """A plan may call it through Python, as it may a ufunc, a draw, and whatever has a rule."""
    DRAWS = {"numpy.random.Generator": _DRAWS, "numpy.random.RandomState": _DRAWS}
    """It advances a random generator."""
    RAGGED = {
        ANY: """
            arange argwhere bincount compress delete extract flatnonzero intersect1d nonzero repeat
            roots setdiff1d trim_zeros union1d unique where
        """,
    }
    """The size of its result may depend on the values of its arguments."""
    STORES_OUT = {"numpy": "cumprod cumsum dot matmul max mean min outer sum"}
    """With an `out` that is just like its result, it computes that and then copies it there."""
    HAS_FORMULA = {
        "numpy": """
            interp nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nanvar trapezoid vecdot
        """,
        "numpy.linalg": "matrix_power multi_dot",
        "scipy.special": "expit log_softmax logsumexp softmax",
    }
    """A derivative uses the function of the same name in `rules/differentiable.py`."""
    REPORTS = {
        "builtins": "print",
        "warnings": "warn",
        "logging.Logger": "debug info warning",
    }
    """It only shows its arguments to the user."""
    WRITES_FIRST = {
        ANY: "at copyto fill_diagonal nan_to_num place put put_along_axis putmask shuffle",
    }
    """It may write to its first argument."""
    WRITES_OWNER = {
        ANY: """
            fill put partition resize setfield setflags byteswap flags ctypes data add append
            appendleft clear discard extend extendleft insert move_to_end pop popitem popleft remove
            reverse rotate setdefault sort update __setitem__ __delitem__ __iadd__ __isub__ __imul__
            __itruediv__
        """,
    }
    """A member that changes its array or container, or leads to a way of doing so."""
    FRESH_MEMBER = {
        ANY: """
            all any argmax argmin argsort clip cumsum dot dtype flatten item itemsize max mean min
            ndim prod repeat shape size std sum take tolist var
        """,
    }
    """A member whose value, or result, shares no memory with its owner."""
    FRESH = {
        ANY: """
            abs arange bool concatenate copy empty empty_like float full full_like int isinstance
            len norm ones ones_like outer pad range stack tile where zeros zeros_like
        """,
    }
    """The same for a function of NumPy or a builtin, and its arguments."""
    METADATA = {
        "numpy": "iscomplexobj isrealobj isscalar ndim result_type shape size",
        "numpy.ndarray": "dtype itemsize nbytes ndim shape size strides",
    }
    """It tells of an array's size or type, and not of its contents."""
    TESTS_TYPE = {
        "builtins": "hasattr isinstance type",
        "numpy": "isscalar",
        "numpy.ndarray": "dtype itemsize nbytes strides",
    }
    """Its answer depends on the class or the dtype of a number or an array."""
    TAKES_SHAPE = {"numpy": "empty full ones zeros"}
    """It makes an array of the shape that is its first argument."""
    GIVES_ARRAY = {
        "numpy": """
            arange array asarray ascontiguousarray atleast_2d column_stack concatenate copy diag
            empty empty_like eye full full_like hstack identity ones ones_like outer stack tile
            vstack zeros zeros_like
        """,
        "numpy.ndarray": "astype copy flatten ravel reshape transpose",
    }
    """Its result is an `ndarray` whatever its arguments are, and never a scalar."""

    @functools.cached_property
    def by_owner(self) -> Mapping[str, frozenset[str]]:
        return {owner: frozenset(names.split()) for owner, names in self.value.items()}

    def names(self, owner: str = ANY) -> frozenset[str]:
        return self.by_owner.get(owner, frozenset())

    def holds_for(self, function: object) -> bool:
        if not isinstance(name := getattr(function, "__name__", None), str):
            return False
        owners = (owner for owner, names in self.by_owner.items() if name in names)
        return any(owner == ANY or find(f"{owner}.{name}") is function for owner in owners)

    def functions(self) -> set[object]:
        """Those whose modules have been imported."""
        paths = (f"{owner}.{name}" for owner, names in self.by_owner.items() for name in names)
        return set(filter(None, map(find, paths)))


def find(path: str) -> Any:
    """A library's member, or None if it has not been imported or the user has replaced it."""
    owner, _, name = path.rpartition(".")
    if not (holder := sys.modules.get(owner) or (owner and find(owner))):
        return None
    found = vars(holder).get(name)
    return found if is_library(found) and getattr(found, "__name__", name) == name else None
