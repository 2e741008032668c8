"""The saturation loop. egglog keeps the e-classes and matches left sides; Python adds right sides.

A term of `k` operands is the constructor `Op{k}` on its head and its operands' e-classes.
Each label that a pattern asks for has a table `Node{label}` of the terms that bear it, so that no
query scans the others. For a head, its operands and its e-class, it gives the number of the
earliest such term, doubled, plus one if it is seen in the mirror.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from saturate.rewrites.facts import Facts
from saturate.rewrites.patterns import ANY, Pattern, Term
from saturate.rewrites.rule import Rule
from saturate.search.egraphs.budget import Budget
from saturate.search.egraphs.loading import Loaded
from saturate.search.egraphs.loops import LoopRewriter
from saturate.search.egraphs.right_sides import Answers, RulePattern, Steps
from saturate.search.egraphs.session import EGraph
from saturate.search.egraphs.terms import INPUT, RESULT, Derivation, Head

PRELUDE = (
    "(sort T)",
    "(constructor Term (i64) T)",
    "(relation Same (i64 i64))",
    "(relation ScalarRow (i64))",
    "(relation Scalar (T))",
    "(relation Looping (i64 i64))",
    "(relation Accepts (i64 i64))",
    "(relation LoopMatch (i64 i64))",
    "(ruleset load)",
    "(ruleset match)",
    "(rule ((Same a b)) ((union (Term a) (Term b))) :ruleset load)",
    "(rule ((Looping t op) (Accepts rule op)) ((LoopMatch t rule)) :ruleset match)",
    "(rule ((ScalarRow a)) ((Scalar (Term a))) :ruleset load)",
)
LOOPS = "loop", "each"
WIDEST = 8  # an op with more operands is a leaf to egglog
CROWDED = 32  # terms in one e-class, from which a round's matches are counted beforehand
ROOMY = 300  # new terms, beyond which reorderings that gain little or nothing are dropped
TRIFLE = 2000  # cycles, which a reordering's self-check alone would cost
STEEPEST = 8  # a reordering that costs so many times what it matched is not worth following
REGROWN = 1.25  # they are counted again once such a class has grown by this factor


class Outcome(NamedTuple):
    stop_reason: str
    iterations: int
    enodes: int
    classes: list[int] | None  # each term's e-class, if a checked rule was applied


_UNMATCHED = "<unmatched>"  # a label that no pattern asks for


def _label(name: str, arity: int, scalar: bool) -> str:
    """The name of the egglog table that holds such ops, for patterns to match against."""
    return f"{name}/{arity}" + ("/scalar" if scalar and name == "constant" else "")


def _labels(pattern: Pattern) -> list[str]:
    return [_label(t.name, len(t.operands), not t.type.shape) for t in pattern.terms]


def _loader(arity: int, columns: str, action: str) -> str:
    """A rule that acts on each new row with these columns. `{}` stands for its operands."""
    names = " ".join(f"x{i}" for i in range(arity))
    action = action.format(" ".join(f"(Term x{i})" for i in range(arity)))
    return f"(rule ((Row{arity} term node {columns} head {names})) ({action}) :ruleset load)"


def _op_table(arity: int) -> Iterable[str]:
    yield f"(constructor Op{arity} (i64{' T' * arity}) T)"
    yield f"(relation Row{arity} ({' i64' * (5 + arity)}))"
    yield _loader(arity, "elementwise label", f"(union (Term term) (Op{arity} head {{}}))")


def _node_table(label: int, term: Term) -> Iterable[str]:
    arity = len(term.operands)
    columns = "1 label" if term.name == ANY else f"elementwise {label}"
    yield f"(function Node{label} (i64 T{' T' * arity}) i64 :merge (min old new))"
    yield _loader(arity, columns, f"(set (Node{label} head (Term term) {{}}) node)")


def _embeddings(pattern: Pattern, tables: Sequence[np.ndarray], classes: int) -> float:
    """A bound on a pattern's matches, from the rows of each of its terms' tables."""
    ways: dict[int | str, np.ndarray] = {}  # of matching a term, in each e-class
    for at, term in reversed(list(enumerate(pattern.terms))):
        rows, counts = tables[at], np.ones(len(tables[at]))
        for i, operand in enumerate(term.operands):
            if operand in ways:
                counts *= ways[operand][rows[:, 2 + i]]
        ways[at] = np.bincount(rows[:, 1], counts, classes)
    return ways[0].sum()


class Saturation:
    def __init__(
        self,
        loaded: Loaded,
        rules: Sequence[Rule],
        egraph: EGraph,
        loops: LoopRewriter,
        price: Callable[[Head], float],
    ) -> None:
        self.price, self.gained = price, False
        self.postponed: list[tuple[RulePattern, tuple[int, ...]]] = []
        self.loops, self.loop_matches, self.loops_sent = loops, set[tuple[int, ...]](), False
        self.tallies, self.fusing = loops.tallies, {rule.name for rule in rules if rule.fusing}
        self.loaded, self.terms, self.egraph = loaded, loaded.terms, egraph
        self.dormant = [
            (RulePattern(rule, left, pattern), set(_labels(pattern)))
            for rule in rules
            for left, pattern in rule.forms
        ]
        self.labels: dict[str, int] = {}
        self.columns: dict[Head, tuple[int, int, int]] = {}
        self.arities: set[int] = set()
        self.tabled: set[int] = set()
        self.widths: set[int] = set()
        self.queries: dict[str, int] = {}
        self.forms: list[list[RulePattern]] = []  # of each query
        self.seen: set[tuple[int, ...]] = set()
        self.pending: dict[Rule, list[tuple[RulePattern, tuple[int, ...]]]] = {
            rule: [] for rule in rules
        }
        self.subsumed: set[int] = set()  # both ways of seeing each such term
        self.answers = Answers(self.terms)
        self.sent = self.equated = 0
        self.written = len(self.terms.nodes)
        self.plain = {name for node in self.terms.nodes for name in node.origin.rules}
        self.counted: dict[int, int] = {}  # the sizes of crowded e-classes when matches were few

    def run(self, budget: Budget) -> Outcome:
        deadline, written = time.monotonic() + budget.seconds, self.written
        limit, share = budget.node_limit(written), budget.match_limit(written)
        self.egraph.run(*PRELUDE)
        reason, iterations = "iteration limit", 0
        while iterations < budget.iterations:
            self._send()
            if self._would_exceed(40 * limit):
                reason = "node limit"
                break
            self._match()
            idle = not self._rewrite_loops(limit) and not any(self.pending.values())
            if idle and not self.postponed:
                reason = "saturated"
                break
            iterations += 1
            self.gained = False
            # Backoff: a rule's matches beyond its share wait, so that it cannot starve the others.
            for matches in self.pending.values():
                for form, nodes in matches[:share]:
                    if len(self.terms.nodes) < limit:
                        self._apply(form, nodes, True)
                del matches[:share]
            # The reorderings that gain nothing by themselves wait for those that do.
            if not self.gained:
                waiting, self.postponed = self.postponed[:share], self.postponed[share:]
                for form, nodes in waiting:
                    if len(self.terms.nodes) < limit:
                        self._apply(form, nodes, False)
            if len(self.terms.nodes) >= limit or len(self.seen) >= 12 * limit:
                reason = "node limit"
                break
            if time.monotonic() > deadline:
                reason = "time limit"
                break
        return Outcome(reason, iterations, len(self.terms.nodes), self._classes())

    def _rewrite_loops(self, limit: int) -> bool:
        """Apply the new matches of the rules on loops. Whether any gave a new form."""
        found = set(self.egraph.rows("LoopMatch")) - self.loop_matches if self.loops_sent else ()
        self.loop_matches.update(found)
        rules = self.loops.setting.rules
        return any(
            [
                len(self.terms.nodes) < limit and self.loops.apply(rules[k], term)
                for term, k in sorted(found)
            ]
        )

    def _classes(self) -> list[int] | None:
        if not any(step.rule and step.rule.checked for step in self.terms.derivations):
            return None
        self._send()
        found, first = dict(self.egraph.tables("Term")["Term"]), {}  # type: ignore[arg-type,var-annotated]
        return [first.setdefault(found.get(i, ~i), i) for i in range(len(self.terms.nodes))]

    def _columns(self, head: Head) -> tuple[int, int, int]:
        if head not in self.columns:
            arity, labels = len(head.operands) + (head.name == RESULT), self.labels
            if head.elementwise:
                labels.setdefault(_label(ANY, arity, False), len(labels))
            name = (
                _UNMATCHED if head.flipped else _label(head.name, arity, not head.results[0].shape)
            )
            self.columns[head] = (
                head.elementwise * 1,
                labels.setdefault(name, len(labels)),
                head.number,
            )
        return self.columns[head]

    def _send(self) -> None:
        """Give egglog the terms and the equalities that it does not have yet."""
        rows: dict[int, list[tuple[int, ...]]] = {}
        scalars, loops = [], []
        for term, node in enumerate(self.terms.nodes[self.sent :], self.sent):
            head, operands = node[:2]
            if not node.facts.type.shape:
                scalars.append((term,))
            if head.name in LOOPS:
                loops.append((term, LOOPS.index(head.name)))
            if head.op and head.op.regions:
                continue
            if len(operands) > WIDEST or not head.results or head.name == INPUT:
                continue
            table = rows.setdefault(len(operands), [])
            table.append((term, 2 * term, *self._columns(head), *operands))
            if head.mirror:
                table.append((term, 2 * term + 1, *self._columns(head.mirror), *operands[::-1]))
        for arity, table in rows.items():
            if arity not in self.arities:
                self.arities.add(arity)
                self.egraph.run(*_op_table(arity))
            self.egraph.load(f"Row{arity}", table)
        self.egraph.load("ScalarRow", scalars)
        self.egraph.load("Looping", loops)
        if loops and not self.loops_sent:
            rules, self.loops_sent = self.loops.setting.rules, True
            self.egraph.load("Accepts", [(k, LOOPS.index(r.left)) for k, r in enumerate(rules)])
        self.egraph.load("Same", [step[:2] for step in self.terms.derivations[self.equated :]])
        self.sent, self.equated = len(self.terms.nodes), len(self.terms.derivations)
        self._wake()
        self.egraph.step("load")

    def _query(self, pattern: Pattern) -> str:
        names = {name: f"v{i}" for i, name in enumerate(pattern.leaves)}
        atoms = [f"(Scalar {names[x]})" for x, type in pattern.leaves.items() if not type.shape]
        for i, (term, label) in enumerate(zip(pattern.terms, _labels(pattern), strict=True)):
            if (number := self.labels[label]) not in self.tabled:
                self.tabled.add(number)
                self.egraph.run(*_node_table(number, term))
            args = " ".join(names[x] if isinstance(x, str) else f"t{x}" for x in term.operands)
            atoms.append(f"(= n{i} (Node{number} h{i} t{i} {args}))")
        return " ".join(atoms)

    def _wake(self) -> None:
        """Give egglog the patterns whose ops have all occurred by now."""
        ready = [form for form, labels in self.dormant if labels <= self.labels.keys()]
        self.dormant = [entry for entry in self.dormant if not entry[1] <= self.labels.keys()]
        for form in ready:
            query, width = self._query(form.pattern), len(form.pattern.terms)
            nodes = " ".join(f"n{i}" for i in range(width))
            if width not in self.widths:
                self.widths.add(width)
                row = f"(Match{width} query {nodes})"
                self.egraph.run(
                    f"(relation Match{width} ({' i64' * (width + 1)}))",
                    f"(rule ({row}) ((delete {row})) :ruleset load)",
                )
            if query not in self.queries:
                self.queries[query] = len(self.forms)
                action = f"(Match{width} {len(self.forms)} {nodes})"
                self.egraph.run(f"(rule ({query}) ({action}) :ruleset match)")
                self.forms.append([])
            self.forms[self.queries[query]].append(form)

    def _would_exceed(self, most: int) -> bool:
        """Whether a pattern could have more matches. egglog finds them all in one command that
        nothing can stop, and an e-class such as 0 = 0 + 0 = 0 * x has a power of its size."""
        equal = self.terms.equal
        joined = {term for step in self.terms.derivations for term in step[:2]}
        crowded = {x: n for x, n in Counter(map(equal.find, joined)).items() if n >= CROWDED}
        if all(n <= REGROWN * self.counted.get(x, 0) for x, n in crowded.items()):
            return False
        read = self.egraph.tables(*(f"Node{label}" for label in self.tabled))
        tables = {
            name: np.array(rows or np.zeros((0, 3 + WIDEST)), int) for name, rows in read.items()
        }
        bound = 0.0
        for form, *_ in self.forms:
            own = [tables[f"Node{self.labels[x]}"] for x in _labels(form.pattern)]
            bound = max(bound, _embeddings(form.pattern, own, len(self.terms.nodes)))
        self.counted = crowded if 4 * bound <= most else {}
        return bound > most

    def _match(self) -> None:
        if not self.egraph.step("match"):
            return
        names = [f"Match{width}" for width in self.widths]
        # Reading the whole e-graph costs 3 us a term, and one table 250 us and 15 us a row.
        if 3 * len(self.terms.nodes) < sum(250 + 15 * self.egraph.size(name) for name in names):
            rows = {row[:-1] for table in self.egraph.tables(*names).values() for row in table}
        else:
            rows = {row for name in names for row in self.egraph.rows(name)}
        for row in sorted(rows - self.seen):
            for form in self.forms[row[0]]:
                self.pending[form.rule].append((form, row[1:]))
        self.seen |= rows

    def _apply(self, form: RulePattern, match: tuple[int, ...], picky: bool) -> None:
        terms, rule = self.terms, form.rule
        root = match[0] >> 1
        if not self.subsumed.isdisjoint(match):
            return
        if rule.fusing and not self.fusing.isdisjoint(terms.nodes[root].origin.rules):
            return  # or blocks would be cut into blocks
        heads, given = [], []
        bound: dict[str, int] = {}
        for term, seen in zip(form.pattern.terms, match, strict=True):
            head, operands = terms.nodes[seen >> 1][:2]
            if seen & 1:
                head, operands = head.mirror, operands[::-1]  # type: ignore[assignment]
            heads.append(head)
            for wanted, operand in zip(term.operands, operands, strict=True):
                found = (
                    match[wanted] >> 1
                    if isinstance(wanted, int)
                    else bound.setdefault(wanted, operand)
                )
                if found != operand:
                    given.append((found, operand))
        values = [bound[name] for name in form.pattern.leaves]
        leaves = [terms.nodes[i].facts for i in values]
        reply, tally = self.answers.to(form, heads, leaves), self.tallies[rule.name]
        tally.matched += 1
        if reply is None:
            return
        if (
            rule.checked
            and reply.steps
            and self._passed_over(form, match, heads, leaves, reply.steps, picky)
        ):
            return
        if rule.checked:  # the result is checked anyway, so any equal operand will do
            values = list(map(terms.equal.find, values))
        earlier = (name for seen in match for name in terms.nodes[seen >> 1].origin.rules)
        rules = tuple(dict.fromkeys((*earlier, rule.name)))
        origin = terms.nodes[root].origin._replace(rules=rules)
        matched = [seen >> 1 for seen in match]
        if reply.steps is None:
            loaded = self.loaded.load_right_side(reply.program, values, origin, matched)
            if loaded is None:
                tally.cause = "its right side may fail where the program does not"
                return
            result = loaded
        else:
            for head, places in reply.steps:
                result = terms.add(head, tuple([values[i] for i in places]), origin)
                values.append(terms.equal.find(result) if rule.checked else result)
            result = result if reply.steps else values[reply.result]
        tally.applied += 1
        self.loaded.note_form(matched, result)
        terms.equate(Derivation(root, result, rule, tuple(given)))
        if rule.subsumes and not given and result != root:
            self.subsumed |= {2 * root, 2 * root + 1}

    def _passed_over(
        self,
        form: RulePattern,
        match: tuple[int, ...],
        heads: Sequence[Head],
        leaves: Sequence[Facts],
        steps: Steps,
        picky: bool,
    ) -> bool:
        """Whether a reordering is dropped for its price, or if `picky` is left for later."""
        nodes, rule = self.terms.nodes, form.rule
        crowded = len(nodes) > 2 * self.written + ROOMY
        if any(leaf.steady or (leaf.known and not crowded) for leaf in leaves):
            return False  # what is folded or leaves a loop costs less than its price
        old, new = sum(map(self.price, heads)), sum(self.price(head) for head, _ in steps)
        if picky and 0.9 * old <= new <= STEEPEST * old:
            self.postponed.append((form, match))
            return True
        dropped = new > STEEPEST * old and len(nodes) > self.written + ROOMY // 4
        if crowded:  # but all the orders of a plain chain are tried, since any may lead to the best
            earlier = {name for seen in match for name in nodes[seen >> 1].origin.rules}
            dropped |= old < TRIFLE or not (picky or earlier <= {rule.name, *self.plain})
        self.tallies[rule.name].applied += dropped
        self.gained |= new < 0.9 * old and not dropped
        return dropped
