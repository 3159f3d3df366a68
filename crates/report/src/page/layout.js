// A layered layout, from top to bottom. Boxes come in topological order with `width`, `height` and `targets`, and get
// `x` and `y` for their centres, `row`, and `route`: the points through which their edges pass the rows below.

const ROW_GAP = 30;
const BOX_GAP = 22;
const LANE_GAP = 12;
/** Beyond this many points, the longest edges go straight. */
const MAX_ROUTE_POINTS = 30000;
const ORDERING_SWEEPS = 6;
const PLACING_SWEEPS = 16;

function layOut(boxes) {
  const rows = fillRows(boxes);
  orderRows(rows);
  placeRows(rows);
  const bounds = { left: 0, right: 0, top: 0, bottom: 0 };
  for (const row of rows) {
    const height = row.reduce((tallest, slot) => Math.max(tallest, slot.height), 0);
    row.forEach((slot) => Object.assign(slot, { y: bounds.bottom + height / 2, rowHeight: height }));
    bounds.bottom += height + ROW_GAP;
    bounds.left = Math.min(bounds.left, row[0].x - row[0].width / 2);
    bounds.right = Math.max(bounds.right, row.at(-1).x + row.at(-1).width / 2);
  }
  return { ...bounds, bottom: Math.max(0, bounds.bottom - ROW_GAP) };
}

function assignRows(boxes) {
  const feeds = Map.groupBy(boxes.flatMap((box) => box.targets), (target) => target);
  boxes.forEach((box) => (box.row = 0));
  boxes.forEach((box) => box.targets.forEach((target) => (target.row = Math.max(target.row, box.row + 1))));
  // A box sinks to its readers wherever that makes the edges no longer in all.
  for (const box of boxes.toReversed()) {
    if (box.targets.length >= (feeds.get(box)?.length ?? 1)) box.row = least(box.targets, (target) => target.row).row - 1;
  }
}

/** A slot is a box or a point of a route. All the edges of a box share one route. */
function fillRows(boxes) {
  assignRows(boxes);
  const span = (box) => box.targets.reduce((last, target) => Math.max(last, target.row - box.row - 1), 0);
  let longest = boxes.length;
  while (sum(boxes, (box) => (span(box) > longest ? 0 : span(box))) > MAX_ROUTE_POINTS) longest /= 2;
  const rows = [];
  const seat = (slot) => (rows[slot.row] ??= []).push(Object.assign(slot, { above: [], below: [] }));
  const join = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  boxes.forEach(seat);
  for (const box of boxes) {
    const length = span(box) > longest ? 0 : span(box);
    box.route = Array.from({ length }, (_, step) => ({ row: box.row + 1 + step, width: 0, height: 0 }));
    box.route.forEach(seat);
    const chain = [box, ...box.route];
    box.route.forEach((point, step) => join(chain[step], point));
    box.targets.forEach((target) => join(chain[target.row - box.row - 1] ?? box, target));
  }
  return rows.filter(Boolean);
}

function sweep(rows, count, visit) {
  for (let pass = 0; pass < count; pass++) {
    for (const row of pass % 2 ? rows.toReversed() : rows) visit(row, pass % 2 ? "below" : "above", pass);
  }
}

/** Sorts each row by the mean position of its neighbours, which undoes most crossings. */
function orderRows(rows) {
  const number = (row) => row.forEach((slot, at) => (slot.x = at - (row.length - 1) / 2));
  rows.forEach(number);
  sweep(rows, ORDERING_SWEEPS + 1, (row, side) => {
    row.forEach((slot) => (slot.wish = slot[side].length ? sum(slot[side], (other) => other.x) / slot[side].length : slot.x));
    number(row.sort((a, b) => a.wish - b.wish));
  });
}

/** Pulls each slot towards its neighbours, and most towards its own kind, so that chains and routes run straight. */
function placeRows(rows) {
  sweep(rows, PLACING_SWEEPS, (row, side, pass) => {
    for (const slot of row) {
      const neighbours = pass < PLACING_SWEEPS / 2 ? slot[side] : slot.above.concat(slot.below);
      const pull = (other) => (!slot.width === !other.width ? 8 : 1);
      slot.weight = sum(neighbours, pull) || 0.1;
      slot.wish = neighbours.length ? sum(neighbours, (other) => pull(other) * other.x) / slot.weight : slot.x;
    }
    settle(row);
  });
}

/** The positions nearest to the wishes that keep order and distance: slots that collide move as one block. */
function settle(row) {
  const blocks = [];
  let offset = 0;
  row.forEach((slot, at) => {
    const previous = row[at - 1];
    if (previous) offset += (previous.width + slot.width) / 2 + (previous.width || slot.width ? BOX_GAP : LANE_GAP);
    slot.offset = offset;
    let block = { start: at, weight: slot.weight, x: slot.wish - offset };
    while (blocks.length && blocks.at(-1).x > block.x) {
      const left = blocks.pop();
      const weight = left.weight + block.weight;
      block = { start: left.start, weight, x: (left.x * left.weight + block.x * block.weight) / weight };
    }
    blocks.push(block);
  });
  blocks.forEach((block, at) => row.slice(block.start, blocks[at + 1]?.start).forEach((slot) => (slot.x = block.x + slot.offset)));
}
