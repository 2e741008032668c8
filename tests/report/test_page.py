import html
import itertools
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturate
from saturate.report.html.layout import Box, arrange

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --allow-file-access-from-files"
    " --window-size=1400,1000 --dump-dom"
)
NAME = '</title></svg><img src=x><script>document.title="ran"</script>"\' &amp;'

# The page allows no script but its own, so it is driven from a frame around it.
DRIVER = """<!doctype html><iframe src="report.html" width="1300" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  const click = (element) => element.dispatchEvent(new MouseEvent("click", {bubbles: true}));
  const found = (() => { %s })();
  document.body.innerHTML = "<pre></pre>";
  document.body.firstChild.textContent = JSON.stringify(found);
};</script>"""


@pytest.fixture
def browse(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not installed")

    def run(report, script):
        (tmp_path / "report.html").write_text(report.to_html(), "utf-8")
        (tmp_path / "driver.html").write_text(DRIVER % script)
        flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        command = [chromium, *flags, (tmp_path / "driver.html").as_uri()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
        return json.loads(html.unescape(re.search("<body><pre>(.*)</pre>", done.stdout)[1]))

    return run


def test_a_reader_finds_a_kernel_of_a_large_model(large_report, browse):
    found = browse(
        large_report,
        """
        const row = all("#kernels tr[data-kernel]").at(-1), number = row.dataset.kernel;
        click(row);
        const cluster = box(all(`#after [data-kernel="${number}"]`)[0]);
        const pane = box(all("#after .scroll")[0]), svg = all("#after svg")[0];
        const height = box(svg).height, label = box(all("#after .node text")[0]).height;
        const shown = all("article").filter((each) => box(each).height).map((each) => each.id);
        click(all("#after [data-zoom=in]")[0]);
        const zoomed = box(svg).height / height;
        click(all("#after [data-zoom=fit]")[0]);
        return {
          number, shown, label, zoomed,
          inView: cluster.bottom > pane.top && cluster.top < pane.bottom,
          fits: box(svg).height <= pane.height,
          clusters: all("#after .kernel").length,
          colours: new Set(all(".frame").map((each) => getComputedStyle(each).fill)).size,
          dots: all("#roofline circle").length,
          related: all("#before .related").length,
          overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        };""",
    )
    kernels = large_report.to_dict()["kernels"]
    assert found["clusters"] == len(kernels) and found["colours"] > 1
    assert found["dots"] == sum(bool(kernel["flops"]) for kernel in kernels)
    assert found["shown"] == [f"kernel-{found['number']}"] and found["related"]
    assert found["inView"] and found["fits"] and found["zoomed"] > 1.2
    assert found["label"] >= 8 and found["overflow"] == 0


def awkwardly_named():
    text = f"""saturate 1
    program {json.dumps(NAME)}(%{json.dumps(NAME)}: f32[64]) {{
      %0: f32[64] = exp(%{json.dumps(NAME)})  # <b>bold</b>
      return %0
    }}"""
    return saturate.optimize(saturate.parse(text)).explain(np.ones(64, np.float32))


def test_a_users_names_stay_text_and_nothing_is_fetched(browse):
    found = browse(
        awkwardly_named(),
        """return {
          title: page.title, heading: all("h1")[0].textContent,
          foreign: all("img, b, [src], [href]").length, scripts: all("script").length,
          fetched: frames[0].performance.getEntriesByType("resource").length,
        };""",
    )
    assert found["title"].startswith(NAME) and found["heading"] == f"{NAME}({NAME}: f32[64])"
    assert (found["foreign"], found["scripts"], found["fetched"]) == (0, 1, 0)


def test_a_notebook_gets_the_page_in_a_frame():
    report = awkwardly_named()
    frame = re.fullmatch('<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', report._repr_html_())
    assert html.unescape(frame[1]) == report.to_html()


@given(st.lists(st.lists(st.integers(0, 200), max_size=3), min_size=1, max_size=40))
def test_boxes_never_overlap_and_data_flows_down(operands):
    boxes = [
        Box(20 + at * 37 % 90, 10 + at * 11 % 40, {k % at: 5 for k in reads if at}, {at: 5})
        for at, reads in enumerate(operands)
    ]
    layout = arrange(boxes)
    for a, b in itertools.combinations(boxes, 2):
        left, right = sorted((a, b), key=lambda box: box.x)
        assert left.x + left.width <= right.x or a.y + a.height <= b.y or b.y + b.height <= a.y
    for box in boxes:
        assert all(boxes[k].y + boxes[k].height < box.y for k in box.reads)
        assert box.x >= 0 and box.x + box.width <= layout.width
