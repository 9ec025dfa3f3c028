"""The row of `Fact.SAFE`: the members of library modules that loaded code needs no permission for.

Each is listed by name, so a new release of a library opens nothing by itself. Some of them are safe
only behind a guard of the sandbox. No other fact implies this one.
"""

SAFE_NAMES = {
    "builtins": """
        Ellipsis NotImplemented abs all any ascii bin bool bytearray bytes callable chr classmethod
        complex delattr dict dir divmod enumerate filter float format frozenset getattr hasattr hash
        hex id int isinstance issubclass iter len list map max min next object oct ord pow print
        property range repr reversed round set setattr slice sorted staticmethod str sum super tuple
        type vars zip ArithmeticError AssertionError AttributeError BaseException BaseExceptionGroup
        BlockingIOError BrokenPipeError BufferError BytesWarning ChildProcessError
        ConnectionAbortedError ConnectionError ConnectionRefusedError ConnectionResetError
        DeprecationWarning EOFError EncodingWarning EnvironmentError Exception ExceptionGroup
        FileExistsError FileNotFoundError FloatingPointError FutureWarning GeneratorExit IOError
        ImportError ImportWarning IndentationError IndexError InterruptedError IsADirectoryError
        KeyError KeyboardInterrupt LookupError MemoryError ModuleNotFoundError NameError
        NotADirectoryError NotImplementedError OSError OverflowError PendingDeprecationWarning
        PermissionError ProcessLookupError RecursionError ReferenceError ResourceWarning
        RuntimeError RuntimeWarning StopAsyncIteration StopIteration SyntaxError SyntaxWarning
        SystemError TabError TimeoutError TypeError UnboundLocalError UnicodeDecodeError
        UnicodeEncodeError UnicodeError UnicodeTranslateError UnicodeWarning UserWarning ValueError
        Warning ZeroDivisionError
    """,
    "numpy": """
        False_ True_ abs absolute acos acosh add all allclose amax amin angle any append
        apply_along_axis apply_over_axes arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh
        argmax argmin argpartition argsort argwhere around array array2string array_equal
        array_equiv array_repr array_split array_str asanyarray asarray asarray_chkfinite
        ascontiguousarray asfortranarray asin asinh asmatrix astype atan atan2 atanh atleast_1d
        atleast_2d atleast_3d average bartlett base_repr binary_repr bincount bitwise_and
        bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
        bitwise_xor blackman block bmat bool bool_ broadcast broadcast_arrays broadcast_shapes
        broadcast_to busday_count busday_offset busdaycalendar byte bytes_ c_ can_cast cbrt cdouble
        ceil character choose clip clongdouble column_stack common_type complex128 complex256
        complex64 complexfloating compress concat concatenate conj conjugate convolve copy copysign
        copyto corrcoef correlate cos cosh count_nonzero cov cross csingle cumprod cumsum
        cumulative_prod cumulative_sum datetime64 datetime_as_string datetime_data deg2rad degrees
        delete diag diag_indices diag_indices_from diagflat diagonal diff digitize divide divmod dot
        double dsplit dstack dtype e ediff1d einsum einsum_path empty empty_like equal errstate
        euler_gamma exp exp2 expand_dims expm1 extract eye fabs fill_diagonal finfo fix flatiter
        flatnonzero flexible flip fliplr flipud float128 float16 float32 float64 float_power
        floating floor floor_divide fmax fmin fmod format_float_positional format_float_scientific
        frexp frombuffer fromfunction fromiter frompyfunc fromstring full full_like gcd generic
        geomspace get_printoptions getbufsize geterr gradient greater greater_equal half hamming
        hanning heaviside histogram histogram2d histogram_bin_edges histogramdd hsplit hstack hypot
        i0 identity iinfo imag in1d index_exp indices inexact inf inner insert int16 int32 int64
        int8 int_ intc integer interp intersect1d intp invert is_busday isclose iscomplex
        iscomplexobj isdtype isfinite isfortran isin isinf isnan isnat isneginf isposinf isreal
        isrealobj isscalar issubdtype iterable ix_ kaiser kron lcm ldexp left_shift less less_equal
        lexsort linspace little_endian log log10 log1p log2 logaddexp logaddexp2 logical_and
        logical_not logical_or logical_xor logspace long longdouble longlong mask_indices matmul
        matrix matrix_transpose matvec max maximum may_share_memory mean median meshgrid mgrid min
        min_scalar_type minimum mintypecode mod modf moveaxis multiply nan nan_to_num nanargmax
        nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod
        nanquantile nanstd nansum nanvar ndarray ndenumerate ndim ndindex nditer negative
        nested_iters newaxis nextafter nonzero not_equal number object_ ogrid ones ones_like outer
        packbits pad partition percentile permute_dims pi piecewise place poly poly1d polyadd
        polyder polydiv polyfit polyint polymul polysub polyval positive pow power printoptions prod
        promote_types ptp put put_along_axis putmask quantile r_ rad2deg radians ravel
        ravel_multi_index real real_if_close reciprocal remainder repeat require reshape resize
        result_type right_shift rint roll rollaxis roots rot90 round row_stack s_ searchsorted
        select set_printoptions setbufsize setdiff1d seterr setxor1d shape shares_memory short sign
        signbit signedinteger sin sinc single sinh size sort sort_complex spacing split sqrt square
        squeeze stack std str_ subtract sum swapaxes take take_along_axis tan tanh tensordot tile
        timedelta64 trace transpose trapezoid trapz tri tril tril_indices tril_indices_from
        trim_zeros triu triu_indices triu_indices_from true_divide trunc typename ubyte ufunc uint
        uint16 uint32 uint64 uint8 uintc uintp ulong ulonglong union1d unique unique_all
        unique_counts unique_inverse unique_values unpackbits unravel_index unsignedinteger unstack
        unwrap ushort vander var vdot vecdot vecmat vectorize void vsplit vstack where zeros
        zeros_like
    """,
    "numpy.char": """
        add capitalize center count decode encode endswith equal expandtabs find index isalnum
        isalpha isdecimal isdigit islower isnumeric isspace istitle isupper join ljust lower lstrip
        mod multiply not_equal replace rfind rindex rjust rsplit rstrip split splitlines startswith
        str_len strip swapcase title upper zfill
    """,
    "numpy.dtypes": """
        BoolDType BytesDType Complex128DType Complex64DType DateTime64DType Float16DType
        Float32DType Float64DType Int16DType Int32DType Int64DType Int8DType ObjectDType StrDType
        StringDType TimeDelta64DType UInt16DType UInt32DType UInt64DType UInt8DType
    """,
    "numpy.exceptions": """
        AxisError ComplexWarning DTypePromotionError ModuleDeprecationWarning RankWarning
        TooHardError VisibleDeprecationWarning
    """,
    "numpy.fft": """
        fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn
        rfft rfft2 rfftfreq rfftn
    """,
    "numpy.lib.array_utils": "normalize_axis_index normalize_axis_tuple",
    "numpy.lib.scimath": "arccos arcsin arctanh log log10 log2 logn power sqrt",
    "numpy.lib.stride_tricks": "as_strided sliding_window_view",
    "numpy.linalg": """
        LinAlgError cholesky cond cross det diagonal eig eigh eigvals eigvalsh inv lstsq matmul
        matrix_norm matrix_power matrix_rank matrix_transpose multi_dot norm outer pinv qr slogdet
        solve svd svdvals tensordot tensorinv tensorsolve trace vecdot vector_norm
    """,
    "numpy.ma": """
        MAError MaskError MaskType MaskedArray abs absolute add all allclose allequal alltrue amax
        amin angle anom anomalies any append apply_along_axis apply_over_axes arange arccos arccosh
        arcsin arcsinh arctan arctan2 arctanh argmax argmin argsort around array asanyarray asarray
        atleast_1d atleast_2d atleast_3d average bitwise_and bitwise_or bitwise_xor bool_ ceil
        choose clip clump_masked clump_unmasked column_stack common_fill_value compress
        compress_cols compress_nd compress_rowcols compress_rows compressed concatenate conjugate
        convolve copy corrcoef correlate cos cosh count count_masked cov cumprod cumsum
        default_fill_value diag diagflat diagonal diff divide dot dstack ediff1d empty empty_like
        equal exp expand_dims fabs filled fix_invalid flatnotmasked_contiguous flatnotmasked_edges
        flatten_mask flatten_structured_array floor floor_divide fmod fromfunction getdata getmask
        getmaskarray greater greater_equal harden_mask hsplit hstack hypot identity in1d indices
        inner innerproduct intersect1d isMA isMaskedArray is_mask is_masked isarray isin left_shift
        less less_equal log log10 log2 logical_and logical_not logical_or logical_xor make_mask
        make_mask_descr make_mask_none mask_cols mask_or mask_rowcols mask_rows masked masked_all
        masked_all_like masked_array masked_equal masked_greater masked_greater_equal masked_inside
        masked_invalid masked_less masked_less_equal masked_not_equal masked_object masked_outside
        masked_singleton masked_values masked_where max maximum maximum_fill_value mean median min
        minimum minimum_fill_value mod multiply ndenumerate ndim negative nomask nonzero not_equal
        notmasked_contiguous notmasked_edges ones ones_like outer outerproduct polyfit power prod
        product ptp put putmask ravel remainder repeat reshape resize right_shift round round_
        row_stack set_fill_value setdiff1d setxor1d shape sin sinh size soften_mask sometrue sort
        sqrt squeeze stack std subtract sum swapaxes take tan tanh trace transpose true_divide
        union1d unique vander var vstack where zeros zeros_like
    """,
    "numpy.polynomial": "Chebyshev Hermite HermiteE Laguerre Legendre Polynomial",
    "numpy.polynomial.chebyshev": """
        cheb2poly chebadd chebcompanion chebder chebdiv chebdomain chebfit chebfromroots chebgauss
        chebgrid2d chebgrid3d chebint chebinterpolate chebline chebmul chebmulx chebone chebpow
        chebpts1 chebpts2 chebroots chebsub chebtrim chebval chebval2d chebval3d chebvander
        chebvander2d chebvander3d chebx chebzero poly2cheb
    """,
    "numpy.polynomial.hermite": """
        hermadd hermcompanion hermder hermdiv hermdomain hermfit hermfromroots hermgauss hermgrid2d
        hermgrid3d hermint hermline hermmul hermmulx hermone hermpow hermroots hermsub hermtrim
        hermval hermval2d hermval3d hermvander hermvander2d hermvander3d hermx hermzero
    """,
    "numpy.polynomial.hermite_e": """
        hermeadd hermecompanion hermeder hermediv hermedomain hermefit hermefromroots hermegauss
        hermegrid2d hermegrid3d hermeint hermeline hermemul hermemulx hermeone hermepow hermeroots
        hermesub hermetrim hermeval hermeval2d hermeval3d hermevander hermevander2d hermevander3d
        hermex hermezero
    """,
    "numpy.polynomial.laguerre": """
        lagadd lagcompanion lagder lagdiv lagdomain lagfit lagfromroots laggauss laggrid2d laggrid3d
        lagint lagline lagmul lagmulx lagone lagpow lagroots lagsub lagtrim lagval lagval2d lagval3d
        lagvander lagvander2d lagvander3d lagx lagzero
    """,
    "numpy.polynomial.legendre": """
        legadd legcompanion legder legdiv legdomain legfit legfromroots leggauss leggrid2d leggrid3d
        legint legline legmul legmulx legone legpow legroots legsub legtrim legval legval2d legval3d
        legvander legvander2d legvander3d legx legzero
    """,
    "numpy.polynomial.polynomial": """
        polyadd polycompanion polyder polydiv polydomain polyfit polyfromroots polygrid2d polygrid3d
        polyint polyline polymul polymulx polyone polypow polyroots polysub polytrim polyval
        polyval2d polyval3d polyvander polyvander2d polyvander3d polyx polyzero
    """,
    "numpy.random": """
        BitGenerator Generator MT19937 PCG64 PCG64DXSM Philox RandomState SFC64 SeedSequence beta
        binomial bytes chisquare choice default_rng dirichlet exponential f gamma geometric
        get_state gumbel hypergeometric laplace logistic lognormal logseries multinomial
        multivariate_normal negative_binomial noncentral_chisquare noncentral_f normal pareto
        permutation poisson power rand randint randn random random_integers random_sample ranf
        rayleigh sample seed set_state shuffle standard_cauchy standard_exponential standard_gamma
        standard_normal standard_t triangular uniform vonmises wald weibull zipf
    """,
    "numpy.strings": """
        add capitalize center count decode encode endswith equal expandtabs find index isalnum
        isalpha isdecimal isdigit islower isnumeric isspace istitle isupper ljust lower lstrip mod
        multiply not_equal partition replace rfind rindex rjust rpartition rstrip startswith str_len
        strip swapcase title upper zfill
    """,
    "numpy.testing": """
        assert_ assert_allclose assert_almost_equal assert_approx_equal assert_array_almost_equal
        assert_array_almost_equal_nulp assert_array_equal assert_array_less assert_array_max_ulp
        assert_equal assert_string_equal
    """,
    "numpy.typing": "NDArray",
    "abc": "ABC ABCMeta abstractmethod",
    "array": "array typecodes",
    "base64": """
        b16decode b16encode b32decode b32encode b64decode b64encode urlsafe_b64decode
        urlsafe_b64encode
    """,
    "bisect": "bisect bisect_left bisect_right insort insort_left insort_right",
    "cmath": """
        acos acosh asin asinh atan atanh cos cosh e exp inf infj isclose isfinite isinf isnan log
        log10 nan nanj phase pi polar rect sin sinh sqrt tan tanh tau
    """,
    "collections": "ChainMap Counter OrderedDict UserDict UserList defaultdict deque namedtuple",
    "collections.abc": """
        AsyncGenerator AsyncIterable AsyncIterator Awaitable ByteString Callable Collection
        Container Coroutine Generator Hashable ItemsView Iterable Iterator KeysView Mapping
        MappingView MutableMapping MutableSequence MutableSet Reversible Sequence Set Sized
        ValuesView
    """,
    "contextlib": "AbstractContextManager closing contextmanager nullcontext suppress",
    "copy": "copy deepcopy",
    "dataclasses": "FrozenInstanceError MISSING asdict astuple fields is_dataclass replace",
    "datetime": "MAXYEAR MINYEAR UTC date datetime time timedelta timezone",
    "decimal": """
        Decimal DecimalException DivisionByZero InvalidOperation ROUND_05UP ROUND_CEILING ROUND_DOWN
        ROUND_FLOOR ROUND_HALF_DOWN ROUND_HALF_EVEN ROUND_HALF_UP ROUND_UP
    """,
    "enum": "Enum Flag IntEnum IntFlag StrEnum",
    "fractions": "Fraction",
    "functools": "cache cached_property cmp_to_key lru_cache partial reduce wraps",
    "hashlib": "blake2b blake2s md5 sha1 sha224 sha256 sha384 sha3_256 sha3_512 sha512",
    "heapq": "heapify heappop heappush heappushpop heapreplace merge nlargest nsmallest",
    "inspect": "Parameter getfullargspec isclass isfunction isgenerator ismethod signature",
    "io": "BytesIO StringIO",
    "itertools": """
        accumulate batched chain combinations combinations_with_replacement compress count cycle
        dropwhile filterfalse groupby islice pairwise permutations product repeat starmap takewhile
        tee zip_longest
    """,
    "json": "JSONDecodeError dumps loads",
    "logging": """
        CRITICAL DEBUG ERROR INFO WARNING critical debug error exception getLogger info log warning
    """,
    "math": """
        acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist e erf
        erfc exp exp2 expm1 fabs factorial floor fma fmod frexp fsum gamma gcd hypot inf isclose
        isfinite isinf isnan isqrt lcm ldexp lgamma log log10 log1p log2 modf nan nextafter perm pi
        pow prod radians remainder sin sinh sqrt sumprod tan tanh tau trunc ulp
    """,
    "numbers": "Complex Integral Number Rational Real",
    "operator": """
        abs add and_ attrgetter call concat contains countOf delitem eq floordiv ge getitem gt iadd
        iand iconcat ifloordiv ilshift imatmul imod imul index indexOf inv invert ior ipow irshift
        is_ is_not isub itemgetter itruediv ixor le length_hint lshift lt matmul methodcaller mod
        mul ne neg not_ or_ pos pow rshift setitem sub truediv truth xor
    """,
    "queue": "Empty Full LifoQueue PriorityQueue Queue SimpleQueue",
    "random": """
        Random SystemRandom betavariate binomialvariate choice choices expovariate gammavariate
        gauss getrandbits getstate lognormvariate normalvariate paretovariate randbytes randint
        random randrange sample seed setstate shuffle triangular uniform vonmisesvariate
        weibullvariate
    """,
    "re": """
        A ASCII DOTALL I IGNORECASE M MULTILINE Match Pattern S U UNICODE VERBOSE X compile error
        escape findall finditer fullmatch match search split sub subn
    """,
    "secrets": "choice randbelow randbits token_bytes token_hex token_urlsafe",
    "statistics": """
        NormalDist StatisticsError correlation covariance fmean geometric_mean harmonic_mean
        linear_regression mean median median_grouped median_high median_low mode multimode pstdev
        pvariance quantiles stdev variance
    """,
    "string": """
        ascii_letters ascii_lowercase ascii_uppercase capwords digits hexdigits octdigits printable
        punctuation whitespace
    """,
    "struct": "Struct calcsize error iter_unpack pack unpack unpack_from",
    "sys": """
        byteorder float_info getrecursionlimit getsizeof int_info intern maxsize stderr stdout
        version_info
    """,
    "textwrap": "dedent fill indent shorten wrap",
    "threading": "BoundedSemaphore Condition Event Lock RLock Semaphore get_ident local",
    "time": """
        gmtime localtime monotonic monotonic_ns perf_counter perf_counter_ns process_time
        process_time_ns sleep strftime thread_time time time_ns
    """,
    "types": """
        BuiltinFunctionType EllipsisType FunctionType GeneratorType MappingProxyType
        MethodType NoneType NotImplementedType SimpleNamespace
    """,
    "typing": """
        Any Callable ClassVar Collection DefaultDict Deque Dict Final FrozenSet Generator Generic
        Hashable Iterable Iterator List Literal Mapping MutableMapping MutableSequence Optional
        Protocol Sequence Set Sized TYPE_CHECKING Tuple Type Union assert_never cast
    """,
    "typing_extensions": "Final Literal Protocol",
    "unicodedata": "category combining lookup name normalize",
    "uuid": "NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL NAMESPACE_X500 UUID uuid3 uuid4 uuid5",
    "warnings": "catch_warnings filterwarnings simplefilter warn",
    "weakref": "proxy ref",
    "zlib": "adler32 crc32",
    "recursive": """
        ArgumentError Attribute Buffer CompileError Module ModuleDict ModuleList Parameter
        Sequential TraceMismatch annotate differentiate is_scripting
    """,
    "recursive.core.declarations.declared_checks": "check_declared",
    "recursive.core.frontend.support": """
        catches is_hidden is_mapping is_sequence match_class match_keys merge_mapping without_keys
    """,
}
