// Ties the panes and the side panel together.

const byId = (id) => document.getElementById(id);

class App {
  selected = null;
  /** The nodes on the other side that stand for the selection. */
  related = new Set();
  /** `null` while there is no search. */
  matches = null;

  constructor(report) {
    this.report = report;
    document.title = `${report.title} · inseam report`;
    byId("title").textContent = report.title;
    byId("devices").textContent = `fitted to ${report.devices.join(", ")} by inseam`;
    refill(byId("figures"), drawFigures(report));
    refill(byId("lists"), drawLists(this));
    refill(byId("legend"), drawLegend(report));
    this.panes = [report.before, report.after].map((side) => new Pane(this, side, byId("panes")));
    this.panes.forEach((pane) => pane.open(pane.side.sheets[0]));
    filled(byId("search"), { input: (event) => this.search(event.target.value), keydown: (event) => this.#nextMatch(event) }, []);
    byId("theme").addEventListener("click", switchTheme);
    document.addEventListener("keydown", (event) => this.#key(event));
  }

  paneOf(item) {
    return this.panes.find((pane) => pane.side === item.sheet.side);
  }

  select(item) {
    const hadFocus = byId("details").contains(document.activeElement);
    this.selected = item;
    this.related = new Set(item ? nodesOf(item).flatMap((node) => node.counterparts) : []);
    refill(byId("details"), item && describe(this, item));
    for (const pane of this.panes) {
      pane.mark();
      pane.glance(this.related);
    }
    if (item) byId("side").scrollTop = 0;
    // The button that was pressed is gone.
    if (item && hadFocus) this.paneOf(item).view.focus();
  }

  goTo(item) {
    this.paneOf(item).reveal(item);
    this.select(item);
  }

  search(text) {
    byId("search").value = text;
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    const isMatch = (node) => {
      node.words ??= [titleOf(node), node.name, node.reason, node.rewrite, ...node.writes.map((tensor) => tensor.name)].join("\n").toLowerCase();
      return words.every((word) => node.words.includes(word));
    };
    const found = words.length ? this.panes.flatMap((pane) => pane.side.nodes.filter(isMatch)) : null;
    this.matches = found && new Set(found);
    const foundRow = (node) => nodeRow(this, node, { aside: node.sheet.side.name, sub: node.name });
    refill(byId("found"), found && [html("p", { class: "muted", role: "status" }, `${found.length} found`), rows(found, foundRow)]);
    byId("side").scrollTop = 0;
    this.panes.forEach((pane) => pane.mark());
  }

  #nextMatch(event) {
    if (event.key !== "Enter" || !this.matches?.size) return;
    const found = [...this.matches];
    const at = found.indexOf(this.selected);
    this.goTo(found.at(event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % found.length));
  }

  #key(event) {
    if (event.key === "Escape") {
      this.search("");
      this.select(null);
    } else if (event.key === "/" && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").select();
    }
  }
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

new App(linkReport(JSON.parse(byId("data").textContent)));
