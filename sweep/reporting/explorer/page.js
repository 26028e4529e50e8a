// Connects the controls, the chart and the side panel. Users' text enters the page only as text nodes.

const MAX_LISTED_ITEMS = 3;
const CONFIRMATION_NOTE = "Without --no-confirm, pick continues the attackers where needed, and may take another trial.";
const getElement = (id) => document.getElementById(id);
const [limitLayer, pointLayer, ringLayer] = [0, 1, 2].map(() => createShape("g", {}));
let points, scales, inspectedTrial, draggedLimit;

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function readQuery() {
  const readLimit = (input) => (input.value && input.checkValidity() ? input.valueAsNumber : null);
  return {
    view: sweep.views[getElement("view").selectedIndex],
    secret: sweep.secrets[getElement("secret").selectedIndex - 1] ?? null,
    maxBits: readLimit(getElement("maxBits")),
    minSsim: readLimit(getElement("minSsim")),
  };
}

function formatPickCommand(query, selection = "") {
  const bitsFlag = query.maxBits === null ? "" : ` --max-leakage=${query.secret?.quoted ?? ""}${query.maxBits}`;
  const ssimFlag = query.minSsim === null ? "" : ` --min-ssim=${query.minSsim}`;
  return `funnel pick ${sweep.directory}${selection}${query.view.flag}${bitsFlag}${ssimFlag}${sweep.trustFlag}`;
}

function describeConfirmation(trial, query) {
  if (query.maxBits !== null && listLeakages(trial, query).every((leakage) => leakage.upperBound <= query.maxBits)) {
    return "The upper bound proves this limit.";
  }
  if (trial.results.every((result) => result.confirmed || !query.view.threats.includes(result.threat))) {
    return "Confirmed: its attackers have converged.";
  }
  return "Not confirmed.";
}

function renderPick(picked, query) {
  const hasLimit = query.maxBits !== null || query.minSsim !== null;
  const ranked = rankTrials(query);
  const rejected = hasLimit ? ranked.slice(0, picked ? ranked.indexOf(picked) : undefined).slice(-MAX_LISTED_ITEMS) : [];
  const noPickTitle = ranked.length ? "No trial can be picked" : "No trial has had the full audit yet";
  getElement("pick").replaceChildren(
    createElement("h2", picked ? `Pick: trial ${picked.number}${hasLimit ? "" : ", the knee"}` : noPickTitle),
    createElement("p", picked ? describeConfirmation(picked, query) : ""),
    createElement(
      "ul",
      ...rejected.reverse().map((trial) => createElement("li", `Not trial ${trial.number}: ${findViolation(trial, query)}`)),
    ),
    picked ? createElement("pre", formatPickCommand(query)) : "",
    picked && query.maxBits !== null ? createElement("p", CONFIRMATION_NOTE) : "",
  );
}

function renderImages(result) {
  if (!result.images) return [];
  const image = Object.assign(new Image(), { src: result.images, alt: `Reconstructions under ${result.threat}` });
  return [createElement("figure", image, ...["original", "Bob", "Eve"].map((label) => createElement("span", label)))];
}

function renderDetails(trial, query) {
  const results = trial?.results.filter((result) => query.view.threats.includes(result.threat)) ?? [];
  if (!results.length) return getElement("details").replaceChildren();
  const createRow = (tag, cells) => createElement("tr", ...cells.map((cell) => createElement(tag, cell)));
  const isCandidate = query.view.byQuality.includes(trial.number);
  const exclusion = trial.isBaseline ? "it is a baseline" : "it has not had the full audit";
  const violation = isCandidate ? findViolation(trial, query) : exclusion;
  const cells = results.map((result) => new Map(result.cells));
  const command = formatPickCommand(query, ` --trial ${trial.number}`);
  getElement("details").replaceChildren(
    createElement("h2", `Trial ${trial.number}`),
    createElement("p", trial.settings),
    violation ? createElement("p", `It is not picked: ${violation}.`) : "",
    createElement(
      "table",
      createRow("th", ["", ...results.map((result) => result.threat)]),
      ...results[0].cells.map(([name]) => createRow("td", [name, ...cells.map((column) => column.get(name) ?? "")])),
    ),
    ...results.flatMap((result) => [
      ...result.secrets.map((secret) => createElement("p", `Bits of ${secret.name} under ${result.threat}: ${secret.attackers}`)),
      ...renderImages(result),
    ]),
    sweep.hasImages ? "" : createElement("p", "This store has no images; see the spec's tracking.upload_images."),
    ...(trial.isBaseline ? [] : ["--export bundle", "--register NAME"]).map((flag) => createElement("pre", `${command} ${flag}`)),
  );
}

/** Update what depends on the limits and on the inspected trial. */
function renderSelection() {
  const query = readQuery();
  const picked = selectTrial(query);
  const shownTrial = inspectedTrial ?? picked;
  limitLayer.replaceChildren(...drawLimits(query, scales));
  ringLayer.replaceChildren();
  points.forEach((point, index) => {
    const isRejected = point.minLimit > (query.maxBits ?? Infinity) || point.trial.maxSsimLimit < (query.minSsim ?? -1);
    pointLayer.children[index].classList.toggle("rejected", isRejected);
    if (point.trial === picked) ringLayer.append(drawRing(point, scales, "picked", 9));
    if (point.trial === shownTrial) ringLayer.append(drawRing(point, scales, "inspected", 12));
  });
  renderPick(picked, query);
  renderDetails(shownTrial, query);
}

function renderChart() {
  const query = readQuery();
  points = listPoints(query).sort((a, b) => a.isOnFront - b.isOnFront);
  scales = createScales(points);
  const getLabel = ({ number, role }) => {
    const note = role ? ` ${role}` : number === query.view.knee ? " knee" : "";
    return note || points.length <= MAX_LABELED_POINTS ? `${number}${note}` : "";
  };
  pointLayer.replaceChildren(...points.map((point) => drawPoint(point, scales, getLabel(point.trial))));
  svg.replaceChildren(...drawAxes(scales), drawFrontLine(points, scales), limitLayer, pointLayer, ringLayer);
  renderSelection();
}

function findTrialAt(event) {
  return trialByNumber.get(Number(event.target.closest(".point")?.dataset.trial));
}

function renderTooltip(trial, left, top) {
  const tooltip = getElement("tooltip");
  tooltip.hidden = !trial;
  if (!trial) return;
  const { bits, minLimit } = points.find((point) => point.trial === trial);
  const summary = `${sweep.axis.label} ${trial.quality.toFixed(3)}, ${bits.toFixed(3)} bits (up to ${formatCeiling(minLimit)})`;
  tooltip.textContent = `trial ${trial.number}: ${summary}\n${trial.settings}`;
  const { width, height } = svg.getBoundingClientRect();
  tooltip.style.left = `${Math.max(0, Math.min(left + 12, width - tooltip.offsetWidth - 1))}px`;
  tooltip.style.top = `${Math.max(0, Math.min(top + 12, height - tooltip.offsetHeight - 1))}px`;
}

function moveLimit(left, top) {
  if (draggedLimit === "bits-limit") {
    getElement("maxBits").value = left >= scales.x.end ? "" : scales.x.toValue(left).toFixed(3);
  } else {
    getElement("minSsim").value = top >= scales.y.start ? "" : scales.y.toValue(top).toFixed(3);
  }
  inspectedTrial = undefined;
  renderSelection();
}

svg.addEventListener("pointerdown", (event) => {
  draggedLimit = event.target.closest(".limit")?.id;
  if (draggedLimit) return svg.setPointerCapture(event.pointerId);
  inspectedTrial = findTrialAt(event);
  renderSelection();
});
svg.addEventListener("pointermove", (event) => {
  const bounds = svg.getBoundingClientRect();
  const [left, top] = [event.clientX - bounds.left, event.clientY - bounds.top];
  if (draggedLimit) moveLimit(left, top);
  renderTooltip(findTrialAt(event), left, top);
});
svg.addEventListener("lostpointercapture", () => (draggedLimit = undefined));
svg.addEventListener("pointerleave", () => renderTooltip());
document.querySelector("form").addEventListener("input", (event) => {
  if (event.target.tagName === "INPUT") inspectedTrial = undefined;
  renderChart();
});

getElement("view").append(...sweep.views.map((view) => new Option(view.label)));
getElement("view").selectedIndex = Math.max(0, sweep.views.findLastIndex((view) => view.rankingThreat === sweep.threat));
getElement("secret").append(new Option("every secret"), ...sweep.secrets.map((secret) => new Option(secret.name)));
getElement("secret").parentElement.hidden = sweep.secrets.length === 1;
getElement("status").textContent = `${sweep.name}: ${sweep.status}`;
const omittedProblemCount = sweep.problems.length - MAX_LISTED_ITEMS;
getElement("problems").append(
  ...sweep.problems.slice(0, MAX_LISTED_ITEMS).map((problem) => createElement("li", problem)),
  omittedProblemCount > 0 ? createElement("li", `${omittedProblemCount} more; see funnel status`) : "",
);
renderChart();
new ResizeObserver(renderChart).observe(document.querySelector("main"));
