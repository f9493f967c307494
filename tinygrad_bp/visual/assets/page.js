// Shows one step at a time. Each step's data attributes name the nodes and edges to light.
"use strict";

const byId = (id) => document.getElementById(id);
const steps = [...document.querySelectorAll(".bp-step")];
const svg = byId("graph").querySelector("svg");
const firstBackward = steps.findIndex((step) => step.dataset.phase === "backward");
const last = steps.length - 1;
let position = 0;

function show(wanted) {
  position = Math.max(0, Math.min(last, wanted));
  const { phase, node, operands, edges } = steps[position].dataset;
  const known = new Set(steps.slice(0, position + 1).map((step) => step.dataset.known));
  const notComputed = new Set(steps.slice(position + 1, firstBackward).map((step) => step.dataset.node));

  steps.forEach((step, index) => (step.hidden = index !== position));
  for (const { id, classList } of svg.querySelectorAll(".node")) {
    classList.toggle("current", id === node);
    classList.toggle("operand", id !== node && operands.split(" ").includes(id));
    classList.toggle("no-value", notComputed.has(id));
    classList.toggle("no-gradient", position < last && !known.has(id));
  }
  for (const { id, classList } of svg.querySelectorAll(".edge")) {
    classList.toggle("current", edges.split(" ").includes(id));
  }
  if (node) byId(node).scrollIntoView({ block: "center", inline: "center" });

  byId("position").value = position;
  byId("counter").textContent = `${position + 1} / ${steps.length}`;
  byId("previous").disabled = position === 0;
  byId("next").disabled = position === last;
  byId("forward-pass").setAttribute("aria-pressed", phase === "forward");
  byId("backward-pass").setAttribute("aria-pressed", phase === "backward");
}

// Fills the pane, but scrolls rather than shrink the text past reading.
function fit() {
  const { width, height } = svg.viewBox.baseVal;
  document.querySelector("main").classList.toggle("stacked", width > 1.6 * height || innerWidth < 800);
  const pane = byId("graph");
  const room = Math.min((pane.offsetWidth - 40) / width, (pane.offsetHeight - 40) / height);
  const scale = Math.max(0.9, Math.min(2, room));
  svg.setAttribute("width", width * scale);
  svg.setAttribute("height", height * scale);
}

const moves = {
  ArrowRight: () => position + 1,
  ArrowLeft: () => position - 1,
  Home: () => 0,
  End: () => last,
};

addEventListener("keydown", (event) => {
  if (!(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  show(moves[event.key]());
});
addEventListener("resize", fit);
svg.addEventListener("click", (event) => {
  const id = event.target.closest(".node")?.id;
  const found = steps.findIndex((step) => step.dataset.known === id);
  if (found >= 0) show(found);
});
byId("next").onclick = () => show(position + 1);
byId("previous").onclick = () => show(position - 1);
byId("forward-pass").onclick = () => show(0);
byId("backward-pass").onclick = () => show(firstBackward);
byId("position").oninput = (event) => show(Number(event.target.value));

byId("forward-pass").disabled = firstBackward === 0;
byId("position").max = last;
fit();
show(0);
