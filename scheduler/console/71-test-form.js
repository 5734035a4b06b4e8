// A form that calls a function with arguments or a stored row.

function isJsonArray(text) {
  try {
    return Array.isArray(JSON.parse(text));
  } catch {
    return false;
  }
}

/** Returns the body for `POST /v1/calls`. `argumentText` is inserted verbatim, because parsing would round integers. */
function buildCallBody(code, argumentText, row) {
  const argumentsJson = argumentText.trim() || "[]";
  if (!isJsonArray(argumentsJson)) throw new Error('The arguments must be a JSON array, such as [1, "two"].');
  return `{"code":${JSON.stringify(code)},"row":${JSON.stringify(row)},"args":${argumentsJson}}`;
}

function renderCallResponse({ result, output, failure }) {
  const outcome = failure ? renderFailureDetails(failure) : renderTextBlock("Result", JSON.stringify(result, null, 2));
  return [outcome, renderTextBlock("Printed", output)];
}

/** `searchParams` can hold the initial values of `args`, `table`, `block`, `row` and `event`. */
function createTestForm(code, searchParams) {
  const createInput = (name, attributes) =>
    h("input.mono", { value: searchParams.get(name), spellcheck: "false", ...attributes });
  const argumentsInput = createInput("args", { placeholder: '[1, "two"]' });
  const tableInput = createInput("table", { placeholder: "chain.event.eth" });
  const blockInput = createInput("block", { type: "number", min: 0 });
  const rowIdInput = createInput("row", { placeholder: "the block's first row" });
  const eventInput = createInput("event", {
    placeholder: "Transfer(address indexed from, address indexed to, uint256 value)",
  });
  const useRowInput = h("input", { type: "checkbox", checked: searchParams.has("table"), onchange: updateRowFields });
  const rowFields = h(
    "div.stack.compact",
    h(
      "div.flex-row.fields",
      renderFormField("Table", tableInput),
      renderFormField("Block", blockInput),
      renderFormField("Row id", rowIdInput, ".wide"),
    ),
    renderFormField("Event to decode it by (optional)", eventInput),
    h("p.muted", 'Without arguments, the function receives only the row. In arguments, write the row as "${table name}".'),
  );
  const runButton = h("button.primary", "Run");
  const results = h("div.stack", { "aria-live": "polite" });

  function updateRowFields() {
    rowFields.hidden = !useRowInput.checked;
    tableInput.required = useRowInput.checked;
    blockInput.required = useRowInput.checked;
  }

  /** Returns the `row` field of the call. Without a row id, it refers to the block's first row. */
  async function resolveRowReference() {
    const table = tableInput.value.trim();
    const block = blockInput.valueAsNumber;
    const firstRowPath = encodePath`tables/${table}/rows?block_start=${block}&block_end=${block}&limit=1`;
    const id = rowIdInput.value || (await callApi(firstRowPath)).rows[0]?.id;
    if (id === undefined) throw new Error(`${table} has no row at block ${formatNumber(block)}.`);
    return { table, block, id, event: eventInput.value.trim() || null };
  }

  async function handleSubmit(event) {
    event.preventDefault();
    if (runButton.ariaBusy) return;
    runButton.ariaBusy = "true";
    patchChildren(results, h("p.muted", "Running…"));
    try {
      const body = buildCallBody(code, argumentsInput.value, useRowInput.checked ? await resolveRowReference() : null);
      const response = await callApi("calls", "POST", body);
      patchChildren(results, renderCallResponse(response));
    } catch (error) {
      patchChildren(results, h("p.error", error.message));
    }
    runButton.ariaBusy = null;
  }

  updateRowFields();
  return h(
    "form.card.stack",
    { onsubmit: handleSubmit },
    h("div.flex-row", h("h2", "Test"), h("label.checkbox.align-end", useRowInput, "On a stored row")),
    rowFields,
    renderFormField("Arguments (a JSON array)", argumentsInput),
    h("div.flex-row", runButton, h("span.muted", "Ctrl+Enter runs the code above, saved or not. It writes nothing.")),
    results,
  );
}
