// The side panel's views of time, memory, float16 and quantization.

/** Those that have something to show, by name. */
function viewsOf({ simulation, narrowing, hazards, accuracy }) {
  const views = [
    ["Overview", drawOverview],
    ["Time", drawTime],
    ["Memory", drawMemory],
    ["Float16", (simulation || narrowing || hazards.length) && drawFloat16],
    ["Quantization", accuracy && drawQuantization],
  ];
  return new Map(views.filter(([, draw]) => draw));
}

/** Each line is a label and a measure of one side. */
function comparison({ before, after }, lines, total, format) {
  const line = (label, measure) => html("tr", {}, html("th", {}, label), [before, after].map((side) => html("td", {}, format(measure(side)))));
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ["", "Before", "After"].map((text) => html("th", {}, text)))),
    html("tbody", {}, lines.filter(([, measure]) => measure(before) || measure(after)).map(([label, measure]) => line(label, measure))),
    html("tfoot", {}, line(total, (side) => sum(lines, ([, measure]) => measure(side)))),
  );
}

function drawTime(app) {
  const { devices, after } = app.report;
  const on = (device) => (side) => sum(side.nodes, (node) => (node.device === device ? node.microseconds : 0));
  const copies = (tensors) => sum(tensors, (tensor) => tensor.seam ?? 0);
  const atEnds = (side) => {
    const seams = new Set(seamsOf(side.nodes));
    return side.sheets.flatMap((sheet) => sheet.tensors).filter((tensor) => !seams.has(tensor));
  };
  const lines = [
    ...devices.map((name, at) => [`Ops on ${name}`, on(at)]),
    ["Ops on the CPU", on(null)],
    ["Copies at seams", (side) => copies(seamsOf(side.nodes))],
    ["Copies of inputs and outputs", (side) => copies(atEnds(side))],
    ["Starting partitions", (side) => sum(side.sheets, (sheet) => sheet.launches)],
  ];
  const seams = seamsOf(after.nodes).sort((a, b) => b.seam - a.seam);
  const seamRow = ({ producer, seam, type }) =>
    row({ tone: "seam", title: `After ${titleOf(producer)}`, aside: copyCost(seam), sub: type, click: () => app.goTo(producer) });
  const ops = after.nodes.filter((node) => node.microseconds).sort((a, b) => b.microseconds - a.microseconds);
  return [
    section("costs", "One call", null, comparison(app.report, lines, "Estimated time", duration)),
    seams.length && section("seams", "Remaining seams", seams.length, rows(seams, seamRow)),
    ops.length && section("slowest", "Ops, by time", null, rows(ops, (node) => nodeRow(app, node))),
  ];
}

function drawMemory(app) {
  const { before, after } = app.report;
  const lines = [
    ["Tensors", ({ memory }) => memory.tensor_bytes],
    ["The runtime's own", ({ memory }) => memory.peak_bytes - memory.tensor_bytes],
  ];
  const most = Math.max(before.memory.tensor_bytes, after.memory.tensor_bytes);
  const live = ({ name, memory, nodes }) => {
    const tensorRow = (tensor) => {
      const writer = nodes.find((node) => node.writes.some(({ name }) => name === tensor.name) || `from ${node.place}` === tensor.name);
      const click = () => writer && app.goTo(writer);
      return row({ tone: writer?.tone ?? "port", title: tensor.type, aside: size(tensor.bytes), sub: tensor.name, share: tensor.bytes / most, click });
    };
    const where = html("p", { class: "muted" }, memory.op ? `At ${memory.op}` : "In the graphs that the first never runs");
    return memory.live.length > 0 && section(`live-${name.toLowerCase()}`, `Live at the peak, ${name.toLowerCase()}`, memory.live.length, where, rows(memory.live, tensorRow));
  };
  const limit = after.memory.max_bytes && html("p", {}, `The limit is ${size(after.memory.max_bytes)}.`);
  return [section("peak", "Besides the weights", null, comparison(app.report, lines, "Peak memory", size), limit), live(after), live(before)];
}

function drawFloat16(app) {
  const { simulation, narrowing, hazards, after } = app.report;
  const outcome = ({ calls, right_calls, largest_deviation }) =>
    `On inputs of several scales, the outputs are right in ${right_calls} of ${counted(calls, "call")}` +
    (right_calls ? `, to within ${largest_deviation.toExponential(1)} of their size.` : ".");
  const hazardRow = ({ location, kind, reason }) => {
    const node = after.nodes.find((node) => node.reason === reason && node.place === location);
    return row({ tone: "faulty", title: location, aside: kind, sub: reason, click: () => node && app.goTo(node) });
  };
  const listed = hazards.length
    ? [rows(hazards, hazardRow), html("p", { class: "callout" }, prose(hazards[0].advice))]
    : html("p", { class: "muted" }, "None on the inputs that the model is expected to get.");
  return [
    section("simulation", "In the device's arithmetic", null, [simulation && outcome(simulation), narrowing].map((text) => text && html("p", {}, text))),
    section("hazards", "Hazards", hazards.length, listed),
  ];
}

function drawQuantization(app) {
  const { accuracy, before } = app.report;
  // JSON has no infinity, which is the ratio of a result without noise.
  const decibels = (ratio) => (ratio === null ? "exact" : `${ratio.toFixed(1)} dB`);
  const agreement = (share) => share !== null && `, and the same top 1 in ${Math.round(100 * share)}%`;
  const outputs = accuracy.outputs.map(({ name, snr, top1_agreement }) => [shortened(name, 24), [decibels(snr), agreement(top1_agreement)]]);
  const layerRow = ({ location, snr_before, snr_after }) => {
    const node = before.nodes.find((node) => node.place === location);
    const aside = `${decibels(snr_before)} → ${decibels(snr_after)}`;
    return row({ tone: "port", title: location, aside, sub: node?.name, click: () => node && app.goTo(node) });
  };
  const samples = `Calibrated on ${counted(accuracy.calibration_samples, "sample")}, and measured on ${accuracy.held_samples || "the same"}.`;
  const widths = [["8 bits", accuracy.int8_layers], ["16 bits", accuracy.int16_layers], ["Floats", accuracy.float_layers]];
  return [
    section("accuracy", "Signal to noise", null, html("p", { class: "muted" }, samples), facts(outputs)),
    accuracy.worst_layers.length && section("losses", "Layers that lose most", null, rows(accuracy.worst_layers, layerRow)),
    section("widths", "Activations", null, facts(widths.map(([name, count]) => [name, count && counted(count, "layer")]))),
  ];
}
