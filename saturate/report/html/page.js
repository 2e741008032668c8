"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const SMALLEST_LEGIBLE = 0.75;

// Scrolls an element into the middle of its own pane, and leaves the page where it is.
function reveal(element) {
  const pane = element?.closest(".scroll");
  if (!pane) return;
  const [inner, outer] = [element, pane].map((each) => each.getBoundingClientRect());
  if (inner.top < outer.top + 30 || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - Math.max(0, outer.height - inner.height) / 2;
  }
  if (inner.left < outer.left || inner.right > outer.right) {
    pane.scrollLeft += inner.left - outer.left - Math.max(0, outer.width - inner.width) / 2;
  }
}

// How far down its graph an element stands, from 0 to 1.
function depthOf(element) {
  const [inner, outer] = [element, element.closest("svg")].map((e) => e.getBoundingClientRect());
  return (inner.top + inner.height / 2 - outer.top) / outer.height;
}

// Marks a kernel wherever it appears, and the written ops that come from its source lines.
function select(number, clicked) {
  all(".selected, .related").forEach((each) => each.classList.remove("selected", "related"));
  const places = all(`[data-kernel="${number}"], #kernel-${number}`);
  places.forEach((each) => each.classList.add("selected"));
  const lines = new Set(all("#after .selected [data-source]").map((node) => node.dataset.source));
  const related = all("#before [data-source]").filter((node) => lines.has(node.dataset.source));
  related.forEach((node) => node.classList.add("related"));
  const depth = depthOf(document.querySelector("#after .selected"));
  const distances = related.map((node) => Math.abs(depthOf(node) - depth));
  // A line that runs in every layer of a model is shown in the layer that the kernel is in.
  const nearest = related[distances.indexOf(Math.min(...distances))];
  [nearest, ...places].filter((each) => each !== clicked).forEach(reveal);
}

function zoom(pane, how) {
  const svg = pane.querySelector("svg");
  const view = svg.parentElement;
  const whole = svg.viewBox.baseVal;
  const old = svg.getBoundingClientRect().width / whole.width;
  const across = Math.min(1, (view.clientWidth - 2) / whole.width);
  const down = (parseFloat(getComputedStyle(view).maxHeight) - 2) / whole.height;
  const scale = {
    in: Math.min(old * 1.4, 3),
    out: Math.max(old / 1.4, Math.min(across, down)),
    fit: Math.min(across, down),
    start: Math.max(Math.min(across, down), SMALLEST_LEGIBLE),
  }[how];
  const middle = [view.scrollLeft + view.clientWidth / 2, view.scrollTop + view.clientHeight / 2];
  svg.setAttribute("width", whole.width * scale);
  svg.setAttribute("height", whole.height * scale);
  if (how !== "start") {
    const [x, y] = middle.map((at) => (at * scale) / old);
    view.scrollTo(x - view.clientWidth / 2, y - view.clientHeight / 2);
  }
}

function activate(event) {
  const button = event.target.closest("[data-zoom]");
  const kernel = event.target.closest("[data-kernel]");
  if (button && event.type === "click") zoom(button.closest(".pane"), button.dataset.zoom);
  if (kernel) select(kernel.dataset.kernel, kernel);
}

document.body.classList.add("scripted");
document.addEventListener("click", activate);
document.addEventListener("keydown", (event) => event.key === "Enter" && activate(event));
all(".pane").forEach((pane) => zoom(pane, "start"));
const slowest = document.querySelector("#kernels [data-kernel]");
if (slowest) select(slowest.dataset.kernel);
