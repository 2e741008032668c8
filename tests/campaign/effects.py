"""Draws, output, writes to objects, and statements that only Python can run."""

from tests.campaign.grammar import Theme, Thing, listed

THINGS = {
    "generator": Thing(
        "generator = np.random.default_rng(1)", state="generator.bit_generator.state"
    ),
    "legacy": Thing("legacy = np.random.RandomState(2)", state="legacy.get_state()"),
    # This also matches `np.random`.
    "random": Thing(
        "import random\nrandom.seed(3)\nnp.random.seed(4)",
        state="random.getstate(), np.random.get_state()",
    ),
    "log": Thing(
        "import logging\nlog = logging.getLogger('generated')\nlog.propagate = False\n"
        "log.handlers = [logging.StreamHandler(sys.stdout)]\nlog.setLevel('INFO')",
        changes=["log.setLevel('DEBUG')", "log.setLevel('ERROR')"],
    ),
    "Notice": Thing("import warnings\nclass Notice(UserWarning):\n    pass"),
    "state": Thing(
        "class State:\n    def advance(self, by):\n        self.count += by\n"
        "state = State()\nstate.count, state.last, state.total = 0, None, np.zeros(3)",
        changes=["state.count = 0.5", "state.total = np.ones(3, 'f')"],
        state="vars(state)",
    ),
    "notes": Thing("notes = {'count': 0}", changes=["notes['count'] = 7"], state="notes"),
    "history": Thing("history = []", changes=["history.clear()"], state="history"),
    "json": Thing("import json"),
    "fractions": Thing("import fractions"),
    "stream": Thing("import io\nstream = io.StringIO()", state="stream.getvalue()"),
    "ticket": Thing("import itertools\nticket = itertools.count()", state="repr(ticket)"),
}

WORDS = {
    "source": ["generator", "generator", "legacy", "np.random"],
    "size": ["None", "None", "3", "(2, 5)", "np.shape($a)"],
    "draw": listed("""
        $source.random($size) | $source.standard_normal($size) | $source.normal(1, 2, $size)
        $source.uniform(-1, 3, $size) | $source.exponential(2, $size) | $source.poisson(3, $size)
        $source.binomial(9, 0.3, $size) | $source.gamma(2, 1, $size) | $source.choice(7, $size)
        $source.permutation(5) | $source.choice($a.ravel()) | generator.integers(0, 9, $size)
        legacy.randint(0, 9, $size) | np.random.randn() | np.random.rand(3) | random.random()
        random.randint(1, 6) | random.gauss(0, 1) | random.uniform(1, 2) | random.choice([1, 2.5])
    """),
    # Adding 0 hides the sign of a zero, which depends on the order of a reduction.
    "shown": ["$element + 0", "$s + 0", "len($a)", "$a.ravel()[:3] + 0"],
    "obstacle": listed("""
        json.loads(json.dumps(float($element))) | int(fractions.Fraction(int($element), 2) * 4)
        next(ticket) | len(str(int($element))) | sorted($a.ravel().tolist())[0] | eval('2')
        len(set($a.ravel().astype(bool).tolist()))
    """),
    "effect": listed("""
        print($shown) | print('at', $shown, sep=':', end='') | print(f'{$element + 0:8.3f}')
        log.info('at %s', $shown) | log.debug('at %s', $shown) | warnings.warn('odd', Notice)
        state.count += 1 | state.advance($element) | state.last = $scalar | state.last = $a * 2
        state.total += $element | notes['count'] += 1 | notes[len($a)] = $scalar
        notes.setdefault('first', $scalar) | history.append($scalar) | history.append($a.copy())
        history.append($a) | history.append($draw) | $draw | $source.shuffle($a)
        stream.write(str($shown)) | history.append($obstacle)
    """),
}

EFFECTS = Theme(
    [
        *["$effect", "$effect", "$effect", "$e = $draw", "$e = $draw", "$u = $obstacle"],
        *["$v = $a + generator.integers(0, 3, np.shape($a))", "$v = $a * $obstacle"],
        *["$effect\n$check\n$effect", "$effect\n$u = $s * $t\n$effect"],
        "$effect\n$u = state.count + len(history) + notes['count']",
        "if $condition:\n    $effect",
        "for i in range($trips):\n    $effect\n    $step",
        "for i in range($range):\n    $indexed\n    if $test:\n        $effect",
        "for i in range($range):\n    $a[i] = $obstacle\n    $effect",
        "$u = 0\nwhile $source.random() < 0.8:\n    $u += 1\n    $effect",
        "try:\n    $effect\n    $e = $risk\nexcept $caught:\n    $effect\n    $e = None",
    ],
    WORDS,
    THINGS,
)
