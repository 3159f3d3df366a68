// What the page shows first: the figures, what is left to do, and the legend.

function drawFigures({ before, after }) {
  const seams = (side) => `${seamsOf(side.nodes).length}`;
  const figures = before.figures.map(([label, was], at) => [label, was, after.figures[at][1]]);
  figures.splice(-1, 0, ["Seams", seams(before), seams(after)]);
  const isIdle = ([label, was, is]) => was === is && is === { "Computed wrongly": "0", Loads: "yes" }[label];
  return figures
    .filter((figure) => !isIdle(figure))
    .map(([label, was, is]) => html("div", {}, html("dt", {}, label), html("dd", {}, html("span", { class: "was" }, `${was} → `), is)));
}

function section(id, title, count, ...contents) {
  return html("details", { id, open: "" }, html("summary", {}, title, count !== null && ` (${count.toLocaleString("en")})`), contents);
}

function drawOverview(app) {
  const { after, rewrites, dropped, check, notes, warnings, risky } = app.report;
  const onCpu = after.nodes.filter((node) => !node.isPort && node.device === null);
  const faulty = after.nodes.filter((node) => node.status === "faulty");
  const troubles = [
    ...(after.load_failure ? [`The model does not load there. ${after.load_failure}`] : []),
    ...warnings,
    ...risky.map(({ location, reason }) => `${location} was reported to fail on some devices: ${reason}`),
  ];
  const remarks = [
    check ?? "The outputs of the whole model were not compared.",
    ...dropped.map(({ name, location, reason }) => `Dropped ${name} at ${location}: ${reason}`),
    ...notes,
  ];
  const count = troubles.length + faulty.length;
  return [
    count && section("warnings", "Warnings", count, rows(troubles, (text) => html("p", { class: "callout faulty" }, prose(text))), byAdvice(app, faulty)),
    section("on-cpu", "Still on the CPU", onCpu.length, onCpu.length ? byAdvice(app, onCpu) : html("p", { class: "muted" }, "Nothing.")),
    rewrites.length && section("rewrites", "Rewrites", sum(rewrites, ({ count }) => count), rows(rewrites, (rewrite) => rewriteRow(app, rewrite))),
    section("check", "Verification", null, remarks.map((text) => html("p", {}, prose(text)))),
  ];
}

/** As in the terminal: ops with one cause share a row, and each piece of advice follows the ops that it is for. */
function byAdvice(app, nodes) {
  const time = (members) => sum(members, (node) => node.microseconds);
  const isStranded = (node) => node.status === "stranded";
  const grouped = (members, key) =>
    [...Map.groupBy(members, key).values()].sort((a, b) => isStranded(a[0]) - isStranded(b[0]) || time(b) - time(a));
  const reasonRow = (members) => {
    const [first] = members;
    if (members.length === 1) return nodeRow(app, first, { sub: first.reason });
    const ops = members.some((node) => node.op !== first.op) ? `${first.op} and others` : first.op;
    const title = `${members.length.toLocaleString("en")} × ${isStranded(first) ? "others" : ops} ▾`;
    const memberRow = (node) => nodeRow(app, node, node.reason === first.reason ? {} : { sub: node.reason });
    const toggle = ({ target }) => target.children.length > 1 || target.append(rows(members, memberRow));
    return html("details", { toggle }, row({ tone: first.tone, title, aside: duration(time(members)), sub: first.reason }));
  };
  return grouped(nodes, (node) => node.advice).map((members) =>
    html(
      "div",
      { class: "group" },
      rows(grouped(members, (node) => node.cause ?? `${node.op} ${node.reason}`), reasonRow),
      members[0].advice && html("p", { class: "callout" }, prose(members[0].advice)),
    ),
  );
}

function drawLegend({ devices, before, after }) {
  const entry = (tone, label) => html("span", {}, html("span", { class: `swatch ${tone}` }), label);
  return [
    devices.map((name, at) => entry(`device-${at % DEVICE_TONES}`, name)),
    entry("refused", "✕ Refused, on the CPU"),
    entry("stranded", "Accepted, but left on the CPU"),
    [before, after].some((side) => side.nodes.some((node) => node.status === "faulty")) && entry("faulty", "⚠ Computed wrongly, spoiled by float16, or does not load"),
    entry("seam", "Seam, with its cost"),
    html("span", {}, "✦ Made by a rewrite"),
    html("span", {}, "Times are estimates"),
  ];
}
