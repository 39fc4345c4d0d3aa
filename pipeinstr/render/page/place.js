// The reader's place: each table's state, the folds, the focus and the scroll. Things are found again by name, since
// their figures and their order change from one reading of a run to the next.
const withoutFigures = label => label.replace(/: [\d.,]+( ms|%).*/s, "");
const labelOf = element => element.matches("summary")
  ? (element.querySelector("b") ?? element).textContent
  : element.ariaLabel ?? element.textContent;
const scopeOf = element => `${entryOf(element)}\n${element.closest("section")?.firstChild.textContent}`;
const nameOf = element => `${scopeOf(element)}\n${element.tagName}\n${withoutFigures(labelOf(element))}`;
const focusable = () => all("main :is(a, button, input, summary, [tabindex])");
const landmarks = () => all("main :is(h2, summary)").filter(one => one.getClientRects().length && !one.parentElement.parentElement.closest("details:not([open])"));
const topOf = element => element.getBoundingClientRect().top;

// A section may appear or grow above the reader, so the scroll is kept as the distance to a heading in view.
function readLandmark() {
  const middle = innerHeight / 2, [nearest] = landmarks().sort((a, b) => Math.abs(topOf(a) - middle) - Math.abs(topOf(b) - middle));
  return scrollY && nearest ? { name: nameOf(nearest), top: topOf(nearest) } : undefined;
}

function restoreScroll({ scrollY: offset, landmark }) {
  const found = landmark && landmarks().find(one => nameOf(one) === landmark.name);
  scrollTo(0, found ? scrollY + topOf(found) - landmark.top : offset);
}

function readPlace() {
  const focused = document.activeElement, place = {
    tables: Object.fromEntries(tables.map(table => [table.name, table.state])),
    folds: Object.fromEntries(all("summary").map(summary => [nameOf(summary), summary.parentElement.open])),
    scrollY,
    landmark: readLandmark(),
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
  if ("scrollY" in place) restoreScroll(place);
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
    if (!isServed) return;
    sessionStorage.setItem(storageKey(), JSON.stringify(readPlace()));
    history.scrollRestoration = "manual"; // the browser would scroll a later run's report at this address too
  } catch { /* storage is off */ }
});
addEventListener("pageshow", () => setTimeout(() => { history.scrollRestoration = "auto"; })); // for links in the page
openAt(storedPlace());
