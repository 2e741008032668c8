"""The state of one trace: what it has read, and the choices that it was started with."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from saturate.calls.guards import Equal, Guard, Is, OfType, Read, Same, renumbered, same_value
from saturate.calls.room import Room
from saturate.frontend.state.aliases import Aliases
from saturate.ir.builder import Builder
from saturate.ir.errors import Obstacle, Source, UnsupportedError
from saturate.ir.expr import Expr, Size, Symbol

Path = Hashable  # names a read in a way that holds from one trace to the next

MAX_OPS = 100_000
# Each read is repeated on every call, so beyond this many a call would gain nothing.
_MAX_READS = 50_000

# A condition on scalar arguments is checked on each call, unless it takes more steps than this.
_MAX_STEPS = 32
# A frugal trace may make this many ops, and this many more for each line that it runs. Beyond that
# it is unrolling, and compiling an op takes as long as NumPy takes to run it a thousand times.
_FREE_OPS, _OPS_A_LINE = 1000, 100
_TURNS_AN_OP = 20  # how many branches and trips take as long to trace as one op

_OPS_AN_ITEM = 3  # how many ops take as long to compile as one input, output or joined item
_OPS_A_FORK = 10  # how many ops take as long to trace and compile as one branch on data


class Retrace(BaseException):
    """The choices have changed, so the trace starts again. User code cannot catch this."""


@dataclass
class TraceChoices:
    """What earlier attempts at one trace have found out."""

    pinned: set[Path] = field(default_factory=set)  # scalars to take as constants
    loops: dict[Hashable, bool] = field(default_factory=dict)  # whether a loop is a region
    failures: dict[Hashable, Any] = field(default_factory=dict)  # why a loop is no region
    static: set[Hashable] = field(default_factory=set)  # `while` loops that are only long
    outer: set[Hashable] = field(default_factory=set)  # short loops around too many others
    appended: dict[Path, bool] = field(default_factory=dict)  # whether a list is only added to
    speculate: bool = False  # whether an arm that cannot be traced is assumed not to be taken
    growing: set[Hashable] = field(default_factory=set)  # what makes lists of run-time length
    unrewritten: bool = False  # whether some code may test for None without our knowing
    unroll: bool = False  # whether loops that can be unrolled are
    shared: dict[Path, tuple[int, int, int]] = field(default_factory=dict)  # see `Inputs`

    def maker(self, site: Hashable) -> Hashable:
        """The name in `growing` of what makes a list at a site.

        Loops that were regions may since have been unrolled, and can then use Python's own list.
        """
        return site, self.unroll, len(self.failures)


@dataclass
class ObservedSizes:
    """What the traces of one function have seen: shapes and scalars, and which have changed.

    If it is `frugal`, Python can run what is refused, so traces give up on what will not pay.
    """

    last: dict[Path, Any] = field(default_factory=dict)
    varying: set[Path] = field(default_factory=set)
    frugal: bool = False
    most_values: int = 6
    shows_order: bool = False  # Python may look at the order of a result's axes in memory
    serving: bool = False  # more calls will follow, so a model's open sizes are taken to change
    values: dict[Path, set[Hashable]] = field(default_factory=dict)  # that programs were made for

    def keeps_changing(self, path: Path, value: Hashable) -> bool:
        """Whether enough programs have been made for other values of this."""
        known = self.values.setdefault(path, set())
        if len(known) < self.most_values:
            known.add(value)
        return self.frugal and value not in known

    @property
    def is_exhausted(self) -> bool:
        """Whether something has changed as often as it may."""
        return any(len(known) >= self.most_values for known in self.values.values())

    def varies(self, path: Path, value: Any) -> bool:
        if not same_value(self.last.setdefault(path, value), value):
            self.varying.add(path)
        return path in self.varying


class GuardedScalar(NamedTuple):
    """A scalar that follows from scalar arguments alone: `fn(*parts)`, or else one read."""

    example: Any  # its value in the call being traced
    reads: frozenset[int]
    fn: Callable[..., Any] | None = None
    parts: tuple[GuardedScalar, ...] = ()
    steps: int = 0

    @staticmethod
    def of(example: Any, fn: Callable[..., Any], parts: Iterable[GuardedScalar]) -> GuardedScalar:
        parts = tuple(parts)
        reads = frozenset().union(*(part.reads for part in parts))
        steps = 1 + sum(part.steps for part in parts)
        return GuardedScalar(
            example, reads, fn, parts if steps <= _MAX_STEPS else (), min(steps, 1 << 20)
        )


class Trail(NamedTuple):
    """If a loop made a list longer than it was `before`, what its arrays are to that list."""

    last: Any  # the one that is the last item, or None
    fresh: tuple[Any, ...]  # those that are no item
    before: Size


class EnvironmentView(Protocol):
    """What the earlier parts of the front end ask of `python/environment.py`."""

    names: dict[int, str]
    reads: dict[int, int]

    def adopt(self, read: int) -> Any: ...
    def held(self, thing: Any) -> Any: ...
    def items(self, read: int) -> tuple[Any, ...]: ...
    def read_of(self, x: Any) -> int | None: ...
    def growable(self, items: Any, site: Hashable) -> Any: ...
    def original(self, x: Any) -> Any: ...
    def identical(self, a: Any, b: Any) -> bool: ...
    def library_attribute(self, owner: Any, name: str) -> Any: ...
    def bound(self, x: Any) -> Any: ...
    def will_set(self, proxy: Any, name: str) -> None: ...
    def has_grown(self, items: list[Any]) -> None: ...


class InputsView(Protocol):
    """What they ask of `inputs.py`."""

    @property
    def any_sharded(self) -> bool: ...
    def generator(self, read: int, source: str) -> Any: ...
    def is_given(self, array: Any) -> bool: ...
    def may_write(self, read: int) -> bool: ...
    def size_given_by(self, read: int) -> Expr | None: ...


class Recording:
    """One attempt at tracing a call.

    Without `guarded` there is no later call to check, so captured arrays become constants.
    """

    environment: EnvironmentView
    inputs: InputsView

    def __init__(
        self, builder: Builder, choices: TraceChoices, history: ObservedSizes | None, guarded: bool
    ) -> None:
        self.builder, self.choices, self.history, self.guarded = builder, choices, history, guarded
        self.reads = [Read("args", 0, None), Read("kwargs", 0, None)]
        self.seen: list[Any] = [(), {}]
        self.paths: list[Path] = ["args", "kwargs"]
        self.numbers: dict[Path, int] = {}
        self.pinned: set[int] = set()
        self.varying: set[int] = set()
        self.counts: dict[Symbol, frozenset[int]] = {}  # symbols that stand for arguments
        self.optional_regions = False  # whether a loop that could be unrolled is a region
        self.unrolling: list[tuple[Hashable, int]] = []  # the loops around, with their trips
        self.frugal = bool(history and history.frugal)
        self.most_ops = _FREE_OPS if self.frugal else MAX_OPS
        self.is_piece = False
        self.statement = 0  # of a piece, the one that is being traced
        self.turns = 0  # the branches and trips that have been traced
        self.arms: list[Hashable] = []  # the code of the arms that are being traced
        self.refused_arm = False  # whether an arm on a condition on data could not be traced
        self.unlikely: list[UnsupportedError] = []  # why some arms are assumed not to be taken
        self.outliving: list[Any] = []  # the places and slots that the caller can see
        self.snapshots: weakref.WeakSet[Any] = weakref.WeakSet()  # those in use
        self.list_sites: dict[int, tuple[Any, Hashable]] = {}  # by `id`: a list, and its maker
        self.listed: dict[int, Any] = {}  # by `id`: containers in lists of run-time length
        self.trails: dict[Any, Trail] = {}  # by the rows that a loop left in a list
        self.picked: set[int] = set()  # the `id`s of the copies that were read by position
        self.loop_states: list[Any] = []  # the snapshots from before the loops around
        self.last_found: tuple[Any, Any] = None, None  # a dict, and a key that is data
        self.aliases = Aliases()
        self.iterated: list[Any] = []  # what the unrolled loops around are running over
        self.room: Room | None = None
        self.final_checks: list[Callable[[], None]] = []  # each may refuse the finished trace
        self.nullable = False  # whether a value is None on only some paths
        self.mixed = False  # whether paths have met with numbers of different types
        self.refusal: UnsupportedError | None = None  # kept in case the user's code catches it
        self.numpy_error: Exception | None = None  # one that NumPy itself would raise

    def read(self, kind: str, parent: int, key: Any) -> tuple[int, Any]:
        """The number and the object of a read, which is made only once."""
        name = (type(key), key) if kind == "apply" or type(key) in (int, str) else id(key)
        path: Any = (kind, self.paths[parent] if kind not in ("object", "apply") else None, name)
        if path not in self.numbers:
            if len(self.reads) > _MAX_READS:
                raise refusal(f"the function reads more than {_MAX_READS} objects")
            self.seen.append(Read(kind, parent, key).fetch(self.seen))
            self.numbers[path] = len(self.reads)
            self.reads.append(Read(kind, parent, key))
            self.paths.append(path)
        return self.numbers[path], self.seen[self.numbers[path]]

    def allow_for(self, lines: int) -> None:
        """The trace has come to a function of this length."""
        self.most_ops = min(self.most_ops + _OPS_A_LINE * lines, MAX_OPS)

    def spend(self, ops: int = 0) -> None:
        """Count a branch or a trip, and refuse a trace that has outgrown its source."""
        self.turns += 1
        if ops > self.most_ops or self.turns > _TURNS_AN_OP * self.most_ops:
            cause = f"unrolled, the program has more than {self.most_ops} operations"
            raise refusal(cause, None, Obstacle.TOO_LONG, "loop over a range or an array")

    def handles(self, items: int) -> None:
        """Refuse a trace that takes, joins or gives a long list item by item, even in few ops."""
        if items > (most := self.most_ops // _OPS_AN_ITEM):
            cause = f"the program would handle more than {most} separate numbers and arrays"
            raise refusal(cause, None, Obstacle.TOO_LONG, "keep them in one array")

    def forks(self, recursive: bool) -> None:
        """Count a branch on data. Unrolling loops or calls is not worth hundreds of them."""
        if self.frugal and (recursive or self.choices.unroll):
            self.turns += _TURNS_AN_OP * _OPS_A_FORK

    def outlives(self, thing: Any) -> None:
        """Note a place or a slot that the caller can see. Any code may reach it by a global."""
        self.outliving.append(thing)
        for snapshot in self.snapshots:
            snapshot.add([thing])

    def hold(self, thing: Any) -> int:
        return self.read("object", 0, thing)[0]

    def guard(self, read: int, guard: Guard) -> None:
        if self.reads[read].kind != "object" or not isinstance(guard, Is | OfType | Same):
            self.reads[read] = self.reads[read]._replace(guard=guard)

    def include(self, other: Recording) -> None:
        """Make every later call pass the guards of another trace, which had no arguments."""
        by = len(self.reads) - 2
        self.reads += [renumbered(read, by) for read in other.reads[2:]]
        self.seen += other.seen[2:]
        self.paths += [(by, path) for path in other.paths[2:]]

    def is_argument(self, read: int) -> bool:
        """Whether it was passed in, perhaps inside tuples, lists and dicts."""
        while self.reads[read].kind == "item":
            read = self.reads[read].parent
        return read < 2

    def pin(self, term: GuardedScalar) -> Any:
        """The term's value, which every later call must give too."""
        for read in term.reads - self.pinned:
            if self.history and self.history.keeps_changing(
                self.paths[read], repr(self.seen[read])
            ):
                name = self.environment.names.get(read, "a number")
                raise refusal(
                    f"Python needs the value of {name}, which keeps changing",
                    None,
                    Obstacle.CHANGING,
                )
            self.pinned.add(read)
            self.guard(read, Equal(self.seen[read]))
        return term.example

    def decide(self, term: GuardedScalar) -> bool:
        """The term's truth, which every later call must give too."""
        if term.reads <= self.pinned or term.steps > _MAX_STEPS or not self.guarded:
            return bool(self.pin(term))
        return self.assume(bool, self._number(term))

    def assume(self, fn: Callable[..., Any], *reads: int) -> Any:
        """`fn` of some reads' objects, which every later call must give too."""
        read, result = self.read("apply", 0, (fn, *reads))
        self.guard(read, Equal(result))
        return result

    def _number(self, term: GuardedScalar) -> int:
        if term.fn is not None:
            return self.read("apply", 0, (term.fn, *map(self._number, term.parts)))[0]
        return min(term.reads) if term.reads else self.hold(term.example)

    def specialize(self, symbols: Iterable[Any]) -> None:
        """Start again with the arguments behind these symbols as constants, unless they vary."""
        reads = {read for symbol in symbols for read in self.counts.get(symbol, ())}
        if paths := {self.paths[read] for read in reads - self.varying} - self.choices.pinned:
            self.choices.pinned |= paths
            raise Retrace


RECORDING: ContextVar[Recording | None] = ContextVar("recording", default=None)


def recording() -> Recording:
    found = RECORDING.get()
    if found is None:
        raise UnsupportedError("a traced array was used outside the call that made it")
    return found


def refusal(
    cause: str,
    source: Source | None = None,
    kind: Obstacle = Obstacle.FEATURE,
    instead: str | None = None,
) -> UnsupportedError:
    """An error that ends the trace even if the user's code catches it."""
    error = UnsupportedError(cause, source, kind, instead)
    if found := RECORDING.get():
        found.refusal = found.refusal or error
    return error
