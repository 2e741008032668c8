"""A program as terms. Each composite op enters whole, and is equated with its definition."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from saturate.ir.builder import Builder, as_list, expansion
from saturate.ir.expr import Symbol
from saturate.ir.program import Attrs, Op, Program, walk
from saturate.search.egraphs.terms import DONE, INPUT, RESULT, Derivation, Origin, Terms


def _bound(program: Program) -> Iterator[Symbol]:
    """The symbols that the program's ops define, in its regions too."""
    for op in walk(program, composites=False):
        if symbol := op.binds or op.attrs.get("counter"):
            yield symbol


def _is_seen_at_once(op: Op) -> bool:
    """Whether it does what a later error cannot undo, as printing does."""
    return op.definition.effect and op.definition.host


def namer(program: Program) -> Builder:
    """A builder whose new symbols clash with none of the program's."""
    builder = Builder()
    for var in program.inputs:
        builder.input(var.type)
    builder.reserve(_bound(program))
    return builder


class Loaded:
    """The terms of a program's inputs, effects and outputs, and of the ops that bind symbols."""

    def __init__(
        self, program: Program, terms: Terms, names: Builder, loop: Op | None = None
    ) -> None:
        self.program, self.terms, self.names = program, terms, names
        self.effects: list[int] = []
        self.binders: dict[Symbol, int] = {}
        self.preceding: dict[int, int] = {}  # for each op with an effect, the effect before it
        # For each loop with checks, a term that says that they have passed. That is the effect, so
        # another form of the loop can stand in for it.
        self.completions: dict[int, int] = {}
        # The calls that may raise and need no place among the effects, each with the terms that
        # rules have made of it. One of those is not finite where the call raises, and its
        # self-check then makes the call. So a call need not be made if one of them is computed.
        self.calls: dict[int, list[int]] = {}
        self._calls_in: dict[int, list[int]] = {}  # those that a term stands for
        self._wholes: dict[int, int] = {}  # the composite op that each result is that of
        self._defers = not any(map(_is_seen_at_once, walk(program)))
        carried = len(loop.results if loop else program.inputs)
        self.inputs = [
            terms.add(
                terms.unique(INPUT, Attrs({"steady": at >= carried}), (), (var.type,)),
                (),
                Origin(-1),
            )
            for at, var in enumerate(program.inputs)
        ]
        self.outputs = self.load(program, self.inputs)
        self._defers = False
        self.roots = [*self.effects, *self.binders.values(), *self.outputs]
        self.written = terms.cone([*self.inputs, *self.roots, *self.calls])
        terms.forget_structure(self._squared_sums())

    def load(
        self,
        program: Program,
        args: Sequence[int],
        origin: Origin | None = None,
        sources: bool = False,
    ) -> list[int]:
        """The terms of the outputs of a program that is applied to `args`.

        They stem from an `origin`, but with `sources` keep their own lines.
        """
        values = dict(zip(program.inputs, args, strict=True))
        for op in program.ops:
            own = origin or Origin(len(self.terms.nodes), op.source, op.rules)
            own = own._replace(source=op.source) if op.source and sources else own
            results = self._op(op, tuple([values[var] for var in op.operands]), own)
            values.update(zip(op.results, results, strict=True))
        return [values[var] for var in program.outputs]

    def load_alternative(
        self, loop: int, program: Program, args: Sequence[int], origin: Origin
    ) -> tuple[list[int], int]:
        """The outputs of a program that may replace a loop, and the completion of its checks."""
        whole, self.effects = self.effects, [self.preceding[loop]] if loop in self.preceding else []
        outputs = self.load(program, args, origin, sources=True)
        done, self.effects = self._completion(self.effects[-1:], origin), whole
        return outputs, done

    def load_right_side(
        self, program: Program, args: Sequence[int], origin: Origin, matched: Sequence[int]
    ) -> int | None:
        """Its output, if the written program makes all its checks and its calls that may fail.

        It may also make a call in place of one that the left side has `matched`.
        """
        whole, self.effects = self.effects, []
        (output,) = self.load(program, args, origin)
        own, self.effects = self.effects, whole
        if any(term in self._calls_in for term in matched):
            own = [term for term in own if self.terms.nodes[term].head.name == "bind"]
        if own:
            made = {self._effect(term) for term in (*whole, *self.calls)}
            return output if all(self._effect(term) in made for term in own) else None
        return output

    def note_form(self, matched: Sequence[int], result: int) -> None:
        """A rule has made `result` of these terms, and it stands for the calls among them."""
        calls = [call for term in matched for call in self._calls_in.get(term, ())]
        nodes = self.terms.nodes
        while calls and nodes[result].head.name in ("view", "cast"):  # rules may bypass those
            (result,) = nodes[result].operands
        for call in calls:
            self.calls[call].append(result)
        if calls and result in self._wholes:
            self._calls_in.setdefault(self._wholes[result], []).extend(calls)

    def _effect(self, term: int) -> object:
        """What a check tests, or else the term."""
        head, operands = self.terms.nodes[term][:2]
        symbol = head.attrs["symbol"] if head.name == "bind" else None
        find = self.terms.equal.find
        return (symbol.low, symbol.high, find(operands[0])) if symbol else find(term)

    def _completion(self, after: Sequence[int], origin: Origin) -> int:
        return self.terms.add(self.terms.unique(DONE, Attrs(), (), ()), tuple(after), origin)

    def results_of(self, term: int) -> list[int]:
        head, _, origin = self.terms.nodes[term][:3]
        return [
            self.terms.add(
                self.terms.head(RESULT, Attrs({"index": i}), (), (type,)), (term,), origin
            )
            for i, type in enumerate(head.results)
        ]

    def _op(self, op: Op, operands: tuple[int, ...], origin: Origin) -> list[int]:
        terms = self.terms
        if shared := expansion(op):
            named = (f"decompose_{op.name}",) if op.definition.decompose else ()
            inner, before = origin._replace(rules=(*origin.rules, *named)), len(self.calls)
            results = self.load(self._definition(op, shared), operands, inner)
            if not op.regions:
                whole = terms.add(terms.head_of(op), operands, origin)
                self._wholes |= dict.fromkeys(results, whole)
                if len(self.calls) > before:
                    self._calls_in[whole] = list(self.calls)[before:]
                own = [whole] if len(results) == 1 else self.results_of(whole)
                for pair in zip(own, results, strict=True):
                    terms.equate(Derivation(*pair))
            return results
        term = terms.add(terms.head_of(op), operands, origin)
        if self._defers and op.has_effect and op.definition.routine:
            self.calls.setdefault(term, [])
            self._calls_in[term] = [term]
        elif op.has_effect and (op.definition.effect or term not in self.effects):
            if self.effects and self.effects[-1] < term:
                self.preceding[term] = self.effects[-1]
            if op.binds is not None:
                self.binders[op.binds] = term
            if "counter" in op.attrs:
                self.completions[term] = self._completion([term], origin)
            if not op.only_binds:
                self.effects.append(self.completions.get(term, term))
        return [term] if len(op.results) == 1 and not op.regions else self.results_of(term)

    def _definition(self, op: Op, shared: Program) -> Program:
        """The op's decomposition, with symbols of its own if it binds any."""
        if not any(_bound(shared)):
            return shared
        builder = Builder(self.names)
        builder.source = op.source
        with builder.active():
            inputs = [builder.input(var.type) for var in op.operands]
            results = (op.definition.decompose or op.definition.native)(*inputs, **op.attrs)  # type: ignore[misc]
        return builder.finish(as_list(results)).pruned()

    def _squared_sums(self) -> set[int]:
        """The sums of arrays that are squared, as in a norm, and the sums that they are made of.

        No rule expands such a square, so they are computed in full whatever else reads them.
        """
        nodes = self.terms.nodes
        found: set[int] = set()
        for term in reversed(self.written):
            head, operands = nodes[term][:2]
            twice = head.name == "multiply" and operands[0] == operands[1]
            if twice or head.name in ("square", "power") or (term in found and head.elementwise):
                found.update(x for x in operands if nodes[x].facts.additive)
        return found
