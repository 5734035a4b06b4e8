// A form that reads a table's rows, one page at a time.

const ROWS_PER_PAGE = 25;
/** The stylesheet truncates longer values, so they also get a tooltip. */
const MAX_CELL_LENGTH = 80;

function renderRowCell(value) {
  if (value === null) return h("span.muted", "null");
  const text = typeof value === "object" ? JSON.stringify(value) : String(value);
  return h("span", { title: text.length > MAX_CELL_LENGTH && escapeInvisibleCharacters(text) }, text);
}

function renderRowGrid(table, rows) {
  const columns = Object.entries(table.columns);
  const headings = columns.map(([name, type]) => [name, h("small", type)]);
  const cellsByRow = rows.map((row) => columns.map(([name]) => renderRowCell(row[name])));
  if ("block_height" in table.columns) {
    headings.unshift("Function");
    for (const [index, row] of rows.entries()) {
      const queryString = buildQueryString({ table: table.name, block: row.block_height, row: row.id });
      cellsByRow[index].unshift(h("a", { href: `#/functions${queryString}` }, "Test"));
    }
  }
  return h("div.rows", renderGrid(headings, cellsByRow));
}

function createRowBrowser(table) {
  const startInput = h("input", { type: "number", min: 0 });
  const endInput = h("input", { type: "number", min: 0 });
  const filterInput = h("input.mono", { placeholder: "amount > 1000", spellcheck: "false" });
  const allowGapsInput = h("input", { type: "checkbox", checked: true });
  const allowStaleInput = h("input", { type: "checkbox" });
  const results = h("div.stack.compact");
  let latestRequest;

  /** `offsets` holds the offset of every page from the first to the one to show. */
  async function showPage(parameters, offsets) {
    const queryString = buildQueryString({ ...parameters, limit: ROWS_PER_PAGE, offset: offsets.at(-1) });
    const request = callApi(encodePath`tables/${table.name}/rows` + queryString).catch((error) => error);
    latestRequest = request;
    const response = await request;
    if (request !== latestRequest) return;
    if (response instanceof Error) patchChildren(results, h("p.error", { role: "alert" }, response.message));
    else if (!response.rows.length) patchChildren(results, h("p.muted", "No rows."));
    else patchChildren(results, renderRowGrid(table, response.rows), renderPagination(parameters, offsets, response));
  }

  function renderPagination(parameters, offsets, page) {
    const renderButton = (label, disabled, targetOffsets) =>
      h("button", { disabled, onclick: () => showPage(parameters, targetOffsets) }, label);
    const offset = offsets.at(-1);
    return h(
      "div.flex-row",
      h("span.muted", `Rows ${formatSpan([offset + 1, offset + page.rows.length])}`),
      h("span.align-end"),
      renderButton("Previous", offsets.length === 1, offsets.slice(0, -1)),
      renderButton("Next", page.next_offset === null, [...offsets, page.next_offset]),
    );
  }

  function showFirstPage() {
    const parameters = {
      block_start: startInput.value,
      block_end: endInput.value,
      filter: filterInput.value,
      allow_gaps: allowGapsInput.checked,
      allow_stale: allowStaleInput.checked,
    };
    showPage(parameters, [0]);
  }

  function handleSubmit(event) {
    event.preventDefault();
    showFirstPage();
  }

  showFirstPage();
  const form = h(
    "form.flex-row.fields",
    { onsubmit: handleSubmit },
    renderFormField("From block", startInput),
    renderFormField("To block", endInput),
    renderFormField("Filter (SQL WHERE)", filterInput, ".wide"),
    h("label.checkbox", allowGapsInput, "Allow gaps"),
    h("label.checkbox", allowStaleInput, "Allow stale rows"),
    h("button", "Show rows"),
  );
  return h("section.card.stack", h("h2", "Rows"), form, results);
}
