// The table list page, and the page of one table.

/** Returns the `BundleStates` of each of `tableNames` that still exists. */
async function fetchBundleStates(tableNames) {
  const fetchTable = (name) => callApi(encodePath`tables/${name}`).catch(ignoreNotFound);
  const tables = await Promise.all(tableNames.map(fetchTable));
  return tables.filter(Boolean).map((table) => new BundleStates(table));
}

function renderTile(pageName, label, value, isAlert) {
  return h("a.card", { href: `#/${pageName}` }, h("span.muted", label), h(isAlert ? "b.danger" : "b", value));
}

function renderOverviewTiles({ jobs, pipelines, workers, failureGroups }) {
  const runningBackfills = jobs.filter((job) => isBackfill(job) && isJobRunning(job));
  const failedTaskCount = sum(failureGroups.map((group) => group.count));
  const lags = pipelines.map((pipeline) => pipeline.lag);
  const lagText = lags.length ? formatCount(Math.max(...lags), "block") : "–";
  return h(
    "div.tiles",
    renderTile("backfills", "Backfills running", formatNumber(runningBackfills.length), false),
    renderTile("live", "Live lag", lagText, pipelines.some((pipeline) => pipeline.failure)),
    renderTile("workers", "Workers", formatNumber(workers.length), workers.length === 0),
    renderTile("failures", "Failed tasks", formatNumber(failedTaskCount), failedTaskCount > 0),
  );
}

function renderTableSummary(bundles) {
  const { name, kind, rows: recordCount, bytes, ready_height: readyHeight, bad_rows: badRowSpans } = bundles.table;
  const statistics = [formatCount(recordCount, "record"), formatBytes(bytes)];
  if (readyHeight !== null) statistics.unshift(`ready to ${formatNumber(readyHeight)}`);
  return h(
    "article.stack.compact",
    { key: name, "aria-label": name },
    h(
      "div.flex-row",
      h("h2", renderTableLink(name)),
      h("span.tag", kind),
      badRowSpans.length > 0 && h("a", { href: "#/failures" }, formatCount(countBadRows(badRowSpans), "bad row")),
      h("span.muted.align-end", statistics.join(" · ")),
    ),
    renderBundleMap(bundles, { isCompact: true }),
  );
}

function createTableListPage() {
  const content = h("div.stack");
  async function loadData() {
    const paths = ["tables", "graph", JOB_LIST_PATH, "pipelines", "workers", "failures"];
    const responses = await Promise.all(paths.map((path) => callApi(path)));
    const [tables, dependencies, jobs, pipelines, workers, failureGroups] = responses;
    const badRowsTableNames = new Set(tables.map((table) => table.bad_rows_table));
    const listedNames = tables.map((table) => table.name).filter((name) => !badRowsTableNames.has(name));
    const listedTables = await fetchBundleStates(listedNames);
    const hint = ["Load some blocks with ", h("code", "blockx ingest"), " or ", h("code", "blockx import"), "."];
    patchChildren(
      content,
      renderOverviewTiles({ jobs, pipelines, workers, failureGroups }),
      renderDependencyGraph(dependencies, listedTables),
      listedTables.length
        ? h("section.card.list", { key: "list" }, listedTables.map(renderTableSummary))
        : renderEmptyState("No tables yet", hint),
    );
  }
  return { title: "Tables", content, loadData };
}

function renderTableFields(table) {
  const badRowsLink = h("a", { href: encodePath`#/tables/${table.bad_rows_table}` }, formatNumber(countBadRows(table.bad_rows)));
  return renderFieldList({
    Kind: table.kind + (table.bucket ? `, by ${table.bucket}` : ""),
    "Ready to": formatNumber(table.ready_height),
    Records: formatNumber(table.rows),
    Size: formatBytes(table.bytes),
    Holds: formatRanges(table.ranges),
    Lacks: table.gaps.length > 0 && formatRanges(table.gaps),
    Stale: table.stale.length > 0 && formatRanges(table.stale),
    Failed: table.failed.length > 0 && h("a", { href: "#/failures" }, formatRanges(table.failed)),
    "Bad rows": table.bad_rows.length > 0 && badRowsLink,
    Writers: table.writers.join(", ") || null,
  });
}

/** Renders the heights and message of each of `table.stale_causes`. Returns null if there are none. */
function renderStaleCauses({ stale_causes: causes }) {
  if (!causes.length) return null;
  const title = "Stale heights";
  const rows = causes.map(({ heights, message }) => [formatRanges(heights), message]);
  return h(
    "section.card.stack.compact",
    { key: "stale-causes", "aria-label": title },
    h("h2", title),
    renderGrid(["Blocks", "Cause"], rows),
  );
}

function createTablePage(tableName) {
  const summary = h("div.stack");
  const rowBrowserContainer = h("div.stack");
  async function loadData() {
    const [table, allDependencies] = await Promise.all([callApi(encodePath`tables/${tableName}`), callApi("graph")]);
    const dependencies = allDependencies.filter((dependency) => dependency.includes(tableName));
    const bundles = new BundleStates(table);
    const adjacentTables = await fetchBundleStates(dependencies.flat().filter((name) => name !== tableName));
    patchChildren(
      summary,
      h("section.card.stack", renderTableFields(table), renderBundleMap(bundles, { isCompact: false })),
      renderStaleCauses(table),
      renderDependencyGraph(dependencies, [bundles, ...adjacentTables], tableName),
    );
    // The row browser is created once, so that a refresh keeps its inputs and its page.
    if (!rowBrowserContainer.hasChildNodes()) rowBrowserContainer.append(createRowBrowser(table));
  }
  return { title: tableName, content: [summary, rowBrowserContainer], loadData };
}
