const FIRST_ROWS = 25, MORE_ROWS = 200, PRINTED_ROWS = 40, ALWAYS_SHOWN = 0.05, LEVELS = 24;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const entryOf = element => element.closest("details.entry")?.querySelector("summary b")?.textContent ?? "";

// A table that sorts and filters all its rows, whether written out or held as data. A tree also folds and zooms.
class Rows {
  constructor(root, states) {
    this.root = root;
    this.isTree = root.classList.contains("tree");
    this.body = root.querySelector("tbody");
    this.headers = all("th", root);
    this.title = root.querySelector(".scroll").ariaLabel;
    this.name = `${entryOf(root)}\n${this.title}`;
    this.icicle = root.parentElement.querySelector(".icicle");
    this.shares = JSON.parse(root.dataset.shares ?? "null"); // by row, if the last column is their running total
    this.read();
    this.state = { query: "", column: -1, order: "", zoom: "", limit: FIRST_ROWS, folds: {}, ...states?.[this.name] };
    this.addControls();
    this.draw();
    if (this.state.zoom) this.drawIcicle();
  }

  read() {
    const written = [...this.body.rows].map(element => {
      const cells = [...element.cells].map(cell => cell.textContent), first = element.cells[0];
      const row = { number: Number(element.dataset.row), element, cells, depth: 0, location: "" };
      if (!element.style.length) return row;
      cells[0] = first.querySelector("span").textContent;
      const [depth, share] = ["--depth", "--share"].map(name => parseFloat(element.style.getPropertyValue(name)));
      return { ...row, depth, share: share / 100, stage: first.firstChild.className, location: first.lastChild.textContent };
    });
    const held = JSON.parse(this.root.querySelector("script")?.textContent ?? "[]").map(
      ([number, cells, depth = 0, stage, location = "", share]) => ({ number, cells: cells.split("\t"), depth, stage, location, share }));
    this.pattern = written[0]?.element.cloneNode(true);
    this.rows = [...written, ...held].sort((a, b) => a.number - b.number);
    const path = [];
    for (const row of this.rows) {
      row.children = [];
      row.parent = path[row.depth - 1];
      row.parent?.children.push(row);
      row.key = `${row.parent?.key ?? ""}\n${row.cells[0]} ${row.location}`;
      path[row.depth] = row;
    }
    this.roots = this.rows.filter(row => !row.parent);
  }

  addControls() {
    if (this.shares) this.headers.at(-1).firstChild.disabled = true;
    this.headers.forEach((header, column) => header.firstChild.addEventListener("click", () => {
      const orders = header.classList.contains("text") ? ["ascending", "descending"] : ["descending", "ascending"];
      const order = orders[column === this.state.column ? orders.indexOf(this.state.order) + 1 : 0] ?? "";
      this.change({ column, order });
    }));
    this.filter = make("input", { type: "search", value: this.state.query, ariaLabel: `Filter ${this.title}` });
    this.filter.placeholder = `Filter ${counted(this.rows.length, "row")}`;
    this.filter.addEventListener("input", () => this.change({ query: this.filter.value }));
    this.trail = make("nav", { className: "trail", ariaLabel: "Zoom" });
    this.status = make("p", { className: "soft", role: "status" });
    this.root.prepend(...this.rows.length > (this.isTree ? 4 : 10) ? [this.filter] : [], this.trail);
    this.root.querySelector(".scroll").after(this.status);
    if (!this.isTree) return;
    this.wholeIcicle = this.icicle && [...this.icicle.children];
    const zoomToBox = event => {
      const number = event.target.dataset.row, row = this.rows.find(row => String(row.number) === number);
      if (!row || (event.key && event.key !== "Enter")) return;
      this.zoom(row === this.top ? row.parent : row);
      this.icicle.querySelector(".box").focus({ preventScroll: true });
    };
    for (const kind of ["click", "keydown"]) this.icicle?.addEventListener(kind, zoomToBox);
  }

  get top() { return this.state.zoom ? this.rows.find(row => row.key === this.state.zoom) : undefined; }

  change(state) {
    const focused = document.activeElement;
    Object.assign(this.state, state);
    this.draw();
    if (focused !== document.activeElement) (focused.isConnected ? focused : this.root.querySelector(".scroll")).focus({ preventScroll: true });
  }

  zoom(row) {
    this.change({ zoom: row && (row.parent || this.roots.length > 1) ? row.key : "", order: "" });
    this.drawIcicle();
  }

  // The verdict writes a row as "a > b (file.py:3)", and a finding as "a > b at file.py:3". Either may be copied with
  // the mark that follows it. A flat table has no callers, so there only the last name counts.
  matches(row, words) {
    const texts = [...row.cells.filter((_, at) => this.headers[at].classList.contains("text")), row.location, row.stage];
    if (texts.join(" ").toLowerCase().includes(words)) return true;
    if (!row.stage) return false;
    const names = words.replace(/( \([^()]+:\d+\)| at \S+:\d+)?[.,:]?$/, "").split(/ >(?: |$)/).reverse();
    if (!names.join("")) return false;
    for (const name of this.isTree ? names : names.slice(0, 1)) {
      if (!row?.cells[0].toLowerCase().includes(name.trim())) return false;
      row = row.parent;
    }
    return true;
  }

  // The rows that pass the filter, the folds and the zoom, in their order.
  listed(top, isPrinting) {
    const { query, column, order, folds } = this.state, words = query.trim().toLowerCase();
    const start = top ? this.rows.indexOf(top) : 0;
    const end = top ? this.rows.findIndex((row, at) => at > start && row.depth <= top.depth) : -1;
    const scope = this.rows.slice(start, end < 0 ? undefined : end);
    const found = words ? scope.filter(row => this.matches(row, words)) : scope;
    if (order) {
      const sign = order === "ascending" ? 1 : -1, isText = this.headers[column].classList.contains("text");
      const number = row => row.cells[column] ? parseFloat(row.cells[column].replaceAll(",", "")) : sign * Number.MAX_VALUE;
      const compare = (a, b) => isText ? a.cells[column].localeCompare(b.cells[column], "en", { numeric: true }) : Math.sign(number(a) - number(b));
      return found.sort((a, b) => sign * compare(a, b));
    }
    const kept = new Set();
    if (words) {
      for (let row of found) for (; row && !kept.has(row); row = row.parent) kept.add(row);
      for (const row of scope) row.isOpen = row.children.some(child => kept.has(child));
      return scope.filter(row => kept.has(row));
    }
    const isSmall = scope.length <= FIRST_ROWS, least = ALWAYS_SHOWN * (top?.share ?? 1);
    for (const row of scope) {
      const isLarge = (top || this.roots.length === 1 || this.icicle) && row.share >= least;
      row.isOpen = isPrinting || (folds[row.key] ?? Boolean(isSmall || isLarge || row === top));
      if (row === top || !row.parent || (kept.has(row.parent) && row.parent.isOpen)) kept.add(row);
    }
    return scope.filter(row => kept.has(row));
  }

  draw(isPrinting = false) {
    const { column, order, query, folds } = this.state, top = this.top, listed = this.listed(top, isPrinting);
    const limit = Math.max(this.state.limit, isPrinting ? PRINTED_ROWS : 0), isNested = this.isTree && !order;
    let shown = listed.slice(0, limit);
    if (isNested && this.icicle && !query) {
      const largest = new Set([...listed].sort((a, b) => b.share - a.share).slice(0, limit));
      const least = ALWAYS_SHOWN * (top?.share ?? 1), place = row => row.parent.children.indexOf(row);
      // What the reader has just unfolded must appear, however small it is.
      const isWanted = row => largest.has(row) || row.share > least || row.key in folds || (folds[row.parent?.key] && place(row) < limit);
      shown = listed.filter(isWanted);
    } else if (isNested) {
      const first = new Set((query ? listed.filter(row => !row.isOpen) : listed.filter(row => !row.parent || row === top)).slice(0, limit));
      const kept = new Set();
      for (let row of first) for (; row && !kept.has(row); row = row.parent) kept.add(row);
      if (!query) for (const row of listed) if (kept.has(row.parent) && kept.size < limit + 5 * MORE_ROWS) kept.add(row);
      shown = listed.filter(row => kept.has(row));
    }
    this.headers.forEach((header, at) => order && at === column ? header.setAttribute("aria-sort", order) : header.removeAttribute("aria-sort"));
    this.body.replaceChildren(...shown.map(row => this.elementOf(row, isNested, top)));
    if (this.shares) this.drawRunningTotal(shown);
    const hidden = listed.length - shown.length;
    const more = make("button", { onclick: () => this.change({ limit: limit + MORE_ROWS }) }, `Show ${hidden > MORE_ROWS ? MORE_ROWS : "them"}`);
    this.status.replaceChildren(...hidden ? [`${counted(hidden, "more row")} not shown. `, more] : listed.length || !query ? [] : ["No row matches."]);
    const trail = [];
    for (let row = top; row; row = row.parent) trail.unshift(row);
    const steps = [undefined, ...trail.filter(row => row.parent || this.roots.length > 1)];
    const step = row => make("button", { onclick: () => this.zoom(row), disabled: row === top }, row?.cells[0] ?? "All");
    this.trail.replaceChildren(...top ? steps.map(step) : []);
  }

  drawRunningTotal(rows) {
    let total = 0;
    for (const row of rows) {
      total += this.shares[row.number];
      row.element.lastChild.textContent = `${(100 * total).toFixed(1)}%`;
    }
  }

  elementOf(row, isNested, top) {
    if (!row.element) {
      row.element = this.pattern.cloneNode(true);
      const [first, ...others] = row.element.cells;
      others.forEach((cell, at) => { cell.textContent = row.cells[at + 1]; });
      (first.querySelector("span") ?? first).textContent = row.cells[0];
      if (row.stage) {
        Object.assign(first.firstChild, { className: row.stage, title: row.stage });
        first.lastChild.textContent = row.location;
        row.element.style.setProperty("--share", `${100 * row.share}%`);
      }
    }
    if (!this.isTree) return row.element;
    const first = row.element.cells[0];
    if (!row.fold) {
      const toggle = () => this.change({ folds: { ...this.state.folds, [row.key]: !row.isOpen } });
      row.fold = make("button", { className: "fold", ariaLabel: `Calls inside ${row.cells[0]}`, onclick: toggle });
      const zoom = make("button", { className: "zoom", title: "Zoom to this call", onclick: () => this.zoom(row) }, row.cells[0]);
      first.querySelector("span").replaceChildren(zoom);
      first.prepend(row.fold);
    }
    const depth = isNested ? row.depth - (top?.depth ?? 0) : 0;
    row.fold.disabled = !isNested || !row.children.length || Boolean(this.state.query);
    row.fold.ariaExpanded = Boolean(row.isOpen);
    row.element.style.setProperty("--depth", depth);
    const where = !isNested && row.parent ? `in ${row.parent.cells[0]}` : depth > 8 ? `level ${row.depth + 1}` : "";
    first.lastChild.textContent = [where, row.location].filter(Boolean).join(", ");
    return row.element;
  }

  drawIcicle() {
    const top = this.top;
    if (!this.icicle) return;
    if (!top) return this.icicle.replaceChildren(...this.wholeIcicle);
    const chart = make("div", { className: "chart" });
    let levels = 0, missing = 0;
    for (const stack = [[top, 0]]; stack.length;) {
      let [row, left] = stack.pop();
      const width = row === top ? 1 : row.share / (top.share || 1), level = row.depth - top.depth;
      if (width >= 0.001 && level < LEVELS) {
        const title = `${row.cells[0]}: ${row.cells[1]}`;
        const box = make("div", { className: `box ${row.stage}${width < 0.005 ? " thin" : ""}`, title }, width >= 0.05 ? row.cells[0] : "");
        box.style.cssText = `--at:${level};left:min(${100 * left}%,100% - 2px);width:${100 * width}%`;
        box.dataset.row = row.number;
        chart.append(box);
        levels = Math.max(levels, level + 1);
      } else missing++;
      const family = row.children.map(child => [child, (left += child.share / (top.share || 1)) - child.share / (top.share || 1)]);
      for (const pair of family.reverse()) stack.push(pair);
    }
    chart.style.setProperty("--rows", levels);
    chart.classList.toggle("low", levels > 8);
    const notice = make("p", { className: "soft" }, `${counted(missing, "call path")} not drawn, being too deep or too thin.`);
    this.icicle.replaceChildren(chart, ...missing ? [notice] : []);
    useArrowKeys(chart);
  }
}

// A chart is one stop for Tab, and the arrow keys go from box to box.
function useArrowKeys(chart) {
  const marks = all("[title]", chart);
  marks.forEach((mark, at) => Object.assign(mark, { tabIndex: at ? -1 : 0, role: "img", ariaLabel: mark.title }));
  chart.addEventListener("focusin", event => marks.forEach(mark => { mark.tabIndex = mark === event.target ? 0 : -1; }));
  chart.addEventListener("keydown", event => {
    const at = marks.indexOf(event.target);
    const next = marks[{ ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: marks.length - 1 }[event.key]];
    if (at < 0 || !next || event.altKey || event.metaKey) return;
    event.preventDefault();
    next.focus();
  });
}

let tables = []; // place.js fills it

// Browsers show a title to the mouse only, so repeat it for the keyboard and for touch.
for (const kind of ["focusin", "pointerover"]) {
  document.addEventListener(kind, event => {
    const mark = event.target.closest("[title]"), hasSiblings = mark?.role === "img" && mark.matches(":focus-visible") && (mark.closest(".bands") ?? mark.parentElement).childElementCount > 1;
    const hint = hasSiblings ? [make("small", {}, " (arrow keys move)")] : [];
    document.getElementById("pointed").replaceChildren(...mark ? [mark.title, ...hint] : []);
  });
}

// Paper cannot be unfolded.
let closed = [];
addEventListener("beforeprint", () => {
  closed = all("details:not([open], .repeat, .unprinted)");
  closed.forEach(fold => { fold.open = true; });
  tables.forEach(table => table.draw(true));
});
addEventListener("afterprint", () => {
  closed.forEach(fold => { fold.open = false; });
  tables.forEach(table => table.draw());
});
