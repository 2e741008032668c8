import re

import pytest

import saturate
from tools import list_rules

TEXT = list_rules.PAGE.read_text(encoding="utf-8")


def test_the_rule_reference_is_current():
    assert list_rules.page() == TEXT, "run tools/list_rules.py"


def test_the_pages_rules_pass_and_fail_as_it_says():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL):
        exec(code, names)
    assert "solve_instead" in names["fast"].explain("f64[500,500]", "f64[500]").to_dict()["rules"]
    with pytest.raises(saturate.Error) as caught:
        saturate.check_rule(names["vanishes"])
    assert str(caught.value).splitlines()[0] in TEXT
