"""The extracted options as a program again, in the written order as far as they allow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from saturate.ir.passes.dead_code import without_idle_binds
from saturate.ir.program import Attrs, Op, Program, Var
from saturate.search.egraphs.terms import DONE, RESULT
from saturate.search.extract.choices import Choices, Option
from saturate.search.extract.self_checks import Checks

CHECK = "self_check"  # among the `rules` of the ops that test a value

# The ops that stand for one that has regions.
Nested = Callable[[Op, Op], Sequence[Op]]


class _Ops:
    """A list of ops under construction, and the variables that hold each slot."""

    def __init__(
        self, choices: Choices, values: dict[int, tuple[Var, ...]], nested: Nested
    ) -> None:
        self.nodes, self.values, self.nested = choices.nodes, values, nested
        self.ops: list[Op] = []

    def add(self, slot: int, option: Option) -> None:
        if option.term is None:
            self.values[slot] = self.values[option.operands[0]]
            return
        head, _, origin, *_ = self.nodes[option.term]
        if head.name == DONE:
            self.values[slot] = ()
            return
        if head.name == RESULT:
            self.values[slot] = (self.values[option.operands[0]][head.attrs["index"]],)
            return
        operands = tuple([self.values[x][0] for x in option.operands])
        results = self.values[slot] = tuple(map(Var, head.results))
        regions = head.op.regions if head.op else ()
        op = Op(head.name, operands, results, head.attrs, regions, origin.source, origin.rules)
        self.ops += self.nested(head.op, op) if head.op and regions else [op]


class _Emitter(_Ops):
    def __init__(self, choices: Choices, chosen: Mapping[int, Option], nested: Nested) -> None:
        loaded = choices.loaded
        inputs = zip(loaded.inputs, loaded.program.inputs, strict=True)
        super().__init__(choices, {choices.slot[term]: (var,) for term, var in inputs}, nested)
        self.choices, self.chosen, self.checks = choices, chosen, Checks(choices, chosen)
        self.tests: dict[object, Var] = {}  # checks share the norms of an array
        self.readers: dict[int, list[int]] = {}
        for slot in sorted(chosen):
            for operand in chosen[slot].operands:
                self.readers.setdefault(operand, []).append(slot)

    def _name(self, slot: int) -> str:
        term = self.chosen[slot].term
        return "view" if term is None else self.nodes[term].head.name

    def emit(self, root: int) -> None:
        stack = [root]
        while stack:
            slot = stack[-1]
            if slot in self.values:
                stack.pop()
            elif missing := [x for x in self.chosen[slot].needs if x not in self.values]:
                stack += reversed(missing)
            else:
                if self._name(slot) in ("update", "put"):
                    self._read_first(self.chosen[slot].operands[0])
                self._compute(stack.pop())

    def _read_first(self, base: int) -> None:
        """Emit the readers of an array that are ready, before it is overwritten in place."""
        stack = list(self.readers.pop(base, ()))
        while stack:
            slot = stack.pop()
            term, name = self.chosen[slot].term, self._name(slot)
            movable = term is None or self.nodes[term].head.pure
            if not movable or name in ("update", "put"):
                continue
            if slot not in self.values and all(x in self.values for x in self.chosen[slot].needs):
                self._compute(slot)
            if slot in self.values and name in ("view", "pad"):
                stack += self.readers.get(slot, ())

    def _compute(self, slot: int) -> None:
        self.add(slot, self.chosen[slot])
        if slot in self.checks.marked:
            self._check(slot)

    def _check(self, slot: int) -> None:
        check, (value,) = self.checks.check(slot, self.values), self.values[slot]
        source, term = self.nodes[slot].origin.source, self.chosen[slot].term
        test, tested = check.test, [self.values[x][0] for x in check.tested]
        copies = dict(zip(test.inputs, tested, strict=True))
        for op in test.ops:
            operands = tuple(copies[var] for var in op.operands)
            if (signature := (op.name, op.attrs, operands)) not in self.tests:
                result = self.tests[signature] = Var(op.result.type)
                self.ops.append(Op(op.name, operands, (result,), op.attrs, (), source, (CHECK,)))
            copies[op.result] = self.tests[signature]

        outer = [var for x in check.operands for var in self.values[x]]
        inner = {x: tuple(Var(var.type) for var in self.values[x]) for x in check.operands}
        inputs = tuple(var for each in inner.values() for var in each)
        region = _Ops(self.choices, inner, lambda written, op: [op])
        for x in check.written:
            region.add(x, self.choices.options[x][0])
        written = Program(inputs, tuple(region.ops), region.values[slot], "written")

        self.values[slot] = (Var(value.type),)
        operands = (copies[test.outputs[0]], value, *outer)
        rules = (CHECK, *(() if term is None else self.nodes[term].origin.rules))
        self.ops.append(Op("redo", operands, self.values[slot], Attrs(), (written,), source, rules))


def emit(choices: Choices, chosen: Mapping[int, Option], nested: Nested) -> Program:
    """`nested(written, op)` gives the ops for `op`, which is a `written` op that has regions."""
    emitter = _Emitter(choices, chosen, nested)
    for slot in sorted(chosen):
        emitter.emit(slot)
    outputs = tuple(emitter.values[choices.slot[term]][0] for term in choices.loaded.outputs)
    program = choices.loaded.program.replace(ops=tuple(emitter.ops), outputs=outputs, gradients=())
    return without_idle_binds(program)
