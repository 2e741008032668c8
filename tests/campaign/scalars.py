"""Python's numbers, and variables whose type depends on the path that was taken."""

from tests.campaign.grammar import Theme, listed

# A scalar argument takes its values from one row. Most rows keep to one type, since a value that
# changes is then compiled as a variable, and the last calls test that code.
ARGUMENTS = [
    *[listed("0 | 1 | 2 | 3 | -1 | -2 | 7 | 127 | 128 | 255 | 300 | -129 | 70000")] * 2,
    listed("1 | -3 | 2**31 | 2**32 + 1 | 2**53 + 1 | 2**62 | 2**63 - 1 | -(2**63) | 3037000500"),
    listed("2 | -1 | 2**63 - 1 | 2**63 | 2**64 - 1 | 2**64 | -(2**63) - 1 | 10**30"),
    listed("0.0 | 0.5 | -4.0 | 0.1 | 2.5 | -1.5 | 300.0 | 1.7e9 | 2.0**53"),
    listed("1.5 | -2.0 | 2.0**63 | 1e308 | 5e-324 | 1e39 | math.inf | -math.inf | math.nan"),
    listed("True | False | 1 | 1.0 | 0 | 2j | 1 - 0.5j | np.uint8(200) | np.float32(0.1)"),
]

WORDS = {
    "element": ["$a.flat[0]", "$a.ravel()[-1]", "$b.max()", "$b.min()", "$c.sum()"],
    "literal": listed("""
        0 | 1 | 2 | -1 | 16 | 300 | 20000 | -7 | 0.5 | 0.1 | -4.0 | 1.7e9 | True | 1j | 2**53 + 1
        2**62 | sys.maxsize | -(2**63) | 2**64 | math.inf | math.nan
    """),
    "scalar": listed("""
        $s | $s | $s | $t | $t | $literal | $element | int($element) | float($element)
        $b.max().item() | len($a)
    """),
    "arithmetic": ["+", "-", "*", "*", "/", "//", "%"],
    # A power with an exponent of any size would not finish.
    "exponent": listed("2 | 3 | -1 | -2 | 0.5 | 64 | (int($element) % 7 - 3) | float($t)"),
    "math": [
        f"math.{f}"
        for f in ["sqrt", "log", "log2", "log1p", "exp", "sin", "cos", "tanh", "acos", "cosh"]
    ],
    "whole": listed("""
        int | float | bool | abs | round | math.floor | math.ceil | math.trunc | math.isnan
        math.isfinite | math.isqrt | math.fabs | complex
    """),
    "divided": ["//", "/"],
    "extreme": ["min", "max"],
    "trips": listed("len($a) | int($element) % 3 | int($b.flat[0] > 0) * 12 | $s % 4 | 0 | 25"),
    "start": listed("0 | 0 | 0.0 | 1 | False | $s | $s | $literal | -math.inf | sys.maxsize"),
    "condition": listed("$test | $test | $s $compare $scalar | $element > $number"),
    "attribute": ["'__iter__'", "'__len__'", "'astype'", "'shape'", "'is_integer'", "'read'"],
}

_NUMBERS = listed("""
$u = $s $arithmetic $scalar | $u = $scalar $arithmetic $t | $u = $s * $t + $scalar | $u = -$s
$u = int($element) $arithmetic $scalar | $u = $s $compare $scalar | $u = $whole($scalar)
$u = int($element) + 2**53 $compare float($s) | $u = $extreme($scalar, $s) | $u = $s >> 3
$u = $extreme($element, $literal) * $literal | $u = $s << int($element) % 70 | $u = $s & $scalar
$u = int($s) ** (int($element) % 5) | $u = $s and $scalar | $u = $s or $scalar | $e = divmod($s, $t)
$u = sum(int(p) + $s for p in $a.ravel()[:20]) | $u = math.gcd($s, $t) | $u = math.fmod($s, $t)
$r = $s ** $exponent | $r = ($scalar) ** $exponent | $r = 10 ** -(int($element) % 4)
$r = $math($scalar) | $r = $math($s) | $r = math.pow($s, $exponent) | $r = math.hypot($s, $t)
$e = np.clip($a, $s, $t) | $e = np.clip($a, 0, $s) | $e = np.full_like($a, $s) | $e = $a[:$s]
$e = np.full(3, $s, $dtype) | $e = np.where($mask, $b, $s) | $e = $binary($a, $s) | $e = $a[$s]
$e = $a $arithmetic $s | $e = $a $compare $s | $e = np.pad($a, 1, constant_values=$s)
$e = np.max($a, initial=$s) | $e = np.array([$s, $t]) | $e = $dtype($s) | $e = np.zeros($s)
$e = $a.copy(); $e[$key] = $s | $e = $a.copy(); $e.fill($s) | $a[$key] = $s
$e = np.bincount(($a.ravel() > 0) * 2**61) | $e = hasattr($scalar, $attribute)
$e = isinstance($scalar, (int, float))
""")

_JOINS = [
    "$u = $scalar if $condition else $scalar",
    "$u = ($element if $condition else $literal) * $literal",
    "$u = $scalar\nif $condition:\n    $u = $scalar\n$e = $u $arithmetic $scalar",
    "if $condition:\n    $u = $scalar\nelif $condition:\n    $u = $literal\nelse:\n    $u = $t",
    "$e = $a if $condition else $a.astype($dtype)",
    "$e = $a * 2 if $condition else $scalar",
    "$e = None\nif $condition:\n    $e = $scalar",
    "$u = $start\nfor i in range($trips):\n    $u = $u $op $scalar",
    "$u = $start\nfor i in range($trips):\n    $u += $a.flat[i]",
    "$u = $start\nfor p in $a[$mask]:\n    $u += p",
    "$u = $start\nfor p in $a.ravel():\n    $u = $extreme($u, p)",
    "$u = $start\nfor p in $a.ravel():\n    $u = $extreme($u, int(p) + $s)",
    "$u = $s\nfor p in $a.ravel():\n    if p > $number:\n        $u = p\n    $u = $u + 1.0",
    "$u = 1\nfor i in range(1, $trips):\n    $u *= i",
    "$u, j = 0, 0\nfor p in $a.ravel():\n    if p > 1:\n        $u += p\n        j += 1\n"
    "$e = $u / j",
    "$e = np.zeros($a.size)\nfor i, p in enumerate($a.ravel()):\n    if p > $number:\n"
    "        p = $literal\n    $e[i] = p * p",
    "$u = $s\nwhile $u > 1:\n    $u = $u $divided 16",
    "for i in range($s):\n    if i >= $element:\n        break\n$u = i",
    # These leave a variable unbound on some paths.
    "if $condition:\n    $u = $scalar\n$e = $u",
    "for i in range($trips):\n    $u = $scalar\n$e = $u",
    "for i in range(len($a)):\n    if $a[i].max() > $number:\n        $u = i\n$e = $u",
]

NUMBERS, JOINS = Theme(_NUMBERS, WORDS, raising=0.7), Theme(_JOINS, WORDS, raising=0.5)
