// What the side panel says of the selection.

const PAGE_OF_ROWS = 50;

/** A long list grows on request. */
function rows(items, makeRow) {
  const list = html("ul");
  const extend = (from) => {
    const added = items.slice(from, from + PAGE_OF_ROWS).map((item) => html("li", {}, makeRow(item)));
    const rest = items.length - from - PAGE_OF_ROWS;
    const click = () => {
      more.remove();
      extend(from + PAGE_OF_ROWS)[0].querySelector("button")?.focus();
    };
    const more = rest > 0 && html("li", {}, html("button", { type: "button", click }, `Show more of ${rest}`));
    filled(list, {}, [added, more]);
    return added;
  };
  extend(0);
  return list;
}

function row({ tone, title, aside, sub, click }) {
  return html(
    "button",
    { type: "button", class: "row", click },
    html("span", { class: `swatch ${tone}` }),
    html("span", {}, shortened(title, 200)),
    html("span", { class: "aside" }, aside),
    sub && html("small", {}, shortened(sub, 400)),
  );
}

function nodeRow(app, node, { aside = duration(node.microseconds), sub } = {}) {
  return row({ tone: node.tone, title: titleOf(node), aside, sub, click: () => app.goTo(node) });
}

/** Sets what is between backticks as code. */
function prose(text) {
  return text.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part));
}

function part(heading, ...contents) {
  return [html("h3", {}, heading), contents];
}

function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return html("dl", { class: "facts" }, known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function describe(app, item) {
  const pane = app.paneOf(item);
  const button = (label, act) => html("button", { type: "button", click: () => (act(), pane.view.focus()) }, label);
  return [
    item.children ? describeFold(app, item) : describeNode(app, item),
    item.children && button("Unfold", () => pane.enter(item)),
    item.parent?.parent && button("Fold with its neighbours", () => pane.leave(item)),
  ];
}

function describeFold(app, fold) {
  const types = [...Map.groupBy(fold.nodes, (node) => node.op)].sort(([, a], [, b]) => b.length - a.length);
  const seams = seamsOf(fold.nodes);
  return [
    html("h2", {}, labelsOf(fold, app.report)[0]),
    facts([
      ["Estimated time", duration(fold.microseconds)],
      ["Seams", seams.length && `${seams.length}, costing ${duration(sum(seams, (tensor) => tensor.seam))}`],
    ]),
    part("Holds", rows(types, ([op, nodes]) => `${nodes.length} × ${op}`)),
  ];
}

function describeNode(app, node) {
  const heading = { refused: "Why it is refused", stranded: "Why it is on the CPU" }[node.status] ?? "What goes wrong";
  const tensorRow = (tensor) => {
    const notes = [tensor.is_constant && "constant", tensor.seam !== null && `changes device in ${duration(tensor.seam)}`];
    return [html("code", {}, tensor.type), " ", html("small", {}, [shortened(tensor.name, 200), ...notes].filter(Boolean).join(" · "))];
  };
  const bodyRow = (body) =>
    row({ tone: "mixed", title: body.name, aside: counted(body.ops.length, "op"), click: () => app.paneOf(node).open(body) });
  return [
    html("h2", {}, node.isPort ? node.op : titleOf(node)),
    facts([
      ["Name", shortened(node.name, 1000)],
      ["Graph", `${shortened(node.sheet.name, 200)}, ${node.sheet.side.name.toLowerCase()} fitting`],
      ["Runs on", !node.isPort && deviceName(node, app.report)],
      ["Estimated time", !node.isPort && duration(node.microseconds)],
    ]),
    node.reason && part(heading, html("p", { class: `callout ${node.tone}` }, node.reason)),
    node.advice && part("Next step", html("p", { class: "callout" }, prose(node.advice))),
    !node.isPort && describeHistory(app, node),
    node.bodies.length && part("Subgraphs", rows(node.bodies, bodyRow)),
    node.reads.length && part("Reads", rows(node.reads, tensorRow)),
    node.writes.length && part("Writes", rows(node.writes, tensorRow)),
    node.attributes.length && part("Attributes", rows(node.attributes, (text) => html("code", {}, text))),
  ];
}

function describeHistory(app, node) {
  if (node.sheet.side === app.report.before) {
    const made = (heir) => nodeRow(app, heir, { aside: deviceName(heir, app.report), sub: heir.rewrite && `by ${heir.rewrite}` });
    return part("Becomes", node.counterparts.length ? rows(node.counterparts, made) : html("p", {}, "Removed, or merged into other ops."));
  }
  const originals = rows(node.counterparts, (original) => nodeRow(app, original, { aside: deviceName(original, app.report), sub: original.reason }));
  if (!isMade(node)) return part("In the original", originals);
  const rewrite = app.report.rewrites.find(({ name }) => name === node.rewrite);
  return [
    node.rewrite && part("Made by", html("p", {}, html("code", {}, node.rewrite), rewrite && ` (${rewrite.class})`)),
    part("Made from", node.counterparts.length ? originals : html("p", {}, "No op of the original.")),
  ];
}
