"use strict";
// Users' text reaches the page through textContent only. Drawings were escaped when they were made.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const PAGE = 25, TERMS = 10, FOR = "#2166ac", AGAINST = "#d6604d";

function make(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function addSaveButton(figure) {
  const button = figure.appendChild(make("button", "Save SVG"));
  button.onclick = () => {
    const text = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    const link = make("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
    link.download = figure.dataset.name + ".svg";
    link.click();
  };
}

const blocks = new Map();
async function detailsOf(index) {
  const number = Math.floor(index / data.block);
  if (!blocks.has(number)) {
    const bytes = Uint8Array.from(atob(data.blocks[number]), (character) => character.charCodeAt(0));
    blocks.set(number, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return (await blocks.get(number))[index % data.block];
}

let page = 0, chosen = 0, current = null;

function showList() {
  const wanted = byId("search").value.toLowerCase(), view = byId("view").value;
  const rows = data.graphs
    .map(([id, decision, chance, known], index) => ({ id, decision, chance, index, wrong: known >= 0 && known !== decision }))
    .filter((row) => row.id.toLowerCase().includes(wanted) && (view !== "wrong" || row.wrong));
  if (view === "likely") rows.sort((a, b) => b.chance - a.chance);
  const pages = Math.max(1, Math.ceil(rows.length / PAGE));
  page = Math.min(Math.max(page, 0), pages - 1);
  byId("page").textContent = `${page + 1} of ${pages} (${rows.length})`;
  byId("list").replaceChildren(...rows.slice(page * PAGE, (page + 1) * PAGE).map((row) => {
    const item = make("li", "", (row.wrong ? "wrong " : "") + (row.index === chosen ? "chosen" : ""));
    item.append(make("span", row.id), make("span", `${data.classes[row.decision]} · p ${row.chance.toFixed(2)}`));
    item.tabIndex = 0;
    item.onclick = () => choose(row.index);
    item.onkeydown = (event) => event.key === "Enter" && choose(row.index);
    return item;
  }));
}

// A value for the class in view, less its mean for the other classes.
function margin(byClass) {
  const own = byClass[current.towards];
  return own - (byClass.reduce((a, b) => a + b) - own) / (byClass.length - 1);
}
const term = (concept) => margin(data.weights.map((row) => row[concept])) * current.scores[concept];

async function choose(index) {
  chosen = index;
  showList();
  const details = await detailsOf(index);
  if (chosen !== index) return;
  const [id, decision, , known] = data.graphs[index];
  const scores = data.ids.map((_, concept) => details.concepts[concept]?.[0] ?? 0);
  current = { details, scores, towards: data.classes.length === 2 ? data.positive : decision };
  current.shown = [...scores.keys()].filter(term).sort((a, b) => Math.abs(term(b)) - Math.abs(term(a))).slice(0, TERMS);
  byId("picture").innerHTML = details.svg;
  addSaveButton(byId("picture"));
  byId("name").textContent = id;
  byId("facts").textContent = (known >= 0 ? `Known class: ${data.classes[known]}. ` : "")
    + `${Math.round(100 * details.coverage)}% of its substructures were seen in training. `
    + `Blue speaks for ${data.classes[current.towards]}, red against.`;
  byId("towards").textContent = `Towards ${data.classes[current.towards]}`;
  byId("strange").hidden = !details.unfamiliar;
  byId("reset").hidden = true;
  showTerms();
}

function termRow(name, concept) {
  const row = make("tr");
  row.append(make("td", name, "name"), make("td"), make("td"), make("td", "", "bar"), make("td"));
  row.cells[3].append(make("div"));
  if (concept === undefined) return row;
  const input = Object.assign(make("input"), { type: "number", step: "any", value: +current.scores[concept].toFixed(3) });
  input.setAttribute("aria-label", `Score of ${data.ids[concept]}`);
  input.oninput = () => {
    current.scores[concept] = Number(input.value) || 0;
    byId("reset").hidden = false;
    update();
  };
  row.cells[1].textContent = `${current.details.concepts[concept]?.[1] ?? 0}×`;
  row.cells[2].append(input);
  row.onmouseenter = () => shade([concept]);
  row.onmouseleave = () => shade([...current.scores.keys()]);
  return row;
}

function showTerms() {
  const label = (concept) => `${data.ids[concept]} ${data.descriptions[concept]}`;
  const rows = current.shown.map((concept) => termRow(label(concept), concept));
  byId("terms").replaceChildren(...rows, termRow("All other concepts"), termRow("Bias"));
  const others = [...data.ids.keys()].filter((c) => !current.shown.includes(c) && data.weights.some((row) => row[c]));
  byId("add").replaceChildren(new Option("Show another concept…", ""), ...others.map((c) => new Option(label(c), c)));
  update();
}

function update() {
  const logits = data.weights.map((row, k) => row.reduce((sum, weight, c) => sum + weight * current.scores[c], data.bias[k]));
  const odds = logits.map((logit) => Math.exp(logit - Math.max(...logits)));
  const chances = odds.map((value) => value / odds.reduce((a, b) => a + b));
  let decision = chances.indexOf(Math.max(...chances));
  if (chances.length === 2) decision = chances[data.positive] >= data.threshold ? data.positive : 1 - data.positive;
  byId("prediction").textContent = data.classes[decision];
  byId("chances").textContent = data.classes.map((name, k) => `p(${name}) = ${chances[k].toFixed(3)}`).join(", ");

  const values = current.shown.map(term), bias = margin(data.bias);
  values.push(margin(logits) - bias - values.reduce((a, b) => a + b, 0), bias);
  const widest = Math.max(...values.map(Math.abs), 1e-9);
  values.forEach((value, place) => {
    const cells = byId("terms").rows[place].cells, width = 50 * Math.abs(value) / widest;
    const style = { width: `${width}%`, marginLeft: `${value > 0 ? 50 : 50 - width}%`, background: value > 0 ? FOR : AGAINST };
    Object.assign(cells[3].firstChild.style, style);
    cells[4].textContent = (value >= 0 ? "+" : "") + value.toFixed(2);
  });
  shade([...current.scores.keys()]);
}

// Share each concept's term among its nodes, and draw the sums under the picture.
function shade(concepts) {
  const svg = byId("picture").querySelector("svg"), { positions } = current.details;
  const sums = positions.map(() => 0);
  for (const concept of concepts) {
    const nodes = current.details.concepts[concept]?.[2] ?? [];
    for (const node of nodes) sums[node] += term(concept) / nodes.length;
  }
  const strongest = Math.max(...sums.map(Math.abs), 1e-9);
  const layer = document.createElementNS(svg.namespaceURI, "g");
  layer.classList.add("shading");
  sums.forEach((sum, node) => {
    const circle = layer.appendChild(document.createElementNS(svg.namespaceURI, "circle"));
    const [cx, cy] = positions[node];
    const look = { cx, cy, r: 12, fill: sum > 0 ? FOR : AGAINST, opacity: 0.55 * Math.abs(sum) / strongest };
    for (const [name, value] of Object.entries(look)) circle.setAttribute(name, value);
  });
  svg.querySelector(".shading")?.remove();
  // Graphs drawn as filled circles would hide a layer below them.
  if (svg.querySelector("circle")) svg.append(layer); else svg.prepend(layer);
}

document.querySelectorAll("figure").forEach(addSaveButton);
if (data) {
  byId("search").oninput = byId("view").onchange = () => { page = 0; showList(); };
  byId("previous").onclick = () => { page -= 1; showList(); };
  byId("next").onclick = () => { page += 1; showList(); };
  byId("reset").onclick = () => choose(chosen);
  byId("add").onchange = (event) => { current.shown.push(Number(event.target.value)); showTerms(); };
  choose(0);
}
