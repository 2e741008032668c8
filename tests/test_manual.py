"""The code that the README and the contributor's page show works as it stands there."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent

USE_THE_ADDITIONS = """
import saturate
from saturate.ir.builder import build

x = np.linspace(-3, 3, 40).reshape(4, 10)
for op, want in (versine, 1 - np.cos(x)), (rms_norm, x / np.sqrt((x * x).mean(1)[:, None] + 1e-6)):
    assert op.name in [found.name for found in saturate.trace(lambda x: op(x), x).ops]
    np.testing.assert_allclose(saturate.optimize(lambda x: op(x), fallback=False)(x), want)
np.testing.assert_allclose(saturate.grad(lambda x: versine(x).sum())(x), np.sin(x))
masked = saturate.optimize(build(lambda x: (x * lower_triangle(4)).sum(0), Type(x.dtype, (4, 4))))
np.testing.assert_allclose(masked(x[:, :4].copy()), np.tril(x[:, :4]).sum(0))
saturate.check_rule(absolute_square)
fast = saturate.optimize(lambda x: np.abs(x * x), rules=[absolute_square])
assert "absolute_square" in fast.explain(x).to_dict()["rules"]
"""


def run(page, folder, more="", warnings="error"):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    script = folder / "page.py"
    script.write_text("\n".join([*blocks, more]))
    done = subprocess.run([sys.executable, "-W", warnings, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readme_example_compiles_and_reports(tmp_path):
    assert "Search: saturated" in run("README.md", tmp_path)


def test_the_page_on_pieces_names_the_line_that_python_runs(tmp_path):
    assert "json.dumps" in run("docs/pieces.md", tmp_path, warnings="default")  # by the clock


def test_an_op_or_a_rule_is_one_declaration(tmp_path):
    run("docs/contributing.md", tmp_path, USE_THE_ADDITIONS)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"


def test_the_export_example_loads_and_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("docs/export.md", tmp_path) == "8.0\n"
