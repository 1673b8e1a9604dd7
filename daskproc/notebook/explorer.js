// The explorer in the browser. It shows what widget.py sends, and never sees a whole frame.
// widget.py puts drawing.js in front of this file.

const LAYOUT = `
  <div class="title"></div>
  <div class="row">
    <label>Pattern <select class="pattern"></select></label>
    <label>Colours <select class="colormap"></select></label>
    <label title="The percentiles at the two ends of the colour scale">Contrast
      <input class="low" type="number" min="0" max="100" step="any" aria-label="Lower percentile">
      to <input class="high" type="number" min="0" max="100" step="any" aria-label="Upper percentile">%
    </label>
    <label title="A logarithmic scale"><input class="log" type="checkbox">Log</label>
    <label title="Keep this scale for other frames"><input class="hold" type="checkbox">Hold</label>
  </div>
  <div class="row stepper">
    <label>Frame <input class="number" type="number" min="0"></label>
    <input class="slider" type="range" min="0" aria-label="Frame">
    <span class="caption total"></span>
  </div>
  <div class="row choosers"></div>
  <div class="notice" role="status" hidden></div>
  <div class="error" role="alert"></div>
  <div class="panels">
    <div class="main">
      <div class="place"></div><div class="picture"></div><div class="readout"></div>
    </div>
    <div class="side">
      <div class="distribution"><div class="caption">Histogram</div><div class="histogram"></div></div>
      <div class="statistics"></div>
    </div>
  </div>
  <div class="plot"></div>`;
const COLORMAPS = ["gray", "viridis", "magma", "cividis", "RdBu_r"];
const QUIET_MILLISECONDS = 1000; // the picture fades if the kernel sends nothing for this long
const CLICK_PIXELS = 4;

/** JupyterLab would take the arrow keys and digits for its shortcuts, and it swallows Enter. */
function keepKeys(control) {
  control.dataset.lmSuppressShortcuts = "true";
  if (control.type === "number") {
    control.addEventListener("keydown", (event) => event.key === "Enter" && control.onchange(event));
  }
  return control;
}

function render({ model, el }) {
  const root = html("div", { class: "dp-explorer" });
  root.innerHTML = LAYOUT;
  el.append(root);
  const part = (name) => root.querySelector(`.${name}`);
  root.classList.add(`dp-live-${model.get("_about").id}`);

  // A picture that the kernel no longer updates must not pass for that of the controls.
  // anywidget has no event for a kernel that ends, so this looks from time to time.
  const kernel = model.widget_manager?.kernel;
  const wholeModel = model.widget_manager?.get_model(model.get("_about").id).catch(() => ({}));
  const isWaiting = () => model.get("_asked") !== model.get("_answered");
  let waitingSince = performance.now();
  async function showKernelState() {
    const whole = await wholeModel;
    const isGone = Boolean(kernel?.isDisposed) || (Boolean(whole) && !whole.comm_live);
    const isSilent = isWaiting() && performance.now() - waitingSince > QUIET_MILLISECONDS;
    const notice = isGone
      ? "The kernel was restarted or has stopped. Run the cell again."
      : isSilent ? "Waiting for the kernel… If it was restarted, run the cell again." : "";
    if (notice === part("notice").textContent) return;
    part("notice").textContent = notice;
    part("notice").hidden = !notice;
    root.classList.toggle("stale", Boolean(notice));
    for (const controls of root.querySelectorAll(".row, .panels, .plot")) controls.inert = isGone;
    root.classList.toggle("gone", isGone);
  }
  const watch = setInterval(showKernelState, QUIET_MILLISECONDS / 4);
  const set = (name, value) => {
    if (!isWaiting()) waitingSince = performance.now();
    model.set(name, value);
    model.set("_asked", model.get("_asked") + 1);
    model.save_changes();
  };

  // Pointing. One question is on its way at a time, so that a busy kernel gets no backlog.
  let picture, pointed, asked, dragStart, moveCursor, valueRange, isLog;
  const sideAt = (px) => picture.xs.findLast((x) => px >= x.start) ?? picture.xs[0];
  const placeAt = ([px, py], x = sideAt(px)) =>
    picture.isImage ? [positionAt(picture.y, py), positionAt(x, px)] : [positionAt(x, px)];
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
    const isInside = [[sideAt(px), px], [picture.y, py]].every(([s, p]) => (p - s.start) * (p - s.end) <= 0);
    pointed = isInside ? placeAt([px, py]) : null;
    if (!pointed) part("readout").textContent = "";
    ask();
    if (!dragStart) return;
    picture.selection.setAttribute("d", rectangle([dragStart[0], px], [dragStart[1], py]));
  };
  surface.onpointerup = (event) => {
    const corners = [dragStart, pointerIn(surface, event)];
    dragStart = null;
    if (!picture || !corners[0]) return;
    picture.selection.removeAttribute("d");
    // An axis along which the pointer has hardly moved stays as it is.
    const [across, down] = [0, 1].map((at) => Math.abs(corners[0][at] - corners[1][at]) > CLICK_PIXELS);
    if (!picture.isImage && down) {
      valueRange = corners.map(([, py]) => picture.y.invert(py)).sort((a, b) => a - b);
      showFrame();
    }
    if (!across && !(down && picture.isImage)) return;
    const [one, other] = corners.map((corner) => placeAt(corner, sideAt(corners[0][0])));
    const hasMoved = picture.isImage ? [down, across] : [across];
    const span = (axis) => [Math.min(one[axis], other[axis]), Math.max(one[axis], other[axis]) + 1];
    set("_window", model.get("_drawing").window.map((old, axis) => (hasMoved[axis] ? span(axis) : old)));
  };
  surface.onpointerleave = () => {
    pointed = null;
    part("readout").textContent = "";
  };
  surface.ondblclick = () => {
    valueRange = null;
    showFrame();
    set("_window", []);
  };

  /** The nearest position in range to what was typed; `otherwise` if that is no number. */
  const positionIn = (input, otherwise) =>
    input.value === "" ? otherwise : clamp(Math.round(Number(input.value)), 0, Number(input.max));
  function goTo(number) {
    set("frame", number);
    showNumber(); // also if the frame is the same, since a box may hold a number out of range
  }

  /** A number and a slider for each slice axis, where there are several. */
  function makeChoosers() {
    const { axes } = model.get("_about");
    const choosers = axes.map(([name, size], axis) => {
      const stride = axes.slice(axis + 1).reduce((product, [, length]) => product * length, 1);
      const attributes = { min: 0, max: size - 1, "aria-label": name, "data-stride": stride };
      const inputs = ["number", "range"].map((type) => html("input", { type, ...attributes }));
      inputs[0].onchange = inputs[1].oninput = ({ target }) => {
        const number = Number(part("slider").value);
        const position = Math.floor(number / stride) % size;
        goTo(number + (positionIn(target, position) - position) * stride);
      };
      return size > 1 && html("label", {}, name, ...inputs.map(keepKeys));
    }).filter(Boolean);
    part("choosers").replaceChildren(...(choosers.length > 1 ? choosers : []));
    part("choosers").hidden = choosers.length < 2;
    valueRange = null;
  }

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
    part("log").checked = model.get("log");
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
    for (const input of part("choosers").querySelectorAll("input")) {
      input.value = Math.floor(number / input.dataset.stride) % (Number(input.max) + 1);
    }
    moveCursor?.(number);
  }

  function showFrame() {
    const drawing = model.get("_drawing");
    const { marks: colours, labels } = model.get("_about");
    if (drawing.log !== isLog) [isLog, valueRange] = [drawing.log, null];
    picture = null;
    part("panels").hidden = !drawing.window;
    root.classList.toggle("two", drawing.beside?.length > 0);
    const width = surface.clientWidth;
    if (!drawing.window || !width) return;
    picture = drawing.png ? drawImage(drawing, width, labels) : drawLine(drawing, width, colours, valueRange);
    part("colormap").disabled = part("hold").disabled = !drawing.png;
    picture.selection = svg("path", { class: "cursor" });
    const { xs, y, parts, selection } = picture;
    const bottom = Math.max(y.start, y.end);
    const along = fitting(drawing.ticks.at(-1), xs[0], (some) => widest(some) * 1.3 + 10);
    const frames = xs.flatMap((x) => [border(x, y), ...bottomAxis(x, bottom, drawing.dims.at(-1), along, width)]);
    surface.replaceChildren(svg("svg", { width, height: bottom + 34 }, ...parts, ...frames, selection));
    const isBinned = drawing.png && drawing.steps.some((step) => step > 1);
    const remarks = [drawing.quantity && "the amplitude is drawn", isBinned && `binned ${drawing.steps.join(" × ")}`];
    const captions = remarks.filter(Boolean).map((text) => html("span", { class: "caption" }, text));
    const warnings = drawing.warnings.map((text) => html("span", { class: "warning" }, text));
    const key = drawing.png || labels.length < 2 ? [] : labels.map((_, at) => sideLabel(labels, at));
    part("place").replaceChildren(drawing.place, ...captions, ...warnings, ...key);
    part("statistics").replaceChildren(...drawStatistics(drawing.statistics, labels, colours));
    // The histogram comes last, since it takes the room that the statistics leave.
    part("histogram").replaceChildren(drawHistogram(drawing, part("histogram").clientWidth));
    pointed &&= [...pointed]; // the same place has a new value
    ask();
  }

  function showPlot() {
    const plot = model.get("_plot");
    const show = (...nodes) => part("plot").replaceChildren(...nodes);
    moveCursor = null;
    const button = (text) => Object.assign(html("button", {}, text), { onclick: () => model.send({ measure: true }) });
    if (plot.error) return show(html("div", { class: "error" }, `No quartile plot: ${plot.error} `, button("Try again")));
    if ("progress" in plot) return show(html("label", {}, "Quartiles of each frame", html("progress", { value: plot.progress })));
    if (plot.offer) return show(button(`Plot the quartiles of each frame (reads ${plot.offer})`));
    const width = part("plot").clientWidth;
    if (!plot.band || !width) return show();
    const { frames, labels, marks: colours } = model.get("_about");
    const y = scale(extent(...plot.band), [116, 6]);
    const values = ticks(y, 32);
    const x = positions([0, frames], [margin(values), width - 12]);
    const place = runPlaces(x, plot.step);
    const cursor = svg("path", { class: "cursor" });
    const chart = svg(
      "svg",
      { width, height: 136 },
      band(plot.band, place, y),
      curve(plot.median, place, y),
      border(x, y),
      ...leftAxis(y, x.start, "", values),
      ...bottomAxis(x, y.start, "", horizontalTicks(x, (spacing) => ticks(x, spacing, 1)), width),
      cursor,
      marks(plot.marked, place, y.start, colours.NaN),
    );
    chart.onclick = (event) => {
      const reach = Math.floor((CLICK_PIXELS * frames) / (x.end - x.start));
      model.send({ pick: positionAt(x, pointerIn(chart, event)[0]), reach });
    };
    moveCursor = (number) => cursor.setAttribute("d", `M${x(number)} ${y.start}V${y.end}`);
    const ticked = plot.marked.length ? " Ticks mark more masked values, NaN or infinity than is usual." : "";
    const whose = labels.length > 1 ? ` of “${labels[0]}”` : "";
    show(html("div", { class: "caption" }, `Median and quartiles${whose} by frame number; click to go there.${ticked}`), chart);
    showNumber();
  }

  for (const name of ["pattern", "colormap"]) part(name).onchange = () => set(name, part(name).value);
  part("low").onchange = part("high").onchange = () =>
    set("contrast", [Number(part("low").value), Number(part("high").value)]);
  part("log").onchange = () => set("log", part("log").checked);
  part("hold").onchange = () => set("_hold", part("hold").checked);
  part("slider").oninput = part("number").onchange = ({ target }) =>
    goTo(positionIn(target, Number(part("slider").value)));
  root.querySelectorAll("input, select").forEach(keepKeys);

  model.on("change:_about", makeChoosers);
  model.on("change:_answered", () => {
    waitingSince = performance.now();
    showKernelState();
  });
  for (const name of ["_about", "pattern", "colormap", "contrast", "log", "_hold", "error"]) {
    model.on(`change:${name}`, showControls);
  }
  model.on("change:frame", showNumber);
  model.on("change:_drawing", showFrame);
  model.on("change:_plot", showPlot);
  model.on("msg:custom", onMessage);
  makeChoosers();
  showControls();

  let lastWidth;
  const sizes = new ResizeObserver(() => {
    if (root.clientWidth === lastWidth) return;
    lastWidth = root.clientWidth;
    showFrame();
    showPlot();
  });
  sizes.observe(root);
  return () => {
    sizes.disconnect();
    clearInterval(watch);
  };
}

export default { render };
