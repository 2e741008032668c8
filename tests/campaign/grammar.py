"""The statements that generated programs are made of.

A statement is tried on NumPy before it is kept, so no table needs to know shapes or dtypes.

    $a $b $c   arrays whose arithmetic does not round      $v   a new one
    $s $t      scalars of any type and size                $u   a new one
    $e         a result that must be equal, and that no later statement reads
    $r         the same for the result of one math function, which may round

Any other `$name` is one of `WORDS[name]`, here or in a theme.
"""

from typing import NamedTuple


class Thing(NamedTuple):
    """An object outside the function. A program that mentions its name gets it."""

    setup: str  # runs once, at the top of the program's module
    reads: tuple = ()  # expressions that give a small number
    changes: tuple = ()  # statements that run between calls
    passed: tuple = ()  # if it is an argument, the values that it may have
    state: str = "None"  # an expression that is compared after each call


class Theme(NamedTuple):
    """Statements that some programs have among their array statements."""

    statements: list
    words: dict = {}
    things: dict = {}
    raising: float = 0.3  # the share of its statements that may make a call raise


DTYPES = [
    *["float64", "float32"] * 5,
    *["int64", "int32", "bool", "uint8"] * 2,
    *["int8", "int16", "uint16", "uint32", "uint64", "float16", "complex64", "complex128"],
]

WORDS = {
    "dtype": [f"np.{name}" for name in DTYPES],
    "axis": ["0", "0", "-1", "-1", "1"],
    "axes": ["0", "-1", "1", "None", "(0, -1)", "0, keepdims=True", "-1, keepdims=True"],
    "number": ["0", "1", "2", "3", "-1", "0.5", "-2.0", "1.0", "True", "np.float32(2)"],
    "x": ["$a", "$b", "$c", "$b", "$number"],
    "index": ["0", "0", "-1", "1", "2", "-2"],
    "count": ["0", "1", "2", "3", "5", "40", "len($a)", "len($b) - 1"],
    "slice": [":", "1:", ":-1", "1:-1", "::2", "::-1", "1::3", ":2", "-3:", "2:1", "-2::-2"],
    "key": [
        *["$slice", "$slice", "$index", "$slice, $slice", "..., $slice", ":, $index"],
        *["$index, $slice", "None", ":, None", "...", "$index, $index", ": len($b) // 2"],
    ],
    "positions": [
        *["[0, -1, 0]", "np.arange(len($a))[::-1]", "$b.astype(np.int64) % len($a)"],
        *["np.argsort($b.ravel(), kind='stable') % len($a)", "$b.argmax() % len($a)"],
    ],
    "op": ["+", "+", "-", "-", "*", "*", "*"],
    "any_op": ["$op", "$op", "$op", "//", "%", "&", "|", "^"],
    "compare": ["<", "<=", ">", ">=", "==", "!="],
    "mask": ["$a $compare $x", "$a $compare $number", "($a > 0) & ($b < 2)", "~np.isnan($a)"],
    "test": [
        "$a.sum() > $number",
        "($mask).any()",
        "$b.flat[0] > 0",
        "len($a) > 4",
        "$c.max() < 3",
    ],
    "unary": [
        f"np.{f}"
        for f in ["abs", "negative", "square", "sign", "floor", "rint", "isfinite", "conj", "real"]
    ],
    "binary": [
        f"np.{f}"
        for f in ["maximum", "minimum", "fmax", "add", "subtract", "multiply", "logical_or"]
    ],
    "fold": [
        f"np.{f}"
        for f in [
            "sum",
            "sum",
            "sum",
            "max",
            "min",
            "any",
            "all",
            "argmax",
            "argmin",
            "count_nonzero",
        ]
    ]
    + ["np.nansum", "np.ptp", "np.prod"],
    "scan": ["np.cumsum", "np.cumsum", "np.maximum.accumulate", "np.add.accumulate"],
    "mode": ["'constant'", "'edge'", "'wrap'", "'reflect'", "'symmetric'"],
    "margin": ["'same'", "'full'", "'valid'"],
    "order": ["'C'", "'F'"],
}

ELEMENTWISE = """
$a $any_op $x | $x $op $a | $a * $b + $c | ($a - $b) * ($a + $b) | $a * $c + $b * $c | $a / 4
$a ** 2 | $a ** 3 | $unary($a) | $binary($a, $x) | $mask | np.where($mask, $b, $x)
np.clip($a, -1, 2) | -$a | $a.astype($dtype) | $a[:, None] $op $b | $a[1:] $op $a[:-1]
$a[2:] + $a[1:-1] + $a[:-2] | $a + $a.T | $a >> 1 | $a << 3
np.select([$a > 1, $a < 0], [$b, $c], 1) | np.nan_to_num($a, posinf=2, neginf=-2)
"""
VIEWS = """
$a[$key] | $a[$key] | $a[$key] | $a.T | $a.ravel() | $a.reshape(-1, 1) | $a.reshape($b.shape) | $a
$a.reshape(-1, 2) | $a.reshape($a.shape[::-1]) | np.swapaxes($a, 0, -1) | np.flip($a, $axis)
$a.real | np.diagonal($a) | np.broadcast_to($a, (2, *$a.shape)) | np.asarray($a, $dtype)
np.squeeze($a) | np.lib.stride_tricks.sliding_window_view($a, 3, $axis) | np.ascontiguousarray($a)
$a.copy($order)
"""
ARRANGING = """
np.concatenate([$a, $b], $axis) | np.stack([$a, $b], $axis) | np.roll($a, $index, $axis)
np.triu($a) | np.pad($a, (1, 2), $mode) | np.tile($a, 2) | np.repeat($a, 2, $axis)
np.diff($a, axis=$axis) | np.zeros_like($a) | np.ones($a.shape, $dtype) | np.arange(len($a))
np.eye(len($a)) | np.diag($a) | $a[$positions] | $a[$mask] | np.take($a, $positions, 0)
np.sort($a, $axis) | np.nonzero($a)[0] | np.array([$a.sum(), $b.max()]) | np.tril($a, -1)
np.bincount(($a.ravel() > 0) * 2, minlength=2)
"""
REDUCING = """
$fold($a, axis=$axes) | $fold($a, axis=$axes) | $fold($a $op $b, axis=$axes) | $scan($a, $axis)
$a - $a.max($axis, keepdims=True) | $a * $a.sum($axes) | $a[$mask].sum() | np.trace($a) | $a.sum()
np.sum($a, $axis, where=$mask) | np.max($a, $axis, initial=0) | ($a * $number).sum($axes)
"""
CONTRACTING = """
$a @ $b | $a @ $b.T | $a.T @ $b | $a @ $b @ $c | $a.T @ $a @ $b | $a @ $c + $b @ $c | np.dot($a, $b)
np.outer($a, $b) | np.outer($a, $b) @ $c | np.diag($a) @ $b | np.trace($a @ $b.T) | ($a @ $b)[$key]
($a @ $b).sum($axes) | np.einsum('ij,kj,k->i', $a, $b, $c) | np.einsum('...i,...i', $a, $b)
np.tensordot($a, $b, (0, 0)) | np.convolve($a, $b, $margin) | np.kron($a, $b) | np.diag($a @ $a.T)
($a + np.eye(len($a))) @ $b | np.maximum($a @ $b + $c, 0) | np.vdot($a, $b) | np.triu($a) @ $b
"""
WRITING = """
$a[$key] = $x | $a[$key] = $b[$key] | $a[$key] $op= $x | $a $any_op= $x | $a[$mask] = $number
$a[1:] = $a[:-1] | $a[:-1] += $a[1:] | $a[...] = $a[::-1] | $a[$mask] $op= 2 | $a += $a.T
$binary($b, $x, out=$a) | $binary($a, $b, out=$a, where=$mask)
$a[$positions] = $number | $a[$positions] += 1 | np.fill_diagonal($a, $number)
$a[...].fill($number) | $a[0], $a[-1] = $a[-1], $a[0] | $a[1:-1] = $a[2:] - $a[:-2]
np.copyto($a, $b) | $a, $b = $b, $a | np.matmul($b, $c, out=$a) | np.cumsum($a, 0, out=$a)
$a.sort() | $a[...] = $a @ $b
"""


def listed(*tables):
    lines = [line.strip() for table in tables for line in table.strip().split("\n")]
    return [entry for line in lines for entry in line.split(" | ")]


WORDS["value"] = listed(ELEMENTWISE, VIEWS, ARRANGING, REDUCING, REDUCING, CONTRACTING)
# NumPy's `at` forgets to refuse a read-only array, so an empty store comes first.
WORDS["write"] = [
    *listed(WRITING),
    "$a[:0] = 0; np.add.at($a, np.ravel($positions)[:99], np.uint8(1))",
]
WORDS["step"] = [
    *["$write", "$write", "$a = $a $op $x", "$a = np.minimum($a + $b, 3)", "$a = $a[::-1] - $b"],
    *["$a = np.roll($a, 1, 0)", "$a = np.clip($a @ $b, -2, 2)", "$a, $b = $b, np.abs($a - $b)"],
]
WORDS["indexed"] = [
    *["$a[i] = $b[i] $op $x", "$a[i] $op= $a[i - 1]", "$a[i] = $b[:i].sum()", "$a[:i] += 1"],
    *["$a[i] = i % 3", "$a[i:] = np.maximum($a[i:], $b[i])", "$a[i], $a[0] = $a[0], $a[i]"],
    *["$a[i] -= $b[i, :i] @ $c[:i]", "$c = $c + $a[i]", "$a[i] = max($a[i], $a[-i])", "$step"],
    *[
        "$a[i] = $b[i : i + 3].max()",
        "$a[..., i] = $b[i]",
        "$a[i] = $b[i].max() if $b[i].max() > 0 else 1",
    ],
]
WORDS["range"] = ["len($a)", "1, len($a)", "len($a) - 1, -1, -1", "0, len($a), 2", "$count"]
WORDS["jump"] = ["break", "continue"]

CONTROL = [
    "for i in range($count):\n    $step",
    "for i in range($count):\n    $step\n    $step",
    "for i in range($range):\n    $indexed",
    "for i in range($range):\n    $indexed\n    $indexed",
    "for i in range($range):\n    if $b[i].sum() > 1:\n        $jump\n    $indexed",
    "for i in range($range):\n    if $test:\n        $indexed\n    else:\n        $indexed",
    "for i in range($range):\n    for j in range(i):\n        $a[i, j] $op= $b[j, i]",
    "for i in range($range):\n    for j in range(i, len($b)):\n        $a[i] += $b[j] > $a[i]",
    "$v = 0\nfor row in $a:\n    $v = $v + row * $number",
    "$v = 0.0\nfor i, (p, q) in enumerate(zip($a, $b)):\n    $v += p * q - i % 2",
    "$v = 0\nwhile $v < 6 and $test:\n    $step\n    $v += 1",
    "if $test:\n    $step",
    "if $test:\n    $step\nelse:\n    $step",
    "if $test:\n    $v = $a $op $b\nelse:\n    $v = $b $op $a",
]
STATEMENTS = [*["$v = $value"] * 5, *["$write"] * 2, "$control"]
WORDS["control"] = CONTROL

# A program may end with a value that rounds: (formula, the formula on absolute values, the parts
# that may round in a narrower dtype, ULPs of the magnitude in strict and safe, ULPs in fast).
# A math function has 4 ULP, and NumPy's own has as many.
ROUNDING = [
    ("$a / 3 + $b * 0.1", "abs($a / 3) + abs($b * 0.1)", "$a / 3, $b * 0.1", 0, 4),
    (
        "($a * 0.1 - $b) / (abs($c.real) + 0.7)",
        "(abs($a * 0.1) + abs($b * 1.0)) / abs(abs($c.real) + 0.7)",
        "$a * 0.1, $c + 0.7",
        *(0, 4),
    ),
    ("np.sqrt(abs($a.real * 1.1)) * $b", "abs(np.sqrt(abs($a * 1.1)) * $b)", "$a * 1.1", 0, 4),
    ("np.exp(np.minimum($a, 4))", "np.exp(np.minimum($a, 4))", "", 8, 8),
    ("np.log(abs($a) + 2.0)", "np.log(abs($a) + 2.0)", "", 8, 8),
    ("np.sin($a) * $b", "abs(np.sin($a) * $b)", "np.sin($a)", 9, 9),
    ("1 + np.tanh($a)", "1 + abs(np.tanh($a))", "", 9, 9),
    ("np.mean($a, $axes)", "np.mean(abs($a * 1.0), $axes)", "", 4, 4),
    ("np.var($a, $axes)", "np.mean(abs($a * 1.0) ** 2, $axes)", "", 16, 16),
    ("($a * 0.1 * $b).sum($axes)", "abs($a * 0.1 * $b).sum($axes)", "$a * 0.1", 16, 16),
    ("($a / 3) @ $b @ $c", "abs($a / 3) @ abs($b * 1.0) @ abs($c * 1.0)", "$a / 3", 16, 16),
    ("np.tanh($a) @ $b", "abs(np.tanh($a)) @ abs($b * 1.0)", "np.tanh($a)", 24, 24),
]
