// The live page fetches its next version, since a reload that fails would leave the browser's own page, for good.
const PATIENCE_MS = 120_000;
const freshness = (root = document) => root.getElementById("freshness");
const waitToRefresh = () => setTimeout(() => refresh().finally(waitToRefresh), 1000 * freshness().dataset.seconds);

function warnOfAge(cause) {
  freshness().classList.add("stale");
  freshness().querySelector("b").textContent = `Not up to date. ${cause} `;
}

async function refresh() {
  let reply, next;
  try {
    reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    next = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    return warnOfAge("pipeinstr serve does not answer.");
  }
  if (!freshness(next)) return warnOfAge(`The server answered with status ${reply.status}, and no report.`);
  if (!reply.ok) return warnOfAge(next.querySelector("main > p:last-child").textContent);
  if (getSelection().type === "Range" && !document.activeElement.matches("input")) return warnOfAge("It waits while text is selected.");
  // This parser runs no scripts, so it has made elements of what is meant for a browser without them.
  all("noscript", next).forEach(element => element.remove());
  const isSameReport = storageKey() === storageKey(next), place = isSameReport ? readPlace() : {};
  document.title = next.title;
  for (const part of ["style", "main"]) document.querySelector(part).replaceWith(next.querySelector(part));
  openAt(place);
}

waitToRefresh();
