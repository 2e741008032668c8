"""Checks, handlers, and errors that come after some of a function's writes."""

from tests.campaign.grammar import Theme, Thing, listed

WORDS = {
    # Adding 0 hides the sign of a zero, which depends on the order of a reduction.
    "message": listed("'bad' | 'bad' | f'got {$element + 0}' | f'{$s + 0} of {len($a)}'"),
    "error": listed("""
        ValueError | ValueError | ValueError() | ValueError($message) | KeyError($s) | Refused
        ValueError('bad', 7) | RuntimeError($message, $element) | Refused($s, $t) | StopIteration
    """),
    "caught": listed("""
        Exception | Exception | ValueError | IndexError | ArithmeticError | LookupError
        (ValueError, IndexError, ZeroDivisionError) | np.linalg.LinAlgError
    """),
    "risk": listed("""
        $a[int($element) * 3] | $a[$s] | $a[$b.astype(np.int64) * 2] | 1 / float($element) | 7 // $s
        int($element) % int($b.flat[0]) | math.isqrt(int($element)) | int($s) | $a[$mask].max()
        math.sqrt(min(float($element), 0.0)) | math.cos(math.inf if $test else 0.0)
        $a[$mask].argmin() | $a[$mask] + $b[$b > 0] | $a[$mask].reshape(2, -1) | $a[$a > 1].item()
        2 ** $a.astype(np.int8) | (1, 2, 3)[int($element)] | {0: 1, 1: 2}[int($element)]
        np.linalg.cholesky(np.diag(np.where($a.ravel()[:2] > 0, 4.0, -1.0)))
        np.linalg.inv(np.diag(($a.ravel()[:2] != 0) * 2.0))
        1 / ($s > $t) | 1.5 % ($s < 1) | math.sqrt(($s > 0) - 1) | 1 << ($s > $t) - 1
    """),
    "check": [
        "assert $condition",
        "assert $condition, $message",
        "if $condition: raise $error",
    ],
}

ERRORS = Theme(
    [
        *["$check", "$check", "$check", "$risk", "$e = $risk"],
        *["$write\n$check\n$write", "$write\n$e = $risk\n$write"],
        "for i in range($range):\n    $indexed\n    assert $b[i].sum() < 2",
        "for i in range($range):\n    if $b[i].sum() > 1:\n        raise $error\n    $indexed",
        "for i in range(len($a)):\n    $a[i] = $b[i + int($c.flat[0] > 0)]",
        "for i in range(len($a)):\n    $a[i] = 6 // int($b.flat[i])",
        "for i in range(len($a)):\n    $a[i] = $b[int($c.flat[i]) * 4]",
        "try:\n    $e = $risk\nexcept $caught:\n    $e = $scalar",
        "try:\n    $risk\n    $e = 1\nexcept $caught:\n    $e = 0",
        "try:\n    $write\n    $check\n    $write\nexcept $caught:\n    $write",
        "try:\n    $check\nexcept $caught as error:\n    $e = error.args\nelse:\n    $e = ()",
        "try:\n    $e = $risk\nfinally:\n    $write",
        "try:\n    $check\nexcept $caught:\n    $write\n    raise",
        "try:\n    $e = $risk\nexcept $caught as error:\n    raise Refused(1) from error",
        "$e = 0\nwith contextlib.suppress($caught):\n    $e = $risk",
        "with contextlib.suppress($caught):\n    $write\n    $check\n    $write",
        "$u = 0\nfor p in $a.ravel():\n    try:\n        $u += 6 // int(p)\n    except $caught:\n"
        "        $jump",
    ],
    WORDS,
    {"Refused": Thing("class Refused(Exception):\n    pass")},
    raising=0.9,
)
