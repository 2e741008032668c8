"""Write the reference at the end of docs/rules.md."""

import itertools
from pathlib import Path

from saturate.report.rules import catalogue

PAGE = Path(__file__).parent.parent / "docs" / "rules.md"
MARK = "<!-- The rest is written by `python tools/list_rules.py`. -->\n"


def page() -> str:
    lines = []
    for topic, entries in itertools.groupby(catalogue().values(), lambda entry: entry.topic):
        place = {"loops": "loops/", "fusion": "fusion.py"}.get(topic, f"algebra/{topic}.py")
        lines += ["", f"### rewrites/{place}", "", "| Rule | Class | Equation |"]
        lines.append("| --- | --- | --- |")
        for name, _, numerics, equation in entries:
            cell = equation.replace("|", "\\|")
            lines.append(f"| `{name}` | {numerics} | `{cell}` |")
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
