// The reader's place: each table's state, the folds, the focus and the scroll. Things are found again by name, since
// their figures and their order change from one reading of a run to the next.
const withoutFigures = label => label.replace(/: [\d.,]+( ms|%).*/s, "");
const labelOf = element => element.matches("summary")
  ? (element.querySelector("b") ?? element).textContent
  : element.ariaLabel ?? element.textContent;
const scopeOf = element => `${entryOf(element)}\n${element.closest("section")?.firstChild.textContent}`;
const nameOf = element => `${scopeOf(element)}\n${element.tagName}\n${withoutFigures(labelOf(element))}`;
const focusable = () => all("main :is(a, button, input, summary, [tabindex])");

function readPlace() {
  const focused = document.activeElement, place = {
    tables: Object.fromEntries(tables.map(table => [table.name, table.state])),
    folds: Object.fromEntries(all("summary").map(summary => [nameOf(summary), summary.parentElement.open])),
    scrollY,
  };
  if (focusable().includes(focused)) {
    const name = nameOf(focused), scope = scopeOf(focused), neighbours = focusable().filter(one => scopeOf(one) === scope);
    const amongNamesakes = neighbours.filter(one => nameOf(one) === name).indexOf(focused);
    const caret = [focused.selectionStart, focused.selectionEnd];
    place.focus = { name, scope, amongNamesakes, amongNeighbours: neighbours.indexOf(focused), caret };
  }
  return place;
}

function restoreFocus({ name, scope, amongNamesakes, amongNeighbours, caret }) {
  const neighbours = focusable().filter(one => scopeOf(one) === scope);
  const focused = neighbours.filter(one => nameOf(one) === name)[amongNamesakes] ?? neighbours[amongNeighbours];
  focused?.focus({ preventScroll: true });
  focused?.setSelectionRange?.(...caret);
}

function openAt(place) {
  tables = all(".rows").map(root => new Rows(root, place.tables));
  all(".chart, .histogram, .columns, .bands").forEach(useArrowKeys);
  for (const summary of all("summary")) summary.parentElement.open = place.folds?.[nameOf(summary)] ?? summary.parentElement.open;
  if (place.focus) restoreFocus(place.focus);
  if ("scrollY" in place) scrollTo(0, place.scrollY);
}

// A place is only for coming back to the same report. All the pages of a host share one storage.
const storageKey = (root = document) => `pipeinstr ${location.pathname} ${root.getElementById("origin")?.textContent}`;
const isServed = location.protocol.startsWith("http");

function storedPlace() {
  const isBack = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  try {
    return isServed && isBack && JSON.parse(sessionStorage.getItem(storageKey())) || {};
  } catch {
    return {}; // storage is off
  }
}

addEventListener("pagehide", () => {
  try {
    if (isServed) sessionStorage.setItem(storageKey(), JSON.stringify(readPlace()));
  } catch { /* storage is off */ }
});
openAt(storedPlace());
