"""Chooses each value's form among those that the fusion rules allow.

A seed first inlines what cannot lose: views, and elementwise values that are needed once. Then
each value that is still stored is tried inlined and staged, from the outputs back, and takes the
form that costs least. Last, whole kernels are tried inside the one that reads them.
"""

from __future__ import annotations

from collections import Counter

from saturate.ir.expr import hint
from saturate.ir.index import axes, flatten, stays_simple
from saturate.ir.program import Kind, Op, Var
from saturate.plan.nests.addresses import stride
from saturate.plan.nests.nest import Index, axis_atoms, domain_of
from saturate.plan.nests.op_costs import work
from saturate.plan.plan import LONG_PROGRAM, is_reshape
from saturate.plan.tracker import Form
from saturate.search.fusion.state import MOST_INLINED, MOST_INSTRUCTIONS, FusionState, is_of_blocks

MOST_RECOMPUTED = 4  # kernels that one value may be computed in
Use = tuple[Var, Index, bool]  # a nest, the index that it needs, and whether each element once


def choose_forms(state: FusionState) -> None:
    _seed(state)
    nests: dict[Var, dict[Var, None]] = {}  # the nests that compute or read each value
    kernels: dict[Var, dict[Var, None]] = {}  # the roots of the kernels that hold each nest
    pinned: set[Var] = set()
    for op in reversed(state.program.ops):
        if not op.results or state.kind[op.results[0]] == Kind.OPAQUE:
            continue
        var = op.result
        readers = nests.get(var, {})
        users = {root: None for nest in readers for root in kernels[nest]}
        if var in pinned:
            state.set_form(var, Form.STORED)
            for nest in readers:
                state.nests.pop(nest, None)
            state.stored_because[var] = "its memory is used under another shape"
        elif state.shares_a_pass(op):
            pinned.add(var)
            state.stored_because[var] = "it shares a pass over memory with another value"
        elif state.forms[var] == Form.STORED:
            _choose(state, var, list(readers), list(users))
        if state.forms[var] == Form.STORED and is_reshape(op):
            pinned.add(op.operands[0])
        kernels[var] = {var: None} if state.forms[var] == Form.STORED else users
        owners = readers if state.forms[var] == Form.INLINED else {var: None}
        for operand in op.operands:
            nests.setdefault(operand, {}).update(owners)
    _join_kernels(state, nests, pinned)


def _join_kernels(state: FusionState, nests: dict[Var, dict[Var, None]], pinned: set[Var]) -> None:
    """Each value was judged with its producers still stored. Now try it with its whole kernel."""
    kernels: dict[Var, dict[Var, None]] = {}
    for op in reversed(state.program.ops):
        var = op.results[0] if op.results else None
        if var is None or state.kind[var] == Kind.OPAQUE or state.forms[var] == Form.INLINED:
            continue
        users = {root: None for nest in nests.get(var, ()) for root in kernels[nest]}
        legal = Form.STAGED in state.legal.get(var, {}) and var not in pinned
        if legal and state.is_kernel(var) and len(users) == 1 and state.is_kernel(*users):
            (user,) = users
            apart = state.seconds(user) + state.seconds(var)
            state.set_form(var, Form.STAGED)
            if state.seconds(user) >= apart:
                state.set_form(var, Form.STORED)
        kernels[var] = {var: None} if state.forms[var] == Form.STORED else users


def _seed(state: FusionState) -> None:
    uses: dict[Var, dict[Use, None]] = {}
    instructions: Counter[Var] = Counter()
    inlined: Counter[Var] = Counter()
    pinned: set[Var] = set()
    for op in reversed(state.program.ops):
        if not op.results or state.kind[op.results[0]] == Kind.OPAQUE:
            continue
        var, found = op.result, list(uses.pop(op.result, ()))
        size = 1 + len(op.operands)
        if op.definition.elementwise:
            dtypes = tuple(operand.type.dtype for operand in op.operands)
            size = work(op.name, dtypes, op.attrs).instructions
        if op.name == "constant":  # also where some other use needs it stored
            if _sets_a_layer_apart(state, op):
                state.legal[var] = {}
                continue
            if Form.INLINED in state.legal.get(var, {}):
                state.forms[var] = Form.INLINED
            state.inlined[var] = op
            continue
        fits = all(
            inlined[nest] < MOST_INLINED * 3 // 4
            and instructions[nest] + size < MOST_INSTRUCTIONS * 0.8
            for nest, _, _ in found
        )
        if var not in pinned and fits and _cannot_lose(state, op, found):
            state.set_form(var, Form.INLINED)
        else:
            found = [(var, axes(domain_of(op)), True)]
            if is_reshape(op) and not state.legal.get(var):
                pinned.add(op.operands[0])
        for nest, index, once in found:
            instructions[nest] += size
            inlined[nest] += 1
            for at, operand in enumerate(op.operands):
                uses.setdefault(operand, {})[_operand_use(state, op, at, nest, index, once)] = None


def _sets_a_layer_apart(state: FusionState, constant: Op) -> bool:
    """In a long program, a float that only one array op uses is passed in. Written into the code,
    it would keep kernels that are otherwise equal from sharing theirs."""
    first, *others = state.consumers.get(constant.result) or [constant]
    alone = not others and first.name in ("add", "subtract", "multiply") and first.result.type.shape
    long = len(state.program.ops) > LONG_PROGRAM
    return bool(long and alone and constant.result.type.dtype.kind == "f")


def _operand_use(state: FusionState, op: Op, at: int, nest: Var, index: Index, once: bool) -> Use:
    operand = op.operands[at]
    if op.name == "view" or (op.name == "pad" and at == 0):
        shrinks = hint(op.result.type.size) <= hint(operand.type.size)
        return nest, op.attrs["map"].at(index), once and shrinks
    same_size = hint(operand.type.size) == hint(op.result.type.size)
    if op.definition.elementwise:
        return nest, index if operand.type.shape else (), once and same_size
    if op.name in ("contract", "contract_bytes"):
        everywhere = len(operand.type.shape) == len(index) and state.kind[nest] != Kind.PRODUCT
        return nest, (*axes(operand.type.shape), at * (len(set(op.operands)) - 1)), everywhere
    return nest, axes(operand.type.shape), op.name in ("reduce", "scan")


def _cannot_lose(state: FusionState, op: Op, uses: list[Use]) -> bool:
    var = op.result
    if Form.INLINED not in state.legal.get(var, {}):
        return False
    if any(consumer.overwritten for consumer in state.consumers[var]):
        return False
    last = max(state.position[nest] for nest, _, _ in uses)
    if any(state.overwritten_at.get(operand, last) < last for operand in op.operands):
        return False
    if "map" in op.attrs and not all(stays_simple(op.attrs["map"].index, at) for _, at, _ in uses):
        return False
    if op.name == "view" and _scrambles(op):
        return all(once for _, _, once in uses)
    if op.name in ("view", "iota"):
        return True
    if op.definition.elementwise and is_of_blocks(op):  # as a kernel, it would split the one pass
        dtypes = tuple(operand.type.dtype for operand in op.operands)
        if work(op.name, dtypes, op.attrs).instructions <= 4:
            return True
    return state.kind[var] != Kind.REDUCTION and len(uses) == 1 and uses[0][2]


def _scrambles(view: Op) -> bool:
    """Whether it has no strides, like a flattened transpose, so that reading it again is dear."""
    map = view.attrs["map"]
    address = flatten(map.index, view.operands[0].type.shape)
    return any(stride(address, axis) is None for axis in axis_atoms(axes(map.shape)))


def _choose(state: FusionState, var: Var, readers: list[Var], users: list[Var]) -> None:
    forms: list[Form] = [
        form for form in (Form.INLINED, Form.STAGED) if form in state.legal.get(var, {})
    ]
    if (cause := _why_not_fusable(state, var, forms, users)) is not None:
        state.stored_because[var] = cause
        return
    own = state.nest(var)
    reads = [read for nest in readers for read in state.nest(nest).reads if read.var is var]
    places = len(reads)
    if state.kind[var] == Kind.REDUCTION:
        # One nest, at one index, so that the sum has one order.
        fusable = places == 1 and state.nest(readers[0]).kind != "product"
    else:
        fusable = places * own.instructions <= MOST_INSTRUCTIONS
    fusable = fusable and all(stays_simple(own.indices, read.index) for read in reads)
    before = {nest: state.nest(nest) for nest in readers}
    for root in users:
        if root not in state.settled:
            state.settled[root] = state.seconds(root)
    stored = sum(state.settled[root] for root in users)
    slack = state.slack([var], stored)
    if not is_reshape(own.op):
        stored += _seconds_to_store(state, var) if len(users) > 1 else state.seconds(var)
    best, chosen, nests, fused = stored + slack, Form.STORED, before, float("inf")
    for form in forms if fusable else [form for form in forms if form != Form.INLINED]:
        state.set_form(var, form)
        for nest in readers if form == Form.INLINED else ():
            del state.nests[nest]
        tried = {root: state.seconds(root) for root in users}
        seconds = sum(tried.values())
        fused = min(fused, seconds)
        if seconds < best:
            state.settled.update(tried)
            best, chosen, nests = seconds, form, {nest: state.nest(nest) for nest in readers}
        state.nests.update(before)
    state.set_form(var, chosen)
    state.nests.update(nests)
    state.stored_because[var] = (
        "fusing it would make a kernel too large"
        if fused == float("inf")
        else "fusing it would save no time"
        if fused < 1.005 * stored
        else f"fusing it would take {fused / stored:.2f} times as long"
    )


def _seconds_to_store(state: FusionState, var: Var) -> float:
    """As the epilogue of a product that only it reads, a value is stored in that one's place.

    A product is staged in one kernel only, so to compute the value in several forgoes that.
    """
    seconds = state.seconds(var)
    for operand in dict.fromkeys(read.var for read in state.nest(var).reads):
        stages = Form.STAGED in state.legal.get(operand, {}) and state.is_kernel(operand)
        if stages and state.kind[operand] == Kind.PRODUCT and len(state.consumers[operand]) == 1:
            alone = state.seconds(operand)
            state.set_form(operand, Form.STAGED)
            seconds = min(seconds, state.seconds(var) - alone)
            state.set_form(operand, Form.STORED)
    return seconds


def _why_not_fusable(
    state: FusionState, var: Var, forms: list[Form], users: list[Var]
) -> str | None:
    if var in state.program.outputs:
        return "it is a result"
    if state.kind[var] == Kind.WRITE:
        return "it is an update of an array"
    if not forms:
        names = ", ".join(dict.fromkeys(op.name for op in state.consumers.get(var, ())))
        return f"no fusion rule applies between it and {names}"
    if not all(map(state.is_kernel, users)):
        return "its memory is used under another shape"
    cheap = state.kind[var] in (Kind.INDEXING, Kind.ELEMENTWISE)
    if len(users) > (MOST_RECOMPUTED if cheap else 1):
        return f"{len(users)} kernels read it"
    return None
