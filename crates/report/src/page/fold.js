// Groups a graph's nodes into a tree of folds. Each fold is a range of one topological order, so the picture has no
// cycle, whichever folds are open.

const MIN_FOLDED = 4;
const MAX_CHILDREN = 24;

function foldSheet(sheet) {
  const order = orderInStretches(sheet.nodes);
  order.forEach((node, at) => Object.assign(node, { start: at, end: at + 1 }));
  const cuts = tensorsAcross(order);
  const stretches = [];
  for (const node of order) {
    if (stretches.at(-1)?.[0].tone === node.tone) stretches.at(-1).push(node);
    else stretches.push([node]);
  }
  const items = stretches.flatMap((nodes) => (nodes.length < MIN_FOLDED ? nodes : [makeFold(nodes, order, cuts)]));
  return makeFold(items, order, cuts);
}

/** Takes all that is ready of one tone, then of the next, so that stretches are as long as they can be. */
function orderInStretches(nodes) {
  const tones = [...new Set(nodes.map((node) => node.tone))];
  const wait = (from, to) => (((to - from) % tones.length) + tones.length) % tones.length;
  const keys = new Map();
  nodes.forEach((node, position) => {
    const ready = producersOf(node).reduce((latest, producer) => Math.max(latest, keys.get(producer).phase), 0);
    keys.set(node, { phase: ready + wait(ready, tones.indexOf(node.tone)), position });
  });
  const compare = (a, b) => keys.get(a).phase - keys.get(b).phase || keys.get(a).position - keys.get(b).position;
  // What depends on nothing, such as the preparation of weights, goes next to its first reader.
  for (const node of nodes.filter((node) => !producersOf(node).length && readersOf(node).length)) {
    const { phase, position } = keys.get(readersOf(node).sort(compare)[0]);
    keys.set(node, { phase: phase - wait(tones.indexOf(node.tone), phase), position: position - 0.5 });
  }
  return [...nodes].sort(compare);
}

/** For each position, how many nodes before it are read at it or later. */
function tensorsAcross(order) {
  const changes = new Array(order.length + 1).fill(0);
  for (const node of order) {
    changes[node.end] += 1;
    changes[readersOf(node).reduce((last, reader) => Math.max(last, reader.end), node.end)] -= 1;
  }
  let count = 0;
  return changes.map((change) => (count += change));
}

function makeFold(items, order, cuts) {
  const children = items.length > MAX_CHILDREN ? divide(items, cuts).map((part) => makeFold(part, order, cuts)) : items;
  const [start, end] = [items[0]?.start ?? 0, items.at(-1)?.end ?? 0];
  const nodes = order.slice(start, end);
  const tone = nodes.every((node) => node.tone === nodes[0].tone) ? nodes[0]?.tone : "mixed";
  const microseconds = sum(nodes, (node) => node.microseconds);
  const fold = { children, nodes, start, end, tone, microseconds, sheet: nodes[0]?.sheet, isOpen: false };
  children.forEach((child) => (child.parent = fold));
  return fold;
}

/** Into parts of about equal length, cut where few tensors cross. */
function divide(items, cuts) {
  const count = Math.min(MAX_CHILDREN / 2, Math.ceil(items.length / (MAX_CHILDREN * 0.7)));
  const slack = Math.floor(items.length / count / 4);
  const bounds = [0];
  for (let part = 1; part < count; part++) {
    const even = Math.round((part * items.length) / count);
    const near = Array.from({ length: 2 * slack + 1 }, (_, step) => even - slack + step);
    bounds.push(least(near, (at) => cuts[items[at].start] + Math.abs(at - even) / (slack + 1)));
  }
  return bounds.map((bound, part) => items.slice(bound, bounds[part + 1]));
}

/** Opens folds level by level while `budget` boxes suffice, first those that hide trouble, then the quiet ones. */
function unfoldWithin(root, budget, opensQuiet = true) {
  const close = (fold) => {
    fold.isOpen = false;
    fold.children.filter((child) => child.children).forEach(close);
  };
  close(root);
  root.isOpen = true;
  let shown = root.children.length;
  const urgency = (fold) => ["refused", "faulty", "mixed"].indexOf(fold.tone);
  for (let level = [root]; level.length; ) {
    const folds = level.flatMap((fold) => fold.children).filter((child) => child.children);
    level = [];
    for (const [rank, alike] of [...Map.groupBy(folds, urgency)].sort(([a], [b]) => b - a)) {
      // Folds of one sort open together or not at all, so that equal layers look equal.
      const growth = sum(alike, (fold) => fold.children.length - 1);
      if (shown + growth > budget || (rank < 0 && !opensQuiet)) continue;
      shown += growth;
      alike.forEach((fold) => (fold.isOpen = true));
      level = level.concat(alike);
    }
  }
}

function visibleItems(item) {
  return item.isOpen ? item.children.flatMap(visibleItems) : [item];
}

function nodesOf(item) {
  return item.nodes ?? [item];
}

function openTo(item) {
  for (let fold = item.parent; fold; fold = fold.parent) fold.isOpen = true;
}
