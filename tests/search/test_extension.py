import subprocess
import sys

import pytest

SCRIPT = """
import os, signal

def search():
    from saturate.search.egraphs.session import EGraph

    with EGraph() as graph:
        graph.run("(datatype T (N i64) (A T T))", "(rewrite (A x y) (A y x))", "(A (N 1) (N 2))")
        graph.run("(run 2)")
        assert graph.size("A") == 2

{parent}
for generation in range(3):
    if child := os.fork():
        os._exit(os.waitpid(child, 0)[1] != 0)
    signal.alarm(60)
    search()
"""


@pytest.mark.parametrize("parent", ["search()", "import egglog"])
def test_forked_children_search_after_their_parent_loaded_egglog(parent):
    subprocess.run([sys.executable, "-c", SCRIPT.format(parent=parent)], check=True, timeout=200)
