// Draws the trials and the two limits as SVG.

const MARGIN = { left: 52, right: 16, top: 22, bottom: 38 };
const MAX_LABELED_POINTS = 25;
const svg = document.querySelector("svg");

function createShape(tag, attributes, ...children) {
  const shape = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.append(...children);
  return shape;
}

/** Return a linear map from the values `low` and `high` to the pixels `start` and `end`, with its inverse and ticks. */
function createScale(low, high, start, end) {
  const roughStep = ((high - low) * 70) / Math.max(140, Math.abs(end - start));
  const magnitude = 10 ** Math.floor(Math.log10(roughStep));
  const step = [1, 2, 5, 10].find((factor) => factor * magnitude >= 0.8 * roughStep) * magnitude;
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) ticks.push(Number((index * step).toFixed(6)));
  const clamp = (value) => Math.min(high, Math.max(low, value));
  return {
    start,
    end,
    ticks,
    toPixel: (value) => start + ((clamp(value) - low) / (high - low)) * (end - start),
    toValue: (pixel) => clamp(low + ((pixel - start) / (end - start)) * (high - low)),
  };
}

/** Return a point for each trial that has an audit under the query's threats. */
function listPoints(query) {
  const candidates = new Set(query.view.byQuality);
  return sweep.trials.flatMap((trial) => {
    const leakages = listLeakages(trial, query);
    if (!leakages.length) return [];
    const isInconclusive = leakages.some((leakage) => leakage.inconclusiveReason);
    return {
      trial,
      bits: Math.max(...leakages.map((leakage) => leakage.bits)),
      minLimit: findWorstLeakage(trial, query).minLimit,
      worstQuality: sweep.axis.isSsim ? trial.maxSsimLimit : trial.quality,
      isCandidate: candidates.has(trial.number),
      isInconclusive,
      isOnFront: !isInconclusive && trial.results.some((r) => r.onFront && query.view.threats.includes(r.threat)),
    };
  });
}

function createScales(points) {
  const { width, height } = svg.getBoundingClientRect();
  const maxBits = Math.max(0.1, ...points.map((point) => point.minLimit));
  const qualities = [...points.map((point) => point.worstQuality), ...(sweep.axis.isSsim || !points.length ? [0.9, 1] : [])];
  const [low, high] = [Math.min(...qualities), Math.max(...qualities)];
  const margin = 0.1 * (high - low || 1);
  const pixels = [height - MARGIN.bottom, MARGIN.top];
  const y = createScale(low - margin, sweep.axis.isSsim ? 1 : high + margin, ...(sweep.axis.sign > 0 ? pixels : pixels.toReversed()));
  return {
    x: createScale(0, 1.06 * maxBits, MARGIN.left, width - MARGIN.right),
    y: { ...y, start: pixels[0], end: pixels[1] },
  };
}

function drawAxes({ x, y }) {
  const createText = (left, top, anchor, text, attributes = {}) =>
    createShape("text", { x: left, y: top, "text-anchor": anchor, ...attributes }, String(text));
  return [
    ...x.ticks.flatMap((tick) => [
      createShape("path", { class: "grid", d: `M${x.toPixel(tick)} ${y.start}V${y.end}` }),
      createText(x.toPixel(tick), y.start + 15, "middle", tick),
    ]),
    ...y.ticks.flatMap((tick) => [
      createShape("path", { class: "grid", d: `M${x.start} ${y.toPixel(tick)}H${x.end}` }),
      createText(x.start - 5, y.toPixel(tick) + 4, "end", tick),
    ]),
    createText((x.start + x.end) / 2, y.start + 32, "middle", "Leakage in bits"),
    createText(-(y.start + y.end) / 2, 14, "middle", `Bob's ${sweep.axis.label}`, { transform: "rotate(-90)" }),
  ];
}

function drawFrontLine(points, { x, y }) {
  const vertices = [];
  const compareQuality = (a, b) => sweep.axis.sign * (b.trial.quality - a.trial.quality);
  for (const point of points.filter((other) => other.isOnFront).sort(compareQuality)) {
    if (!(vertices.at(-1)?.bits <= point.bits)) vertices.push(point);
  }
  const coordinates = vertices.map((point) => `${x.toPixel(point.bits)},${y.toPixel(point.trial.quality)}`);
  return createShape("polyline", { class: "front-line", points: coordinates.join(" ") });
}

function drawPoint(point, { x, y }, label) {
  const [cx, cy] = [x.toPixel(point.bits), y.toPixel(point.trial.quality)];
  const whiskers = `M${x.toPixel(point.minLimit)} ${cy}H${cx}V${y.toPixel(point.worstQuality)}`;
  const shape = createShape(
    "g",
    { class: "point", "data-trial": point.trial.number },
    createShape("path", { d: whiskers, fill: "none", "pointer-events": "none" }),
    createShape("circle", { cx, cy, r: point.isOnFront ? 5 : 4 }),
  );
  const placement = cx > x.end - 90 ? { x: cx - 13, y: cy + 4, "text-anchor": "end" } : { x: cx + 8, y: cy + 18 };
  if (label) shape.append(createShape("text", { ...placement, stroke: "none", "pointer-events": "none" }, label));
  shape.classList.toggle("front", point.isOnFront);
  shape.classList.toggle("baseline", point.trial.isBaseline);
  shape.classList.toggle("partial", !point.isCandidate && !point.trial.isBaseline);
  shape.classList.toggle("inconclusive", point.isInconclusive);
  return shape;
}

function drawRing(point, { x, y }, className, radius) {
  return createShape("circle", { class: className, cx: x.toPixel(point.bits), cy: y.toPixel(point.trial.quality), r: radius });
}

/** Draw each limit as a line with a tab. One that is not set rests at the edge of the plot. */
function drawLimits(query, { x, y }) {
  const left = x.toPixel(query.maxBits ?? Infinity);
  const top = sweep.axis.isSsim ? y.toPixel(query.minSsim ?? -Infinity) : y.start;
  const drawLimit = (id, path, tabLeft, tabTop, label) =>
    createShape(
      "g",
      { id, class: "limit" },
      createShape("path", { d: path, "stroke-dasharray": "5 3" }),
      createShape("path", { d: path, class: "handle" }),
      createShape("rect", { x: tabLeft, y: tabTop, width: 108, height: 17, rx: 3 }),
      createShape("text", { x: tabLeft + 54, y: tabTop + 13, "text-anchor": "middle" }, label),
    );
  const bitsLabel = query.maxBits === null ? "← drag a limit" : `≤ ${query.maxBits} bits`;
  const ssimLabel = query.minSsim === null ? "↑ drag a limit" : `SSIM ≥ ${query.minSsim}`;
  return [
    createShape("path", { class: "excluded", d: `M${left} ${y.end}H${x.end}V${y.start}H${x.start}V${top}H${left}Z` }),
    drawLimit("bits-limit", `M${left} ${y.start}V${y.end}`, Math.min(left - 54, x.end - 100), y.end - 18, bitsLabel),
    sweep.axis.isSsim ? drawLimit("ssim-limit", `M${x.start} ${top}H${x.end}`, x.end - 130, top - 17, ssimLabel) : "",
  ];
}
