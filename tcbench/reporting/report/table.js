// Filters and sorts all rows, and displays them in batches. Text is inserted only through textContent.
const ROWS_PER_BATCH = 500;
const { columns, rows } = JSON.parse(document.getElementById("data").textContent);
const [table, searchInput, countLabel, moreButton] = ["cases", "search", "count", "more"].map((id) =>
  document.getElementById(id),
);
const collator = new Intl.Collator("en", { numeric: true }); // M:512 comes before M:1024
const isNumeric = (column) => column >= 2 && column < columns.length - 1;
let rowLimit = ROWS_PER_BATCH;

function formatValue(value) {
  if (typeof value !== "number") return value ?? "";
  if (value === 0 || value >= 1000) return value.toFixed(0);
  return value < 0.01 ? value.toExponential(1) : value.toPrecision(3);
}

function renderRows() {
  const terms = searchInput.value.toLowerCase().split(/\s+/);
  const matching = rows.filter((row) => {
    const text = `${row[0]} ${row[1]} ${row.at(-1)}`.toLowerCase();
    return terms.every((term) => text.includes(term));
  });
  const body = document.createElement("tbody");
  for (const row of matching.slice(0, rowLimit)) {
    const tableRow = body.insertRow();
    tableRow.classList.toggle("failed", row[2] === null);
    row.forEach((value, column) => {
      const cell = tableRow.insertCell();
      cell.textContent = formatValue(value);
      cell.classList.toggle("number", isNumeric(column));
    });
  }
  table.tBodies[0].replaceWith(body);
  countLabel.textContent = `${body.rows.length} of ${matching.length} rows`;
  moreButton.hidden = matching.length <= rowLimit;
}

function sortByColumn(column, header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const sibling of header.parentNode.children) sibling.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compareCells = isNumeric(column) ? (a, b) => a - b : collator.compare;
  // Empty cells come last in both directions.
  rows.sort((a, b) => (a[column] === null) - (b[column] === null) || sign * compareCells(a[column], b[column]));
  renderRows();
}

columns.forEach((name, column) => {
  const header = table.tHead.rows[0].appendChild(document.createElement("th"));
  header.classList.toggle("number", isNumeric(column));
  header.appendChild(document.createElement("button")).textContent = name;
  header.onclick = () => sortByColumn(column, header);
});
searchInput.oninput = renderRows;
moreButton.onclick = () => {
  rowLimit += ROWS_PER_BATCH;
  renderRows();
};
renderRows();
