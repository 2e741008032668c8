"""Chooses one option for each slot, so that the whole program is cheap and has no cycle.

Each value's price is first split among its users, which finds the best order of a whole chain at
once. A local search then corrects that with exact prices, in which a shared value is paid once.
A second start splits no price. It finds where all of a value's users gain by leaving it together,
as for the same value in another layout, which none would pay for alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from saturate.search.extract.choices import Option

ROUNDS = 3  # of relaxation within a cycle, and of local search


def components(options: Mapping[int, Sequence[Option]]) -> Iterator[list[int]]:
    """The strongly connected components, each after those that it needs (Gabow's algorithm)."""
    index: dict[int, int] = {}  # a slot's place on the path, or -1 once its component is out
    path: list[int] = []
    starts: list[int] = []
    work: list[tuple[int, Iterator[int]]] = [(-1, iter(sorted(options)))]
    while work:
        for slot in work[-1][1]:
            if slot not in index:
                index[slot] = len(path)
                starts.append(len(path))
                path.append(slot)
                work.append((slot, iter([x for option in options[slot] for x in option.needs])))
                break
            while 0 <= index[slot] < starts[-1]:
                starts.pop()
        else:
            slot, _ = work.pop()
            if work and starts[-1] == index[slot]:
                component = path[starts.pop() :]
                del path[index[slot] :]
                index.update(dict.fromkeys(component, -1))
                yield sorted(component)


class Selection:
    """An option for each slot, and how many of the options in use need each slot."""

    def __init__(self, options: Mapping[int, Sequence[Option]], roots: Sequence[int]) -> None:
        self.options, self.roots = options, roots
        self.components = list(components(options))
        self.cycles = {slot: part for part in self.components if len(part) > 1 for slot in part}
        self.restart({slot: each[0] for slot, each in options.items()})

    def restart(self, chosen: dict[int, Option]) -> None:
        self.chosen, self.uses = chosen, dict.fromkeys(chosen, 0)
        self.total = self._count(self.roots, 1)

    def _count(self, slots: Iterable[int], step: int) -> float:
        """Add or take away a use of each slot. The price of those that this starts or stops."""
        stack, total, uses, edge = list(slots), 0.0, self.uses, int(step > 0)
        while stack:
            slot = stack.pop()
            uses[slot] += step
            if uses[slot] == edge:
                option = self.chosen[slot]
                total += option.price
                stack += option.needs
        return total

    def _closes_cycle(self, slot: int, option: Option) -> bool:
        component, seen = self.cycles.get(slot), set(self.chosen[slot].needs)  # none leads back
        stack = list(option.needs) if component else []
        while stack:
            if (other := stack.pop()) == slot:
                return True
            if other not in seen and self.cycles.get(other) is component:
                seen.add(other)
                stack += self.chosen[other].needs
        return False

    def _switch(self, slot: int, option: Option) -> float:
        """Change the option of a slot that is in use. How much dearer the program becomes."""
        old, self.chosen[slot] = self.chosen[slot], option
        return option.price + self._count(option.needs, 1) - old.price - self._count(old.needs, -1)

    def share_prices(self, keep_used: bool, split: bool = True) -> None:
        """Choose from the inputs up. With `keep_used`, what is in use stays, and is free."""
        share = dict.fromkeys(self.options, 0.0)
        outputs, chosen = set(self.roots), self.chosen

        def cost(option: Option) -> float:
            return option.price + sum([share[x] for x in set(option.operands)])

        def share_of(slot: int) -> float:
            return cost(chosen[slot]) / max(chosen[slot].readers, split * self.uses[slot])

        for component in self.components:
            free = [x for x in component if not (self.uses[x] and (keep_used or x in outputs))]
            if len(component) > 1:
                for slot in free:
                    share[slot] = share_of(slot)
            for slot in component * (ROUNDS if len(component) > 1 else 1):
                if keep_used and self.uses[slot]:
                    continue
                if len(self.options[slot]) > 1:
                    ranked = sorted(self.options[slot], key=cost)
                    chosen[slot] = next(x for x in ranked if not self._closes_cycle(slot, x))
                if slot not in outputs:
                    share[slot] = share_of(slot)
        self.restart(chosen)

    def improve(self) -> bool:
        """Switch one option at a time while that pays. Whether any did."""
        before = self.total
        for component in reversed(self.components):
            for slot in component:
                for option in self.options[slot] if self.uses[slot] else ():
                    old = self.chosen[slot]
                    if option is old or self._closes_cycle(slot, option):
                        continue
                    change = self._switch(slot, option)
                    if change < -1e-9 * (1 + old.price):
                        self.total += change
                    else:
                        self._switch(slot, old)
        return self.total < before

    def settle(self) -> None:
        self.improve()
        for _ in range(ROUNDS):
            self.share_prices(keep_used=True)
            if not self.improve():
                break


def extract(options: Mapping[int, Sequence[Option]], roots: Sequence[int]) -> dict[int, Option]:
    """The options of the slots that the roots need."""
    selection = Selection(options, roots)
    if any(len(each) > 1 for each in options.values()):
        definitions, written = dict(selection.chosen), selection.total
        selection.share_prices(keep_used=False)
        selection.settle()
        if selection.total > written:
            selection.restart(dict(definitions))
            selection.settle()
        first, price = selection.chosen, selection.total
        selection.restart(definitions)
        selection.share_prices(keep_used=False, split=False)
        if selection.total >= price:
            selection.restart(first)
        else:
            selection.settle()
    return {slot: option for slot, option in selection.chosen.items() if selection.uses[slot]}
