// Axes, images, lines and histograms as SVG. It knows nothing of the widget's state.
// Text from files goes in as text nodes only.

const DIGIT = 7.1; // the width of one in pixels, in a font as wide as DejaVu Sans
const TALLEST_IMAGE = 512;
const HEADING = 20; // the height of the label over each of two pictures

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** A linear map from values to pixels. It works in halves, whose difference cannot overflow. */
function scale([low, high], [start, end]) {
  const map = (value) => start + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (end - start);
  const invert = (pixel) => low + ((pixel - start) / (end - start)) * (high - low);
  return Object.assign(map, { low, high, start, end, invert });
}

/** Round values along a scale, about `spacing` pixels apart, each with its label. */
function ticks({ low, high, start, end }, spacing, leastStep = 0) {
  const count = Math.max(2, Math.abs(end - start) / spacing);
  const rough = Math.max(high / count - low / count, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.ceil(count) + 1 }, (_, at) => (first + at) * step)
    .filter((value) => value <= high)
    .map((value) => [value, numberText(value)]);
}

function numberText(value) {
  const rounded = Number(value.toPrecision(12));
  const isPlain = !rounded || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e7);
  return isPlain ? String(rounded) : rounded.toExponential();
}

/** Ticks for a scale whose numbers are logarithms: at powers of ten, if it spans several. */
function logTicks(axis, spacing) {
  if (axis.high - axis.low >= 2) {
    return ticks(axis, spacing, 1).map(([power]) => [power, numberText(10 ** power)]);
  }
  const plain = ticks({ ...axis, low: 10 ** axis.low, high: 10 ** axis.high }, spacing);
  const factors = [1, 2, 5, 10, 20, 50, 100, 200, 500].map((factor) => factor * 10 ** Math.floor(axis.low));
  const values = axis.high - axis.low < 0.8 ? plain.map(([value]) => value) : factors;
  const kept = [];
  for (const value of values) {
    const at = Math.log10(value);
    const hasRoom = !kept.length || Math.abs(axis(at) - axis(kept.at(-1)[0])) >= spacing / 2;
    if (at >= axis.low && at <= axis.high && hasRoom) kept.push([at, numberText(value)]);
  }
  return kept;
}

const widest = (ticks) => DIGIT * Math.max(1, ...ticks.map(([, text]) => text.length));
/** The room that a vertical axis takes. */
const margin = (ticks) => widest(ticks) + 28;
/** Of some lists of ticks, from many to few, the first whose labels have `room` between them. */
const fitting = (choices, map, room) =>
  choices.find((ticks) => ticks.every(([at], n) => !n || Math.abs(map(at) - map(ticks[n - 1][0])) >= room(ticks))) ??
  choices.at(-1).slice(0, 1);
/** The most ticks that fit along a horizontal scale. `make(spacing)` gives some. */
const horizontalTicks = (x, make) => fitting([50, 90, 200].map(make), x, (some) => widest(some) + 10);

function bottomAxis(x, top, name, ticks, width) {
  const label = (at, down, text) => {
    const half = (DIGIT * text.length) / 2;
    return svg("text", { x: clamp(at, half, width - half), y: top + down, "text-anchor": "middle" }, text);
  };
  return [
    ...ticks.flatMap(([value, text]) => [
      svg("path", { class: "rule", d: `M${x(value)} ${top}v4` }),
      label(x(value), 15, text),
    ]),
    label((x.start + x.end) / 2, 29, name),
  ];
}

function leftAxis(y, left, name, ticks) {
  const transform = `translate(11 ${(y.start + y.end) / 2}) rotate(-90)`;
  return [
    ...ticks.flatMap(([value, text]) => [
      svg("path", { class: "rule", d: `M${left} ${y(value)}h-4` }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, text),
    ]),
    svg("text", { transform, "text-anchor": "middle" }, name),
  ];
}

const rectangle = ([x0, x1], [y0, y1]) => `M${x0} ${y0}H${x1}V${y1}H${x0}z`;
const border = (x, y) =>
  svg("path", { class: "rule", d: rectangle([x.start, x.end], [y.start, y.end]) });

/** The range of the numbers in `lines`, with a little room around it. */
function extent(...lines) {
  const values = lines.flat().filter((value) => value !== null);
  if (!values.length) return [0, 1];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = high / 20 - low / 20 || Math.abs(low) / 20 || 1;
  return [Math.max(low - room, -Number.MAX_VALUE), Math.min(high + room, Number.MAX_VALUE)];
}

/** The stretches of two lines that hold no gap, as lists of [x, y of one, y of the other]. */
function stretches([lower, upper], place, y) {
  const found = [[]];
  lower.forEach((value, at) => {
    if (value === null) found.push([]);
    else found.at(-1).push([place(at), y(value), y(upper[at])]);
  });
  return found.filter((points) => points.length);
}

function curve(lines, place, y) {
  const path = (points) => `M${points.map(([x, low, high]) => `${x} ${low} ${x} ${high}`).join(" ")}`;
  return svg("path", { class: "curve", d: stretches(lines, place, y).map(path).join("") });
}

function band(lines, place, y) {
  const edge = (points, side) => points.map((point) => `${point[0]} ${point[side]}`).join(" ");
  const path = (points) => `M${edge(points, 1)} ${edge([...points].reverse(), 2)}z`;
  return svg("path", { class: "band", d: stretches(lines, place, y).map(path).join("") });
}

function marks(runs, place, bottom, stroke) {
  const d = runs.map((run) => `M${place(run)} ${bottom}v-10`).join("");
  return svg("path", { d, stroke, "stroke-width": 3 });
}

/** The scale of the positions from `start` up to `stop`, each of which has a width. */
const positions = ([start, stop], pixels) => scale([start - 0.5, stop - 0.5], pixels);
const positionAt = (axis, pixel) =>
  clamp(Math.round(axis.invert(pixel)), axis.low + 0.5, axis.high - 0.5);
/** The pixel at the middle of each run of `step` positions. */
const runPlaces = (x, step) => (run) => Math.min(x(x.low + (run + 0.5) * step), x.end);

function pointerIn(node, event) {
  const { left, top } = node.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/** The name of one of two arrays, with the colour that its line and its histogram have. */
const sideLabel = (labels, at) =>
  html("div", { class: "label", title: labels[at] }, html("i", { class: "swatch", "data-side": at }), labels[at]);

function drawImage(drawing, width, labels) {
  const sides = [drawing, ...drawing.beside];
  const left = margin(drawing.ticks[0].flat());
  const height = Math.min(((width - left) / sides.length - 12) * drawing.aspect, TALLEST_IMAGE);
  const top = 6 + (sides.length > 1 ? HEADING : 0);
  const y = positions(drawing.window[0], [top, top + height]);
  const side = height / drawing.aspect;
  // Narrow pictures stand further apart, so that their headings have room.
  const pitch = Math.min(Math.max(side + 12, 180), (width - left) / sides.length);
  const xs = sides.map((_, at) => positions(drawing.window[1], [left + at * pitch, left + at * pitch + side]));
  const [x] = xs;
  // The last bin of an axis may be short, so the image can reach past its box, which clips it.
  const [tall, wide] = drawing.window.map(([start, stop], axis) => {
    const step = drawing.steps[axis];
    return `${(100 * step * Math.ceil((stop - start) / step)) / (stop - start)}%`;
  });
  // Sharp pixels, unless the box is too small for them all: a NaN's might be among those dropped.
  const fits = [y, x].every((s, axis) => s.end - s.start + 1 >= (s.high - s.low) / drawing.steps[axis]);
  const style = `image-rendering:${fits ? "pixelated" : "auto"}`;
  const boxes = sides.map(({ png }, at) => {
    const href = `data:image/png;base64,${png}`;
    const image = svg("image", { href, style, width: wide, height: tall, preserveAspectRatio: "none" });
    return svg("svg", { x: xs[at].start, y: y.start, width: side, height }, image);
  });
  const axis = leftAxis(y, left, drawing.dims[0], fitting(drawing.ticks[0], y, () => 20));
  const headings = xs.map(({ start }, at) =>
    svg("foreignObject", { x: start, y: 0, width: pitch - 8, height: HEADING }, sideLabel(labels, at)),
  );
  return { xs, y, isImage: true, parts: [...boxes, ...axis, ...(sides.length > 1 ? headings : [])] };
}

/** `range` is that of the values, if the user has chosen one. */
function drawLine(drawing, width, colours, range) {
  const sides = [drawing, ...drawing.beside];
  const y = scale(range ?? extent(...sides.flatMap((side) => [side.least, side.greatest])), [300, 6]);
  const values = (drawing.log ? logTicks : ticks)(y, 32);
  const x = positions(drawing.window[0], [margin(values), width - 12]);
  const place = runPlaces(x, drawing.steps[0]);
  const curves = sides.flatMap((side, at) => [
    filled(curve([side.least, side.greatest], place, y), { "data-side": at }, []),
    ...Object.entries(side.marks).map(([name, runs]) => marks(runs, place, y.start, colours[name])),
  ]);
  const height = y.start - y.end;
  const clipped = svg("svg", { y: y.end, width, height, viewBox: `0 ${y.end} ${width} ${height}` }, ...curves);
  return { xs: [x], y, parts: [clipped, ...leftAxis(y, x.start, drawing.quantity, values)] };
}

function drawHistogram({ histogram: { counts, range }, limits, scale: shades, png, log }, width) {
  const x = scale(range, [12, width - 12]);
  const y = scale([0, Math.max(1, ...counts.flat())], [130, 6]);
  const bars = counts.map((bins, side) => {
    const step = (x.end - x.start) / bins.length;
    const outline = bins.map((count) => `V${Math.min(y(count), y.start - !!count)}h${step}`);
    return svg("path", { class: "bars", "data-side": side, d: `M${x.start} ${y.start}${outline.join("")}V${y.start}z` });
  });
  const [low, high] = limits.map(x);
  // The colour scale, under the values that it stands for.
  const edges = shades.map((_, at) => (at ? low + ((at - 0.5) / (shades.length - 1)) * (high - low) : x.start));
  const strip = shades.map((fill, at) => svg("path", { fill, d: rectangle([edges[at], x.end], [132, 142]) }));
  const ends = svg("path", { class: "cursor", d: `M${low} 6V142M${high} 6V142` });
  return svg(
    "svg",
    { width, height: 162 },
    ...bars,
    ...(png ? [...strip, ends] : []),
    border(x, y),
    ...bottomAxis(x, png ? 142 : 130, "", horizontalTicks(x, (spacing) => (log ? logTicks : ticks)(x, spacing)), width),
  );
}

/** Two tables, of values and of counts, which stand side by side if there is room. */
function drawStatistics(rows, labels, colours) {
  const head = () => html("tr", {}, html("th", {}), ...labels.map((_, at) => html("th", {}, sideLabel(labels, at))));
  const row = ([name, ...values]) => {
    const swatch = name in colours ? html("i", { class: "swatch", style: `background:${colours[name]}` }) : "";
    const heading = html("th", {}, html("span", { class: "caption" }, name), swatch);
    return html("tr", { "data-label": name }, heading, ...values.map((value) => html("td", {}, value)));
  };
  const firstCount = rows.findIndex(([name]) => name === "count");
  return [rows.slice(0, firstCount), rows.slice(firstCount)].map((some) =>
    html("table", {}, labels.length > 1 ? head() : "", ...some.map(row)),
  );
}
