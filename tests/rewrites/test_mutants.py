"""A slice of `python tools/mutate_rules.py`."""

import pytest

from tools import mutate_rules

FUNCTIONS = mutate_rules.functions()


def test_the_property_tests_catch_the_mutants_of_a_rule_of_each_class(capsys):
    names = ["plus_zero", "divide_by_power_of_two", "one_minus_tanh", "distribute", "divide_twice"]
    assert mutate_rules.main(names) == 0
    total, _, caught, *_ = capsys.readouterr().out.split()
    assert int(caught) == int(total) >= 15


def test_a_survivor_that_is_not_listed_is_a_fault(capsys, monkeypatch):
    monkeypatch.delitem(mutate_rules.LISTED["fires_more"], "scale_negation")
    assert mutate_rules.main(["scale_negation"]) == 1
    assert "drop x.dtype.kind == 'f': survived" in capsys.readouterr().out


def test_a_mutant_that_fires_less_does_not_pass_for_equivalent(capsys, monkeypatch):
    assert mutate_rules.main(["power_of_integers"]) == 0
    assert "0 equivalent, 1 fires less" in capsys.readouterr().out
    listed = mutate_rules.LISTED
    monkeypatch.setitem(listed, "equivalent", listed["fires_less"])
    monkeypatch.setitem(listed, "fires_less", {})
    assert mutate_rules.main(["power_of_integers"]) == 1
    assert "0 -> 1: listed as equivalent, but fires less" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, each in mutate_rules.LISTED.items() for name in each]
)
def test_a_listed_mutant_still_exists(kind, name):
    (function,) = (x for x in FUNCTIONS if x.__name__ == name)
    assert mutate_rules.LISTED[kind][name].keys() <= dict(mutate_rules.mutants(function)).keys()
