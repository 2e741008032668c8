"""Saturates the fusion rules, and reads from the e-classes which forms each value may take."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from saturate.ir.index import stays_simple
from saturate.ir.program import Attrs, Kind, Op, Program, Var
from saturate.plan.tracker import Form
from saturate.rewrites.fusion import DECLARATIONS, FORM_RULES, FUSION_RULES
from saturate.search.egraphs.session import EGraph
from saturate.search.egraphs.terms import INPUT, Origin, Terms

Forms = dict[Var, dict[Form, frozenset[str]]]  # the legal forms, each with the rules that give it
Edge = tuple[int, int]  # the terms of a consumer and of its operand


def compiled_regions(op: Op) -> tuple[Program, ...]:
    return () if op.definition.calls_python else op.regions


def _nested(program: Program) -> Iterator[Program]:
    yield program
    for op in program.ops:
        for region in compiled_regions(op):
            yield from _nested(region)


def forms_alone(programs: Sequence[Program], disabled: Container[str]) -> Forms:
    """For programs that have had no search of their algebra, and for their regions."""
    regions = [region for program in programs for region in _nested(program)]
    with EGraph() as egraph:
        return legal_forms(regions, Terms(False), {}, egraph, disabled)


class _Edges:
    """The terms of some programs, and the edges along which each value is read."""

    def __init__(self, terms: Terms, known: dict[Var, int]) -> None:
        self.terms, self.numbers = terms, dict(known)
        self.kinds: dict[int, Kind] = {}
        self.simple: dict[Edge, bool] = {}
        self.uses: dict[Var, list[Edge | None]] = {}  # None: it must be in memory

    def _term(self, var: Var) -> int:
        """What no loop nest computes is a leaf."""
        if var not in self.numbers:
            head = self.terms.unique(INPUT, Attrs(), (), (var.type,))
            self.numbers[var] = self.terms.add(head, (), Origin(-1))
        return self.numbers[var]

    def add(self, program: Program) -> None:
        makers: dict[Var, Op] = {}
        for op in program.ops:
            nest = bool(op.results) and op.kind != Kind.OPAQUE
            if nest:
                operands, makers[op.result] = tuple(map(self._term, op.operands)), op
                term = self.terms.add(self.terms.head_of(op), operands, Origin(-1), fold=False)
                self.numbers[op.result], self.kinds[term] = term, op.kind
            for at, var in enumerate(op.operands):
                edge = None
                fuses = var in makers and makers[var].name != "boundary"
                if nest and fuses and not (at == 0 and op.overwritten):
                    edge = term, self.numbers[var]
                    maps = [x.attrs["map"].index for x in (makers[var], op) if "map" in x.attrs]
                    self.simple[edge] = len(maps) < 2 or bool(op.overwritten) or stays_simple(*maps)
                self.uses.setdefault(var, []).append(edge)
        for var in program.outputs:
            self.uses.setdefault(var, []).append(None)


def legal_forms(
    programs: Sequence[Program],
    terms: Terms,
    inputs: dict[Var, int],
    egraph: EGraph,
    disabled: Container[str],
) -> Forms:
    """The forms of the values of programs that were extracted from these terms."""
    edges = _Edges(terms, inputs)
    for program in programs:
        edges.add(program)
    given = _saturate(edges, egraph, disabled) if edges.simple else {}
    return {
        var: _on_every_edge([given.get(edge, {}) if edge else {} for edge in found])
        for var, found in edges.uses.items()
    }


def _saturate(
    edges: _Edges, egraph: EGraph, disabled: Container[str]
) -> dict[Edge, dict[Form, str]]:
    present = {edges.kinds[producer] for _, producer in edges.simple}
    makers = [rule for rule in FORM_RULES if present & {*rule.kinds}]
    rules = [rule for rule in FUSION_RULES if rule.producer in present]
    egraph.run(*DECLARATIONS)
    for each in makers, rules:
        egraph.run(*(r.text(k) for k, r in enumerate(each) if r.name not in disabled))  # type: ignore[attr-defined]
    egraph.load("Kind", [(term, int(kind)) for term, kind in edges.kinds.items()])
    egraph.load("Edge", edges.simple)
    egraph.load("SimpleEdge", [edge for edge, simple in edges.simple.items() if simple])
    egraph.run("(run-schedule (saturate (run fuse)))")
    tables = egraph.tables("Read", "Fused")
    reads = {eclass: (consumer, producer) for consumer, producer, eclass in tables["Read"]}
    given: dict[Edge, dict[Form, str]] = {}
    for _, _, number, _, eclass in tables["Fused"]:
        given.setdefault(reads[eclass], {})[rules[number].form] = rules[number].name
    return given


def _on_every_edge(edges: list[dict[Form, str]]) -> dict[Form, frozenset[str]]:
    return {
        form: frozenset(edge[form] for edge in edges)
        for form in edges[0]
        if all(form in edge for edge in edges)
    }
