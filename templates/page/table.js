// Sorts and filters the table of models, and opens the row that a link names.
const table = document.getElementById("models");
const rows = [...table.tBodies[0].rows];
const texts = new Map(rows.map((row) => [row, row.textContent.toLowerCase()]));
const filter = document.getElementById("filter");
const onlyFailures = document.getElementById("only-failures");
const collator = new Intl.Collator(undefined, { numeric: true });

function applyFilter() {
  const words = filter.value.toLowerCase().split(" ");
  for (const row of rows) {
    const isMatch = onlyFailures.checked && row.dataset.mark === "passed";
    row.hidden = isMatch || !words.every((word) => texts.get(row).includes(word));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").value = shown < rows.length ? `${shown} of ${rows.length}` : "";
}

// A word such as NaN or crash sorts above every figure, and an empty cell sorts below.
function numberIn(text) {
  const number = parseFloat(text);
  if (!Number.isNaN(number)) return number;
  return text ? Number.MAX_VALUE : -1;
}

function sortBy(header) {
  const isNumber = header.classList.contains("number");
  const order = header.getAttribute("aria-sort");
  const isDescending = order ? order === "ascending" : isNumber;
  const keyed = rows.map((row) => {
    const cell = row.cells[header.cellIndex];
    return { row, key: cell.dataset.key ?? cell.textContent.trim() };
  });
  keyed.sort((a, b) => (isNumber ? numberIn(a.key) - numberIn(b.key) : collator.compare(a.key, b.key)));
  if (isDescending) keyed.reverse();
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
  // Emptying the table first is much quicker than moving its rows one by one.
  table.tBodies[0].replaceChildren();
  table.tBodies[0].append(...keyed.map((entry) => entry.row));
}

function openLinkedRow() {
  document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
}

filter.addEventListener("input", applyFilter);
onlyFailures.addEventListener("change", applyFilter);
for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortBy(header));
window.addEventListener("hashchange", openLinkedRow);
openLinkedRow();
