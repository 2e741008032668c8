"""Takes out of a failing case what its failure does not need."""

import re
from dataclasses import replace

from tests.campaign.cases import things_in
from tests.campaign.checking import check
from tests.campaign.exactness import Unusable


def _failure(case):
    try:
        check(case)
    except Unusable:
        return None
    except Exception as error:
        return error
    return None


def _kind(error):
    return getattr(error, "kind", type(error))


def _without(items, at):
    return items[:at] + items[at + 1 :]


def _tidied(case):
    """Without the results, arguments and changes that belonged to a statement that is gone."""
    text = "\n".join(case.statements)
    words, things = set(re.findall(r"\w+", text)), things_in(text)
    known = set(re.findall(r"\w+", " ".join([*things, *(x.setup for x in things.values())])))
    changes = [x for x in case.changes if known & set(re.findall(r"[A-Za-z]\w+", x[1]))]
    return replace(
        case,
        results=tuple(x for x in case.results if x in words),
        passed=tuple(x for x in case.passed if x[0] in words),
        changes=tuple(changes),
    )


def _smaller(case):
    if len(case.sizes) > 1:
        yield replace(case, sizes=case.sizes[:-1])
    if case.conditioning:
        return
    if case.rounding:
        yield replace(case, rounding=())
    for at in reversed(range(len(case.statements))):
        yield _tidied(replace(case, statements=_without(case.statements, at)))
    for field in "changes", "results":
        for at in range(len(getattr(case, field))):
            yield replace(case, **{field: _without(getattr(case, field), at)})


def shrunk(case, error):
    for smaller in _smaller(case):
        if (found := _failure(smaller)) and _kind(found) == _kind(error):
            return shrunk(smaller, found)
    return case, error
