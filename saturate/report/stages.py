"""The stages between a program and its machine code, as text."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator

from saturate.ir.program import Op, Var
from saturate.ir.text.printer import Printer
from saturate.plan.plan import Kernel, Plan
from saturate.report import units


class PlanPrinter(Printer):
    """Gives each value of a plan one name, for all the views of it."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.code([plan.program])
        self.names = {var: f"%{label}" for var, label in self._vars.of.items()}
        self.numbers = {kernel: at for at, (kernel, _) in enumerate(plan.kernels(), 1)}

    def _definition(self, var: Var) -> str:
        if var in self._vars.of:
            return f"{self._use(var)}: {self._type(var.type)}"
        return super()._definition(var)

    def op(self, op: Op) -> str:
        return self._op(op)

    def title(self, kernel: Kernel) -> str:
        results = ", ".join(map(self._definition, kernel.results))
        return f"kernel {self.numbers[kernel]} -> {results}  # {units.seconds(kernel.seconds)}"

    def each_kernel(self, body: Callable[[Kernel], str]) -> str:
        return "\n\n".join(
            f"{self.title(kernel)}\n{textwrap.indent(body(kernel), '  ')}"
            for kernel in self.numbers
        )

    def members(self, kernel: Kernel) -> str:
        forms = kernel.pattern.forms
        return "\n".join(
            f"{forms[op.result].name.lower():<8}{self._op(op)}" for op in kernel.pattern.ops
        )

    def steps(self, plan: Plan, keyword: str = "plan") -> Iterator[str]:
        program = plan.program
        yield f"{keyword} {program.name}({', '.join(map(self._definition, program.inputs))})"
        for step in plan.steps:
            if isinstance(step, Kernel):
                lines, inner = [self.title(step)], self.members(step).split("\n")
            else:
                lines = [self._op(step.op)]
                inner = [line for region in step.regions for line in self.steps(region, "region")]
            yield from (f"  {line}" for line in (*lines, *(f"  {line}" for line in inner)))
        yield f"  return {', '.join(map(self._use, program.outputs))}"
