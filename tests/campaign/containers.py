"""Lists, dicts and objects that are given other names, replaced and changed on some paths."""

from tests.campaign.grammar import Theme, listed

WORDS = {
    "held": ["one", "two", "three"],
    "item": listed("1.0 | p | p | -p | $held[0] | $held[-1] + p"),
    "fresh": listed("[$item, $item] | $held[:] | list($held) | [$item, 2.0]"),
    "move": listed("""
        $held = $held | $held = $fresh | $held = $fresh | one, two = two, one | pass
        $held[0] = $item | $held[-1] += p | $held = $held if p > $number else $fresh
        total += $item | total += $held is $held | box['k'] = $held | $held = box['k']
        box = {'k': $fresh} | box['k'][0] = p
    """),
    "grow": listed("""
        $move | $held.append($item) | $held.append($item) | $held = $held[-3:]
        $held = [1.0] + [w for w in $held[:9] if w > p] | one, two = two, [p]
        total += len($held) | total += (p, $item) < ($item, 1)
    """),
    "named": listed("[1.0, 2.0] | [0.0, p] | [p, p] | one"),
    "told": listed("""
        total, one[0], two[-1] | total, sum(three), len(one) | one | two, three | box['k'][0]
    """),
}
_START = "p = float($a.flat[0])\none, total = [p, 3.0], 0.0\ntwo = $named\nthree = $named\n"
_START += "box = {'k': $named}\n"
_EACH = "for p in $b.astype(float).ravel().tolist():\n"
_BODIES = [
    "if p > $number:\n    $step\n    $step\n$step\n$step",
    "if p > $number:\n    $step\nelse:\n    $step\nif p < $number:\n    $step\n$step",
    _EACH + "    $step\n    $step\n$step",
    _EACH + "    $step\n    if p > $number:\n        $step\n    $step",
    _EACH + "    if p > $number:\n        $step\n        $step\n    else:\n        $step\n$step",
]
CONTAINERS = Theme(
    [
        _START + body.replace("$step", step) + "\n$e = $told"
        for body in _BODIES
        for step in ("$move", "$grow")
    ],
    WORDS,
    raising=0.1,
)
