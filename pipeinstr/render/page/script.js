"use strict";

// A header sorts one way, then the other, then puts the rows back as they were.
for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0], original = [...body.rows], headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) => header.firstChild.addEventListener("click", () => {
    const isText = header.classList.contains("text");
    const orders = isText ? ["ascending", "descending"] : ["descending", "ascending"];
    const order = orders[orders.indexOf(header.getAttribute("aria-sort")) + 1];
    headers.forEach(other => other.removeAttribute("aria-sort"));
    const rows = [...original], sign = order === "ascending" ? 1 : -1;
    const number = row => Number(row.cells[column].dataset.value ?? sign * Number.MAX_VALUE);
    const text = row => row.cells[column].textContent.trim();
    if (order) {
      header.setAttribute("aria-sort", order);
      rows.sort((a, b) => sign * (isText ? text(a).localeCompare(text(b)) : Math.sign(number(a) - number(b))));
    }
    body.append(...rows);
  }));
}

// Browsers show a title to the mouse only, so repeat it for the keyboard and for touch.
for (const kind of ["focusin", "pointerover"]) {
  document.addEventListener(kind, event => {
    document.getElementById("pointed").textContent = event.target.title || "";
  });
}
