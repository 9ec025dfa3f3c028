"""What the generated programs are made of.

In a template `$K` is an expression of kind K, `#K` is a variable or attribute that holds one, and
`!K` is a name to bind one to. Every array axis has length n, which changes from call to call, or m,
which belongs to the model. So shapes usually fit, and most programs run to the end.

    I  Python int    N  any integer    F  any real    B  truth value    O  real or None
    V  floats[n]     K  integers[n]    Q  bools[n]    A  any array      P  floats[m] or None
    W  floats[m]     M  floats[n, m]   G  floats[m, m]                  X  the kind being made
    L  list of reals    T  (real, floats[n])    D  dict of reals    R  Pair    C  another Part
    H  list of floats[m]              E  dict of floats[m]
    U  any number or array            Y  an array of any dtype          Z  a number of any type

The last three take no care to fit. They reach the corners of promotion, layout and indexing.
"""


def choices(*groups):
    """Templates are separated by ` ; `. A group given twice is twice as likely."""
    lines = [line.strip() for group in groups for line in group.strip().splitlines()]
    return [template.replace("\\n", "\n") for line in lines for template in line.split(" ; ")]


_FLOAT_ARRAYS = """
    ($X + $X) ; ($X - $X) ; ($X * $X) ; ($X * $F) ; ($F - $X) ; ($X + $N) ; ($X / 2) ; (-$X)
    ($X + $X) ; ($X * 0.5) ; ($X / $X) ; ($X // 2) ; ($X % 1.5) ; ($X ** 2) ; abs($X) ; (+$X)
    np.maximum($X, $X) ; np.minimum($X, 1) ; np.where($X > $F, $X, $F) ; np.clip($X, -1, 2.5)
    np.sqrt(np.abs($X)) ; np.floor($X) ; np.sign($X) ; np.rint(4 * np.$maths($X)) ; $X[::-1]
    $X.copy() ; $X.astype($float) ; np.asarray($X) ; np.array($X) ; np.ascontiguousarray($X)
    np.zeros_like($X) ; np.full_like($X, $F) ; #X[...] ; #X[:] ; np.flip($X) ; ($X if $B else $X)
    ($X + $tick) ; np.add($X, $F, out=#X) ; np.multiply(#X, $X, out=#X)
    np.asarray($X, dtype=$float) ; guarded_ratio($X, $X)
"""
_ROWS = """
    $X.T.copy().T ; $X[:, ::-1] ; ($X + $W) ; ($W * $X) ; ($X @ $G) ; np.dot($X, $G.T)
    ($X - $X.$fold(axis=1, keepdims=True)) ; #X.ravel().reshape(-1, m) ; $X.T.swapaxes(0, 1)
"""

EXPRESSIONS = {
    "I": choices("""
        ($I + $I) ; ($I - $I) ; ($I * $small) ; ($I // $small) ; ($I % $small) ; (-$I) ; abs($I)
        ($I + 1) ; ($I * $I % 11) ; ($I * $huge % 7) ; (($I + $huge) // $huge) ; ($I + $tick)
        ($I & 6) ; ($I ^ $I) ; ($I >> 1) ; (($I << 62) >> 61) ; (($I % 5) ** 2) ; (12 // ($I or 5))
        len($V) ; $M.shape[$axis] ; $A.size ; $A.ndim ; len($L) ; len($D) ; int($N) ; int($B)
        min($I, $I) ; max($I, 0) ; ($I if $B else $I) ; int($F) ; round($F) ; divmod($I, 3)[$axis]
        sum(q * $I for q in range($count)) ; ($I and $I) ; ($I + bool($B)) ; $tick
    """),
    "N": choices("""
        $I ; $I ; $K[$index] ; $K.$fold() ; $Q.sum() ; $V.argmax() ; np.argmin($W) ; ($N + $N)
        ($N * $small) ; ($N // $N) ; ($N % 3) ; np.int32($I % 100) ; np.int64($I) ; ($K @ $K)
    """),
    "F": choices(
        "($F + $F) ; ($F - $F) ; ($F * $F) ; ($F / 4) ; $V[$index] ; $W[$index] ; $N ; $I",
        """
        ($F + $F) ; ($F * $N) ; ($F / ($F or 2)) ; ($F // 2) ; ($F % 2) ; (-$F) ; abs($F)
        float($F) ; np.float32($F) ; np.float64($F) ; min($F, $F) ; max($F, $F, 0) ; ($F or $F)
        $V.$fold() ; np.$fold($M) ; $A.sum() ; ($V @ $V) ; np.dot($W, $W) ; $V.mean()
        $M[$index, $index] ; $G[$index][$index] ; $V[$index].item() ; ($F if $B else $F)
        math.sqrt(abs($F)) ; math.floor($F) ; np.maximum($F, $F) ; self.zero_d[()] ; self.level
        (self.zero_d * $F) ; $L[$index] ; sum($L) ; $T[0] ; $D[$key] ; $D.get($key, $F) ; $R.gain
        ($F if #O is None else #O) ; (#O or $F) ; sum(q * $F for q in $reals) ; #C.total
        max(q + $F for q in $reals) ; ($F + $tick) ; $R.size() ; (lambda q: q * $F)($F) ; #g($F)
        """,
        "#C.score($V, $I) ; #score($V, $I) ; #score(i=$I, x=$V) ; #S[$index].score($V, $I)",
    ),
    "B": choices("""
        ($I < $I) ; ($I == $I) ; ($I % 2 == 0) ; ($F > $F) ; ($F <= 1) ; ($N != $N) ; (not $B)
        ($I > 1) ; ($F > 0) ; ($B and $B) ; ($B or $B) ; (0 <= $I < $I) ; $Q.any() ; np.all($Q)
        (#O is None) ; (#P is not None) ; isinstance($F, float) ; isinstance($F, int) ; $Q[$index]
        (#V is #V) ; ($key in $D) ; ($I in (0, 2, 5)) ; any(q > $F for q in $reals) ; bool($L)
    """),
    "V": choices(
        _FLOAT_ARRAYS,
        """
        ($M @ $W) ; $M.$fold(axis=1) ; $M[:, $index] ; $M.T[$index] ; ($V * $K) ; ($K / 2)
        ($V * $Q) ; np.where($Q, $V, $V) ; $K.astype($float) ; np.zeros(len(x)) ; $T[1] ; $R.data
        np.ones(x.shape, $float) ; np.full(x.size, 0.5) ; $V[:, None].T[0] ; $V.reshape(-1)
        ($V + self.zero_d) ; $V.flatten() ; sum(q * $V for q in (1, 0.5)) ; [$V, $V][$index]
        #C.forward($V, $I) ; #step($V, $I) ; #step($V) ; #S[$index].forward($V, $I)
        #C.forward($V) ; #step($V, $I) ; np.concatenate([#V[1:], #V[:1]]) ; np.cumsum($V)
        (np.roll($V, $count) * $V) ; np.stack([$V, $V]).$fold(axis=0) ; (np.pad($V, 1)[2:] - $V)
        """,
    ),
    "W": choices(
        _FLOAT_ARRAYS,
        """
        ($V @ $M) ; ($G @ $W) ; $W.dot($G) ; $M.sum(axis=0) ; $G.$fold(axis=$axis) ; $M[$index]
        $G[$index] ; $G[:, $index] ; $G.diagonal() ; np.zeros(m) ; np.arange(m, dtype=$float)
        ($W if #P is None else #P) ; #C.bias ; $G.mean(axis=$axis) ; $W[$positions]
        $H[$index] ; #H[-1] ; $E[$key] ; sum($H) ; np.array($H)[-1] ; #S[$index].row
        """,
    ),
    "M": choices(
        _FLOAT_ARRAYS,
        _ROWS,
        """
        ($V[:, None] * $W) ; np.outer($V, $W) ; ($M + $K[:, None]) ; np.zeros((len(x), m))
        np.broadcast_to($W, (len(x), m)) ; ($G @ $M.T).T ; ($M[:, :, None] * $G).sum(axis=$axis + 1)
        (np.roll($M, 1, $axis) + np.roll($M, -1, $axis)) ; ($M[$K % len(x)] * $W)
        """,
    ),
    "G": choices(
        _FLOAT_ARRAYS, _ROWS, "$G.T ; $G.T ; ($M.T @ $M) ; np.eye(m) ; np.outer($W, $W) ; #C.weight"
    ),
    "K": choices("""
        ($K + $K) ; ($K * $K) ; ($K - 1) ; ($K * $N) ; ($K // $K) ; ($K % 3) ; (-$K) ; ($K & 5)
        ($K << 2) ; ($K >> 1) ; (~$K) ; abs($K) ; $K[::-1] ; $K.astype($int) ; $Q.astype($int)
        ($K + $Q) ; np.arange(len(x)) ; np.where($Q, $K, 2) ; $M.argmax(axis=1) ; $K.copy()
        np.maximum($K, $K) ; $V.astype(np.int64) ; ($K ** 2) ; np.clip($K, 0, 3)
    """),
    "Q": choices("""
        ($V > $F) ; ($V <= $V) ; ($K == $N) ; ($K < $V) ; ($Q & $Q) ; ($Q | $Q) ; (~$Q) ; ($Q ^ $B)
        np.isnan($V) ; ($M > 0).any(axis=1) ; $K.astype(bool) ; ($Q + $Q) ; $Q[::-1]
    """),
    "A": choices("""
        $V ; $M ; $K ; $G ; $Q ; $V[$slice] ; $M[$slice] ; $M[$slice, $slice]
        $A.T ; $A.ravel() ; $A.reshape(-1, 1) ; $A[None] ; $A[..., None] ; np.squeeze($A)
        $G[:, $slice] ; $A.copy() ; np.asarray($U)
        $M.reshape(m, -1) ; $M.T.reshape(-1) ; np.asarray($F) ; $V[$index, ...] ; self.zero_d
        np.array([$F, $F]) ; np.array($L) ; np.zeros($count) ; np.arange($count) ; np.atleast_2d($A)
        np.asarray($A * $F) ; np.asarray($A + $A.sum()) ; $A.astype($float) ; $V[$Q] ; $M[$Q]
        ($M[:, None] + $G) ; ($M[None] @ $G) ; ($V[:, None] - $V) ; np.stack([$V, $V], axis=$axis)
    """),
    "U": choices("$Y ; $Y ; $Z"),
    "Y": choices(
        """
        ($Y $operator $U) ; ($U $operator $Y) ; np.$binary($Y, $U) ; np.$unary($Y) ; $Y[$subscript]
        ($Y $operator $Z) ; $Y[$subscript] ; $Y.astype($dtype) ; $Y.$reduction($axes) ; $Y.T
        """,
        """
        (-$Y) ; (~$Y) ; abs($Y) ; ($Y ** $exponent) ; ($Y @ $Y) ; np.dot($U, $U) ; np.outer($Y, $Y)
        np.where($U, $U, $U) ; np.clip($Y, $Z, $Z) ; $Y.clip(max=$U) ; np.$reduction($U, $axes)
        $Y.sum(dtype=$dtype) ; np.add.reduce($Y) ; np.round($Y) ; $Y.cumsum(axis=$axis) ; $Y.mT
        $Y.reshape($shape) ; $Y.ravel($order) ; $Y.flatten($order) ; $Y.copy($order) ; np.copy($Y)
        np.array($U, $dtype) ; np.asarray($U, $dtype) ; np.array($Y, $order) ; np.array([$U, $U])
        np.ascontiguousarray($U) ; $Y.astype($dtype, copy=False) ; np.full($shape, $U) ; $Y.real
        np.ones_like($U) ; np.zeros_like($Y, $dtype) ; np.full_like($Y, $Z) ; np.eye(m, k=$I % 3)
        np.zeros($shape, $dtype, $order) ; np.arange($I % 9, $I % 7, $small) ; np.atleast_1d($U)
        np.expand_dims($U, $axis) ; np.swapaxes($Y, $axis, $axis) ; np.moveaxis($Y, $axis, $axis)
        np.broadcast_to($U, $shape) ; np.flip($Y, $axis) ; np.squeeze($Y) ; $Y.diagonal($I % 3 - 1)
        np.concatenate([$Y, $Y], $axis) ; np.stack([$U, $U], $axis) ; np.hstack([$Y, $U])
        np.vstack([$Y, $Y]) ; np.roll($Y, $I) ; np.diff($Y) ; np.pad($Y, 1) ; np.tile($Y, 2)
        np.repeat($Y, 2, $axis) ; np.take($Y, $K % 2, $axis) ; np.triu($Y) ; np.diag($Y)
        ($Y if $B else $Y) ; np.$binary($U, $U, out=#Y) ; ($Y + $tick)
        """,
    ),
    "Z": choices(
        "($Z $operator $Z) ; ($Z $operator $Z) ; $scalar($Z) ; $Y.flatten()[$index]",
        """
        (-$Z) ; (~$Z) ; abs($Z) ; ($Z ** $exponent) ; np.$binary($Z, $Z) ; np.$unary($Z) ; (not $Z)
        $Y.$reduction() ; $Y.flatten()[$index].item() ; min($Z, $Z) ; max($Z, $Z) ; round($Z)
        divmod($Z, $Z)[$axis] ; ($Z if $Z else $Z) ; ($Z or $Z) ; sum([$Z, $Z, $Z]) ; $Y.size
        math.$math($Z) ; ($Z << $I % 70) ; ($Z >> $I % 70) ; ($Z == $Z) ; ($Z in ($Z, 1))
        """,
    ),
    "O": choices("None ; $F ; $F ; ($F if $B else None) ; $D.get($key)"),
    "P": choices("None ; $W ; $W ; ($W if $B else None)"),
    "L": choices("""
        [$F, $F] ; [$I, $F, $F] ; [q * $F for q in $reals] ; [q for q in $reals if q > $F]
        list($reals) ; ($L + [$F]) ; $L[::-1] ; ([$F] * 2) ; [q + r for q, r in zip($reals, $reals)]
    """),
    "H": choices("""
        [$W] ; [$W, $W] ; [q * $W for q in $reals] ; list($G) ; ($H + [$W]) ; $H[-2:] ; ([$W] * 2)
        [q + $F for q in $H[-2:]] ; list($E.values()) ; ($H if $B else $H)
    """),
    "E": choices('{"a": $W, "b": $W} ; {q: r + $F for q, r in $E.items()} ; dict($E, b=$W)'),
    "T": choices("($F, $V) ; ($F, $V) ; ($T if $B else $T) ; ($V, $F)[::-1]"),
    "D": choices("""
        {"a": $F, "b": $F} ; dict(b=$F, a=$I) ; {q: r * $F for q, r in $D.items()} ; $D.copy()
    """),
    "R": choices("Pair($F, $V) ; Pair(data=$V, gain=$I) ; ($R if $B else $R) ; ($R + $R)"),
}

LEAVES = {
    "I": choices("0 ; 1 ; 2 ; 3 ; -1"),
    "N": choices("$I ; np.int64(2)"),
    "F": choices("0.5 ; -1.5 ; 2.0 ; 0.25 ; 3 ; $I"),
    "B": choices("($I > 1) ; ($F < 1) ; ($I % 2 == 1)"),
    "V": choices("x"),
    "W": choices("self.bias"),
    "M": choices("($V[:, None] + $W)"),
    "G": choices("self.weight"),
    "K": choices("np.arange(len(x))"),
    "Q": choices("($V > 0)"),
    "A": choices("$V ; $M ; $K"),
    "U": choices("$Y ; $Z"),
    "Y": choices("$V ; $W ; $M ; $M ; $G ; $K ; $Q ; self.zero_d ; self.ids ; self.cube"),
    "Z": choices("$I ; $F ; $I ; $F ; $B ; $corner ; $corner ; $scalar($I) ; $K[0]"),
    "O": choices("None ; $F"),
    "P": choices("None ; $W"),
    "L": choices("[$F, $F]"),
    "H": choices("[$W, $W]"),
    "E": choices('{"a": $W, "b": $W}'),
    "T": choices("($F, $V)"),
    "D": choices('{"a": $F, "b": 1}'),
    "R": choices("Pair($F, $V)"),
}

WORDS = {
    "tick": choices("self.clock.tick()"),
    "small": choices("2 ; 3 ; -2 ; 5"),
    "huge": choices("2**62 ; 2**62 ; (2**63 - 1) ; (-(2**62) * 2) ; 3037000500"),
    "index": choices("0 ; 0 ; 0 ; -1 ; -1 ; 1 ; $tick ; $I % 2 ; $I % 2 - 1 ; #j ; #j ; #j - 1"),
    "count": choices("2 ; 3 ; m ; $I % 4 ; $I % 3 + 1 ; len(x) % 5"),
    "slice": choices("1: ; :-1 ; ::2 ; ::-1 ; :$I ; $I: ; $I:$I ; $I::-2 ; 1:1 ; ::$small"),
    "positions": choices("np.arange(m)[::-1] ; self.ids % m"),
    "axis": choices("0 ; 1 ; -1"),
    "key": choices('"a" ; "b" ; "a" ; "b" ; "a" ; "b" ; "c" ; self.mode'),
    "fold": choices("sum ; sum ; max ; min"),
    "maths": choices("tanh ; sin ; cos"),
    "float": choices("np.float32 ; np.float64 ; float ; x.dtype"),
    "int": choices("np.int64 ; np.int32 ; np.int8 ; np.uint8 ; int"),
    "dtype": choices("$float ; $int ; $int ; bool ; np.uint64 ; np.int16 ; np.uint32"),
    "scalar": choices("int ; float ; bool ; np.float32 ; np.float64 ; np.bool_ ; $int ; np.uint64"),
    "corner": choices("""
        0.0 ; (-0.0) ; math.inf ; (-math.inf) ; math.nan ; 1e300 ; 0.1 ; True ; 127 ; 256 ; (-129)
        (2**53 + 1) ; (2.0**63) ; (2**31) ; $huge ; (-1)
    """),
    "operator": choices("+ ; - ; * ; + ; - ; * ; / ; // ; % ; & ; | ; ^ ; < ; >= ; == ; !="),
    "augmented": choices("+= ; -= ; *= ; += ; /= ; //= ; %= ; &= ; |="),
    "exponent": choices("2 ; 2 ; 1 ; 0 ; 2.0"),
    "binary": choices("""
        add ; subtract ; multiply ; divide ; floor_divide ; fmod ; maximum ; fmin ; less ; equal
        logical_and ; logical_xor ; left_shift ; right_shift ; copysign ; heaviside ; gcd
    """),
    "unary": choices("""
        negative ; abs ; sign ; square ; sqrt ; floor ; rint ; trunc ; isfinite ; logical_not
    """),
    "math": choices("floor ; ceil ; trunc ; sqrt ; fabs ; isnan ; isfinite ; exp ; log"),
    "reduction": choices("sum ; sum ; max ; min ; any ; all ; argmax ; argmin ; mean"),
    "axes": choices("axis=$axis ; axis=0 ; axis=$axis, keepdims=True ; axis=(0, -1) ; axis=None"),
    "order": choices('order="C" ; order="F" ; order="K"'),
    "shape": choices("-1 ; m ; (m, -1) ; (-1, 1, m) ; (len(x), m) ; (1, m) ; () ; (2, $count)"),
    "part": choices("$slice ; $slice ; $slice ; : ; $index ; $I ; None ; ... ; $K % 2 ; $Q ; $N"),
    "subscript": choices("$part ; $part, $part ; ..., $part ; $part, $part, $part"),
    "reals": choices("$W ; $V[:3] ; range($count) ; ($F, $F) ; $L[:3] ; self.gains"),
    "update": choices("+= ; += ; -= ; *="),
    "error": choices("""
        Exception ; Exception ; (IndexError, ZeroDivisionError) ; (ArithmeticError, LookupError)
    """),
    "odd": choices("""
        print($I, #F, file=self.clock) ; print(f"{$I}: {$F:.2f} {#W}", file=self.clock) ; look(self)
        look(self, #V, #L) ; look(self, #D, #R.gain) ; look(self, [$F, #W], {"a": $I})
        look(#C, #T) ; look(self, #P) ; #F += look(self) ; self.kept = f"{#F}" ; #I += len(f"{$I}")
        meddle(self, $I) ; meddle(self, #j) ; meddle(#C, $I) ; #F += meddle(self, #j) ; fickle(#j)
        #F += cached($I % 4) ; #I = cached($I % 3) > 1 ; #F = fickle($I % 3) ; #F += fickle(#j)
        #V = #ignored(self, #V, $I) ; #ignored(#C, x) ; #W = touch(self, #W) ; touch(self, #V[::2])
        touch(self, #L) ; touch(self, #D) ; touch(self, #R) ; touch(self, #H) ; touch(self, [#W])
        #F, #V = touch(self, ($F, $V)) ; #I += len({$I, $I, 1}) ; touch(self, #g)
        #F += sorted($reals, key=lambda q: q * i)[0] ; #L = sorted($reals, key=self.clock.write)
        self.mode = "AB"[$I % 2].lower() ; #D[str($I % 2)] = $F
    """),
    "risk": choices("""
        !F = $V[$I] ; !I = 6 // ($I % 3) ; !F = 1.5 / ($I % 2) ; #W[$I] = $F ; !F = $L[$I]
        if $B:\\n    raise KeyError($I) ; !F = #O + 1 ; #F += #G[$I, #j] ; #I += 6 % (#j - 1)
        !F = #score($V, 4 // ($I % 2)) ; !A = $V + $W ; #K += $F ; !F = math.sqrt($F)
    """),
}

_BINDINGS = """
    !V = #step($V, $I) ; #F += #score($V, $I) ; #V = #C.forward($V, $I) ; #C.score(#V, $I)
    !I = $I ; !F = $F ; !V = $V ; !V = $V ; !W = $W ; !M = $M ; #I = $I ; #F = $F ; #V = $V
    #W = $W ; #I += $I ; #F $update $F ; #F += $F ; #V $update $V ; #W $update $W ; #I += 1
"""
STATEMENTS = choices(
    _BINDINGS,
    _BINDINGS,
    """
    !N = $N ; !B = $B ; !K = $K ; !Q = $Q ; !G = $G ; !A = $A ; !A = $A ; !L = $L ; !T = $T
    !D = $D ; !R = $R ; !O = $O ; !P = $P ; #O = $O ; #P = $P ; #G = $G ; #M = $M ; #B = $B
    !F, !V = $T ; #V, #V = $V, $V ; #I, #F = $I, $F ; #F = #F = $F ; !V = #V ; !W = #W ; !L = #L
    #V[$index] = $F ; #V[$index] $update $F ; #W[$index] $update $F ; #V[:] = $V ; #V[$slice] = $F
    #V[1:] = #V[:-1] ; #V[:-1] $update #V[1:] ; #W[::-1] = #W ; #V[::-1] $update #V ; #V *= $F
    #M[$index] = $W ; #M[:, $index] $update $V ; #M $update $W ; #M[$slice, $slice] = $F
    #G $update #G.T ; #G[...] = $G ; #G[$index, $index] = $F ; #G -= #G[$index] ; #W[:] = #G @ #W
    #K[$index] = $N ; #K += 1 ; #K[...] = $K ; #A[...] = $F ; #W.fill($F) ; #V[$Q] = $F
    self.zero_d += $F ; self.zero_d[...] = $F ; self.ids[$index] += 1 ; self.level = $F
    #L.append($F) ; #L[$index] = $F ; #L[$index] += $F ; #L += [$F] ; #D[$key] = $F ; #D["a"] += $F
    #R.gain = $F ; #R.data $update $V ; #C.total += $F ; #C.bias = $W ; #S[$index].count += $I
    self.kept = $A ; self.kept = $R ; self.kept = $T ; self.kept = $L ; self.mode = $key ; $F ; $V
    if #O is None:\\n    #O = $F ; if self.cache is None:\\n    self.cache = $W ; #I *= $huge
    !H = $H ; !H = #H ; #H = $H ; #H.append($W) ; #H.append(#W) ; #H[$index] = $W ; #H[-1] += $F
    !E = $E ; #E[$key] = $W ; #E["b"] *= $F ; #W, #W = #W, $W ; #V, #V = #V, #V ; !R = #R ; #R = $R
    !C = #S[$index] ; self.part = #S[$index] ; #C.row $update $W ; #C.cache = $P ; #C.last = $O
    #C.history.append($F) ; #C.table[$key] = $F ; #C.history = #L ; #L = $L ; #D = $D ; #T = $T
    #L.extend(($F, $I)) ; !F, *!L = $L ; #D.setdefault($key, $F) ; #g($F) ; #C.arrays.append($W)
    if len(#L) > 2:\\n    !F = #L.pop() ; assert $I != 3 ; #I = ($I + $huge + $huge) % 5
    """,
)
LOOSE = choices("""
    !Y = $Y ; !Y = $Y ; !Y = $Y ; !Z = $Z ; !Z = $Z ; #Y = $Y ; #Z = $Z ; #Z $augmented $Z
    #Y $augmented $U ; #Y[$subscript] = $U ; #Y[$subscript] $augmented $U ; #Y[...] = $U ; !Y = #Y.T
    !Y = #Y[$subscript] ; #Y[$subscript] = #Y[$subscript] ; #Y.fill($Z) ; self.kept = $U
""")
OUTSIDE = choices("""
    !F = outside($F) ; !V = outside($V) ; #W = outside($W) ; outside(self) ; #I = outside($I)
    !V = np.sort($V + 0.0) ; !I = len(str($I)) ; outside(#L) ; !R = outside($R) ; #V += outside($F)
""")
JUMPS = choices("if $B:\\n    break ; if $B:\\n    continue")
COMPOUNDS = choices(
    """
    if $B:$block ; if $B:$block\\nelse:$block ; for !j in range($count):$loop
    for !j in range(m):$loop ; for !C in #S:$loop
    for !j in range(len(x)):$loop ; try:$risky\\nexcept $error:$block
    """,
    """
    if $B:$block ; if $B:$block\\nelif $B:$block\\nelse:$block ; if #P is not None:$block
    for !j in range(m):$loop ; for !I in range($I % 5, -1, -2):$loop ; for !F in $reals:$loop
    for !j in range($count):$loop\\nelse:$block ; for !W in $M[:3]:$loop ; for !V in ($V, $V):$loop
    for !j, !F in enumerate($W):$loop ; for !F, !N in zip($V, $K):$loop ; for !C in #S:$loop
    for !C in #S:\\n    x = #C.forward(x, $I) ; for !F in #items($V, $I):$loop
    for !F in list(#D.values()):$loop ; for !j in reversed(range($count)):$loop
    $while ; $while ; $while\\nelse:$block ; try:$risky\\nfinally:$block
    try:$risky\\nexcept $error:$block\\nelse:$block\\nfinally:$block
    def !g(q):\\n    return q + $F ; for !W in #H[:3]:$loop ; for !R in ($R, $R):$loop
    def !g(q):\\n    nonlocal i\\n    i += 1\\n    return q * i + $tick ; with Counted(self):$block
    for !F in reversed($L[:3]):$loop ; for !F in (q + $tick for q in $reals):$loop
    !H = []\\nfor !j in range($count):$loop\\n    #H.append($W) ; for !F in iter(#L[:3]):$loop
    """,
)
