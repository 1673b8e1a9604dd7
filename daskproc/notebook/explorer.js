// The explorer in the browser. It draws what widget.py sends, and never sees a whole frame.
// Text from files goes in as text nodes only.

const LAYOUT = `
  <div class="row">
    <span class="title"></span>
    <label>Pattern <select class="pattern"></select></label>
    <label>Colours <select class="colormap"></select></label>
    <label title="The percentiles at the two ends of the colour scale">Contrast
      <input class="low" type="number" min="0" max="100" step="any" aria-label="Lower percentile">
      to <input class="high" type="number" min="0" max="100" step="any" aria-label="Upper percentile">%
    </label>
    <label title="Keep this scale for other frames"><input class="hold" type="checkbox">Hold</label>
  </div>
  <div class="row stepper">
    <label>Frame <input class="number" type="number" min="0"></label>
    <input class="slider" type="range" min="0" aria-label="Frame">
    <span class="caption total"></span>
  </div>
  <div class="error" role="alert"></div>
  <div class="panels">
    <div class="main">
      <div class="place"></div><div class="picture"></div><div class="readout"></div>
    </div>
    <div class="side">
      <div class="caption">Histogram</div><div class="histogram"></div><div class="statistics"></div>
    </div>
  </div>
  <div class="plot"></div>`;
const COLORMAPS = ["gray", "viridis", "magma", "cividis", "RdBu_r"];
const LEFT = 58; // room for the labels of a vertical axis
const TALLEST_IMAGE = 512;
const CLICK_PIXELS = 4;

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
function ticks({ low, high, start, end }, spacing, leastStep) {
  const count = Math.max(2, Math.abs(end - start) / spacing);
  const rough = Math.max(high / count - low / count, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.ceil(count) + 1 }, (_, at) => (first + at) * step)
    .filter((value) => value <= high)
    .map((value) => {
      const rounded = Number(value.toPrecision(12));
      const isPlain = !rounded || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e7);
      return [value, isPlain ? String(rounded) : rounded.toExponential()];
    });
}

function bottomAxis(x, top, name, leastStep = 0) {
  const label = (at, down, text) => svg("text", { x: at, y: top + down, "text-anchor": "middle" }, text);
  return [
    ...ticks(x, 60, leastStep).flatMap(([value, text]) => [
      svg("path", { class: "rule", d: `M${x(value)} ${top}v4` }),
      label(x(value), 15, text),
    ]),
    label((x.start + x.end) / 2, 29, name),
  ];
}

function leftAxis(y, left, name, leastStep = 0) {
  const transform = `translate(${left - LEFT + 10} ${(y.start + y.end) / 2}) rotate(-90)`;
  return [
    ...ticks(y, 32, leastStep).flatMap(([value, text]) => [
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

function drawImage(drawing, width) {
  const height = Math.min((width - LEFT - 12) * drawing.aspect, TALLEST_IMAGE);
  const y = positions(drawing.window[0], [6, 6 + height]);
  const x = positions(drawing.window[1], [LEFT, LEFT + height / drawing.aspect]);
  // The last bin of an axis may be short, so the image can reach past its box, which clips it.
  const [tall, wide] = drawing.window.map(([start, stop], axis) => {
    const step = drawing.steps[axis];
    return `${(100 * step * Math.ceil((stop - start) / step)) / (stop - start)}%`;
  });
  const href = `data:image/png;base64,${drawing.png}`;
  // Sharp pixels, unless the box is too small for them all: a NaN's might be among those dropped.
  const fits = [y, x].every((s, axis) => s.end - s.start + 1 >= (s.high - s.low) / drawing.steps[axis]);
  const style = `image-rendering:${fits ? "pixelated" : "auto"}`;
  const image = svg("image", { href, style, width: wide, height: tall, preserveAspectRatio: "none" });
  const box = svg("svg", { x: x.start, y: y.start, width: x.end - x.start, height }, image);
  return { x, y, axes: [y, x], parts: [box, ...leftAxis(y, LEFT, drawing.dims[0], 1)] };
}

function drawLine(drawing, width, colours) {
  const lines = [drawing.least, drawing.greatest];
  const x = positions(drawing.window[0], [LEFT, width - 12]);
  const y = scale(extent(...lines), [300, 6]);
  const place = runPlaces(x, drawing.steps[0]);
  const marked = Object.entries(drawing.marks).map(([name, runs]) =>
    marks(runs, place, y.start, colours[name]),
  );
  return { x, y, axes: [x], parts: [curve(lines, place, y), ...marked, ...leftAxis(y, LEFT, "")] };
}

function drawHistogram({ histogram: { counts, range }, limits, scale: shades, png }, width) {
  const x = scale(range, [12, width - 12]);
  const y = scale([0, Math.max(1, ...counts)], [130, 6]);
  const step = (x.end - x.start) / counts.length;
  const outline = counts.map((count) => `V${Math.min(y(count), y.start - !!count)}h${step}`);
  const [low, high] = limits.map(x);
  // The colour scale, under the values that it stands for.
  const edges = shades.map((_, at) => (at ? low + ((at - 0.5) / (shades.length - 1)) * (high - low) : x.start));
  const strip = shades.map((fill, at) => svg("path", { fill, d: rectangle([edges[at], x.end], [132, 142]) }));
  const ends = svg("path", { class: "cursor", d: `M${low} 6V142M${high} 6V142` });
  return svg(
    "svg",
    { width, height: 162 },
    svg("path", { class: "bars", d: `M${x.start} ${y.start}${outline.join("")}V${y.start}z` }),
    ...(png ? [...strip, ends] : []),
    border(x, y),
    ...bottomAxis(x, png ? 142 : 130, ""),
  );
}

function render({ model, el }) {
  const root = html("div", { class: "dp-explorer" });
  root.innerHTML = LAYOUT;
  el.append(root);
  const part = (name) => root.querySelector(`.${name}`);
  const set = (name, value) => {
    model.set(name, value);
    model.save_changes();
  };

  // Pointing. One question is on its way at a time, so that a busy kernel gets no backlog.
  let picture, pointed, asked, dragStart, moveCursor;
  const placeAt = ([px, py]) => picture.axes.map((axis) => positionAt(axis, axis === picture.x ? px : py));
  function ask() {
    if (asked || !pointed) return;
    asked = pointed;
    model.send({ point: asked });
  }
  function onMessage({ value }) {
    if (!asked) return; // another view of this widget asked
    const hasMoved = asked !== pointed;
    asked = null;
    part("readout").textContent = pointed ? value : "";
    if (hasMoved) ask();
  }
  const surface = part("picture");
  surface.onpointerdown = (event) => {
    dragStart = pointerIn(surface, event);
    surface.setPointerCapture(event.pointerId);
  };
  surface.onpointermove = (event) => {
    if (!picture) return;
    const [px, py] = pointerIn(surface, event);
    const isInside = [[picture.x, px], [picture.y, py]].every(([s, p]) => (p - s.start) * (p - s.end) <= 0);
    pointed = isInside ? placeAt([px, py]) : null;
    if (!pointed) part("readout").textContent = "";
    ask();
    if (!dragStart) return;
    const down = picture.axes.length === 2 ? [dragStart[1], py] : [picture.y.start, picture.y.end];
    picture.selection.setAttribute("d", rectangle([dragStart[0], px], down));
  };
  surface.onpointerup = (event) => {
    const corners = [dragStart, pointerIn(surface, event)];
    dragStart = null;
    if (!picture || !corners[0]) return;
    picture.selection.removeAttribute("d");
    if (Math.abs(corners[0][0] - corners[1][0]) <= CLICK_PIXELS) return;
    const [one, other] = corners.map(placeAt);
    set("_window", one.map((at, axis) => [Math.min(at, other[axis]), Math.max(at, other[axis]) + 1]));
  };
  surface.onpointerleave = () => {
    pointed = null;
    part("readout").textContent = "";
  };
  surface.ondblclick = () => set("_window", []);

  function showControls() {
    const about = model.get("_about");
    const choose = (name, choices) => {
      const all = [...new Set([...choices, model.get(name)])];
      part(name).replaceChildren(...all.map((choice) => new Option(choice)));
      part(name).value = model.get(name);
    };
    choose("pattern", about.patterns);
    choose("colormap", COLORMAPS);
    part("title").textContent = about.title;
    [part("low").value, part("high").value] = model.get("contrast");
    part("hold").checked = model.get("_hold");
    part("stepper").hidden = about.frames < 2;
    part("slider").max = part("number").max = about.frames - 1;
    part("total").textContent = `${about.frames.toLocaleString("en")} frames`;
    part("error").textContent = model.get("error");
    part("error").hidden = !model.get("error");
    showNumber();
  }

  function showNumber() {
    const frame = model.get("frame");
    const number = frame < 0 ? frame + model.get("_about").frames : frame;
    part("slider").value = part("number").value = number;
    moveCursor?.(number);
  }

  function showFrame() {
    const drawing = model.get("_drawing");
    const colours = model.get("_about").marks;
    picture = null;
    part("panels").hidden = !drawing.window;
    const width = surface.clientWidth;
    if (!drawing.window || !width) return;
    picture = drawing.png ? drawImage(drawing, width) : drawLine(drawing, width, colours);
    part("colormap").disabled = part("hold").disabled = !drawing.png;
    picture.selection = svg("path", { class: "cursor" });
    const { x, y, parts, selection } = picture;
    const bottom = Math.max(y.start, y.end);
    const axis = bottomAxis(x, bottom, drawing.dims.at(-1), 1);
    surface.replaceChildren(svg("svg", { width, height: bottom + 34 }, ...parts, border(x, y), ...axis, selection));
    const isBinned = drawing.png && drawing.steps.some((step) => step > 1);
    const binning = isBinned ? [html("span", { class: "caption" }, ` · binned ${drawing.steps.join(" × ")}`)] : [];
    part("place").replaceChildren(drawing.place, ...binning);
    part("histogram").replaceChildren(drawHistogram(drawing, part("side").clientWidth));
    part("statistics").replaceChildren(
      ...drawing.statistics.map(([label, value]) => {
        const swatch = label in colours ? html("i", { class: "swatch", style: `background:${colours[label]}` }) : "";
        const name = html("span", {}, html("span", { class: "caption" }, label), swatch);
        return html("div", { "data-label": label }, name, html("span", {}, value));
      }),
    );
    pointed &&= [...pointed]; // the same place has a new value
    ask();
  }

  function showPlot() {
    const plot = model.get("_plot");
    const show = (...nodes) => part("plot").replaceChildren(...nodes);
    moveCursor = null;
    if (plot.error) return show(html("div", { class: "error" }, `No quartile plot: ${plot.error}`));
    if ("progress" in plot) return show(html("label", {}, "Quartiles of each frame", html("progress", { value: plot.progress })));
    if (plot.offer) {
      const button = html("button", {}, `Plot the quartiles of each frame (reads ${plot.offer})`);
      button.onclick = () => model.send({ measure: true });
      return show(button);
    }
    const width = part("plot").clientWidth;
    if (!plot.band || !width) return show();
    const { frames, marks: colours } = model.get("_about");
    const x = positions([0, frames], [LEFT, width - 12]);
    const y = scale(extent(...plot.band), [116, 6]);
    const place = runPlaces(x, plot.step);
    const cursor = svg("path", { class: "cursor" });
    const chart = svg(
      "svg",
      { width, height: 136 },
      band(plot.band, place, y),
      curve(plot.median, place, y),
      border(x, y),
      ...leftAxis(y, LEFT, ""),
      ...bottomAxis(x, y.start, "", 1),
      cursor,
      marks(plot.marked, place, y.start, colours.NaN),
    );
    chart.onclick = (event) => {
      const reach = Math.floor((CLICK_PIXELS * frames) / (x.end - x.start));
      model.send({ pick: positionAt(x, pointerIn(chart, event)[0]), reach });
    };
    moveCursor = (number) => cursor.setAttribute("d", `M${x(number)} ${y.start}V${y.end}`);
    const ticked = plot.marked.length ? " Ticks mark more NaN or infinity than is usual." : "";
    show(html("div", { class: "caption" }, `Median and quartiles by frame number; click to go there.${ticked}`), chart);
    showNumber();
  }

  for (const name of ["pattern", "colormap"]) part(name).onchange = () => set(name, part(name).value);
  part("low").onchange = part("high").onchange = () =>
    set("contrast", [Number(part("low").value), Number(part("high").value)]);
  part("hold").onchange = () => set("_hold", part("hold").checked);
  part("slider").oninput = part("number").onchange = ({ target }) =>
    set("frame", clamp(Math.round(Number(target.value)), 0, Number(target.max)));
  // JupyterLab would take the arrow keys and digits for its shortcuts, and it swallows Enter.
  for (const control of root.querySelectorAll("input, select")) {
    control.dataset.lmSuppressShortcuts = "true";
    if (control.type !== "number") continue;
    control.addEventListener("keydown", (event) => {
      if (event.key === "Enter") control.onchange(event);
    });
  }

  for (const name of ["_about", "pattern", "colormap", "contrast", "_hold", "error"]) {
    model.on(`change:${name}`, showControls);
  }
  model.on("change:frame", showNumber);
  model.on("change:_drawing", showFrame);
  model.on("change:_plot", showPlot);
  model.on("msg:custom", onMessage);
  showControls();

  let lastWidth;
  const sizes = new ResizeObserver(() => {
    if (root.clientWidth === lastWidth) return;
    lastWidth = root.clientWidth;
    showFrame();
    showPlot();
  });
  sizes.observe(root);
  return () => sizes.disconnect();
}

export default { render };
