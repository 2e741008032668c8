"""Every rule's property test, which is derived from the rule itself."""

import importlib
import pkgutil

import pytest

import saturate
import saturate.rewrites
from saturate.rewrites import algebra
from saturate.rewrites.algebra.registry import RULES
from saturate.rewrites.rule import Rule

EXAMPLES = 40


@pytest.mark.parametrize("name", RULES)
def test_a_rule_keeps_to_its_class(name):
    assert saturate.check_rule(RULES[name], EXAMPLES) >= 10


def test_every_declared_rule_is_in_the_library_and_states_its_equation():
    names = (info.name for info in pkgutil.iter_modules(algebra.__path__))
    modules = [importlib.import_module(f"{algebra.__name__}.{name}") for name in names]
    declared = {x for module in modules for x in vars(module).values() if isinstance(x, Rule)}
    assert declared == set(RULES.values())
    assert [rule.name for rule in declared if rule.equation == rule.name] == []
