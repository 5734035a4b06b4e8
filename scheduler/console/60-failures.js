// The Failures page: failed tasks grouped by cause, and each table's bad rows.

const MAX_BAD_ROWS = 10;

function renderFailureGroup({ cause, table, count, heights, jobs: jobIds, example: exampleTask }) {
  const { failure, output } = exampleTask.outcome;
  return h(
    "article.card.stack",
    { key: `${table} ${cause}`, "aria-label": cause },
    h(
      "div.flex-row",
      h("h2", cause),
      h("span.tag", failure.code),
      h("span.align-end"),
      failure.call && renderTestRowLink(exampleTask.id, failure.call),
      renderActionButton("Retry", encodePath`jobs/${jobIds[0]}/retry`, "Retrying the failed tasks."),
    ),
    renderFieldList({
      Table: table && renderTableLink(table),
      Tasks: formatNumber(count),
      Blocks: heights.length > 0 && formatRanges(heights),
      Function: failure.call?.function_id,
      "Run it locally": h("code", `blockx replay ${exampleTask.id}`),
    }),
    renderFailureDetails(failure),
    renderTextBlock("Printed", output),
  );
}

/** Returns the source row of a bad row as text with one field per line, or the reason why it cannot be read. */
async function fetchSourceRowText({ block, source_table: tableName, row_id: rowId }) {
  const filter = `id = '${String(rowId).replaceAll("'", "''")}'`;
  // The stored source row explains the failure even if its height is now stale.
  const queryString = buildQueryString({ block_start: block, block_end: block, filter, limit: 1, allow_stale: true });
  try {
    const { rows } = await callApi(encodePath`tables/${tableName}/rows` + queryString);
    if (!rows.length) return "The source row is no longer in its table.";
    return Object.entries(rows[0]).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`).join("\n");
  } catch (error) {
    return error.message;
  }
}

/** A bad row stores only its source row's id, so a click fetches the source row into `sourceRowTexts`. */
function renderBadRow(badRow, sourceRowTexts) {
  async function handleClick() {
    sourceRowTexts.set(badRow.id, await fetchSourceRowText(badRow));
    refreshPage();
  }
  return h(
    "details",
    { key: badRow.id },
    h("summary", { onclick: handleClick }, `Block ${formatNumber(badRow.block)}: `, h("span.danger", badRow.error)),
    h(
      "div.stack.compact",
      renderTextBlock("Traceback", badRow.traceback),
      renderTextBlock("Row", sourceRowTexts.get(badRow.id) ?? "Reading…"),
      h("p", renderTestRowLink(badRow.task_id, { ...badRow, table: badRow.source_table })),
    ),
  );
}

/** Fetches and renders a table's first bad rows. Returns null if it has none. */
async function loadBadRowsCard({ name: tableName, bad_rows_table: badRowsTableName }, sourceRowTexts) {
  const [table, page] = await Promise.all([
    callApi(encodePath`tables/${tableName}`),
    callApi(encodePath`tables/${badRowsTableName}/rows?limit=${MAX_BAD_ROWS}`),
  ]);
  if (!page.rows.length) return null;
  const title = `${formatCount(countBadRows(table.bad_rows), "row")} set aside from ${tableName}`;
  return h(
    "article.card.stack.compact",
    { key: badRowsTableName, "aria-label": title },
    h("div.flex-row", h("h2", title), h("span.muted.align-end", "All are in ", renderTableLink(badRowsTableName))),
    page.rows.map((badRow) => renderBadRow(badRow, sourceRowTexts)),
  );
}

function createFailuresPage() {
  const content = h("div.stack");
  const sourceRowTexts = new Map();
  async function loadData() {
    const [failureGroups, tables] = await Promise.all([callApi("failures"), callApi("tables")]);
    const tableNames = new Set(tables.map((table) => table.name));
    const tablesWithBadRows = tables.filter((table) => tableNames.has(table.bad_rows_table));
    const badRowsCards = await Promise.all(
      tablesWithBadRows.map((table) => loadBadRowsCard(table, sourceRowTexts).catch(ignoreNotFound)),
    );
    const cards = [...failureGroups.map(renderFailureGroup), ...badRowsCards.filter(Boolean)];
    const hint = "No task has failed, and no row is set aside.";
    patchChildren(content, cards.length ? cards : renderEmptyState("No failures", hint));
  }
  return { title: "Failures", content, loadData };
}
