"""Saturates the fusion rules, to learn which forms each value of a program may take."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from saturate.ir.program import Kind, Op, Program, Var
from saturate.plan.tracker import Form
from saturate.rewrites.fusion import FUSION_RULES
from saturate.search.egraphs.session import EGraph

Forms = dict[Var, dict[Form, frozenset[str]]]  # the legal forms, each with the rules that give it

# (Edge edge producer-kind consumer-kind) loads an edge that a consumer reads element by element.
# Its e-class starts as the read of a stored value, and each rule adds an equal way to get it.
_DECLARATIONS = (
    "(datatype Read (Stored i64) (Staged i64) (Inlined i64))",
    "(relation Edge (i64 i64 i64))",
    "(relation Accepts (i64 i64))",
    "(relation Fused (i64 i64))",
    "(ruleset fuse)",
)


def compiled_regions(op: Op) -> tuple[Program, ...]:
    return () if op.definition.calls_python else op.regions


def _nested(program: Program) -> Iterator[Program]:
    yield program
    for op in program.ops:
        for region in compiled_regions(op):
            yield from _nested(region)


def legal_forms(programs: Sequence[Program], disabled: Container[str]) -> list[Forms]:
    """For each program, the forms of its values and those of its regions."""
    edges: list[tuple[int, int, int]] = []
    uses: list[dict[Var, list[int | None]]] = []
    for program in programs:
        uses.append({})
        for region in _nested(program):
            kinds = {var: op.kind for op in region.ops for var in op.results}
            for op in region.ops:
                for at, var in enumerate(op.operands):
                    edge = None
                    if var in kinds and op.results and not (at == 0 and op.overwritten):
                        edge = len(edges)
                        edges.append((edge, kinds[var], kinds[op.results[0]]))
                    uses[-1].setdefault(var, []).append(edge)
            for var in region.outputs:
                uses[-1].setdefault(var, []).append(None)
    given = _saturate(edges, disabled)
    return [
        {var: _on_every_edge([given.get(edge, {}) for edge in found]) for var, found in use.items()}
        for use in uses
    ]


def _saturate(
    edges: list[tuple[int, int, int]], disabled: Container[str]
) -> dict[int | None, dict[Form, str]]:
    present = {producer for _, producer, _ in edges} - {Kind.OPAQUE}
    rules = [r for r in FUSION_RULES if r.name not in disabled and r.producer in present]
    if not rules:
        return {}
    with EGraph() as graph:
        graph.run(*_DECLARATIONS)
        for number, rule in enumerate(rules):
            graph.run(
                f"(rule ((Edge e {rule.producer:d} consumer) (Accepts {number} consumer))"
                f" ((union (Stored e) ({rule.form.name.title()} e)) (Fused e {number}))"
                " :ruleset fuse)"
            )
        graph.load("Accepts", [(n, int(k)) for n, rule in enumerate(rules) for k in rule.consumers])
        graph.load("Edge", [tuple(map(int, edge)) for edge in edges])
        while graph.step("fuse"):
            pass
        fused = graph.rows("Fused")
    given: dict[int | None, dict[Form, str]] = {}
    for edge, number in fused:
        given.setdefault(edge, {})[rules[number].form] = rules[number].name
    return given


def _on_every_edge(edges: list[dict[Form, str]]) -> dict[Form, frozenset[str]]:
    return {
        form: frozenset(edge[form] for edge in edges)
        for form in edges[0]
        if all(form in edge for edge in edges)
    }
