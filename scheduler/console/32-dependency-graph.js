// Draws the table dependency graph, with sources on the left. A dependency is a `[source, target]` pair of table names.

/** In pixels. */
const GRAPH_SIZES = { nodeHeight: 30, rowGap: 10, columnGap: 72, characterWidth: 7.6, nodePadding: 40 };
const GRAPH_ROW_PITCH = GRAPH_SIZES.nodeHeight + GRAPH_SIZES.rowGap;

/**
 * Returns the table names in each column. A table is one column to the right of its deepest source, and each column is
 * sorted by the mean row of its tables' sources.
 */
function assignGraphColumns(dependencies) {
  const getSources = (name) => dependencies.filter(([, target]) => target === name).map(([source]) => source);
  const depthsByName = new Map();
  function getDepth(name) {
    if (!depthsByName.has(name)) {
      // The provisional depth ends the recursion in a cycle.
      depthsByName.set(name, 0);
      depthsByName.set(name, Math.max(-1, ...getSources(name).map(getDepth)) + 1);
    }
    return depthsByName.get(name);
  }
  const columns = [];
  for (const name of new Set(dependencies.flat())) {
    const depth = getDepth(name);
    columns[depth] ??= [];
    columns[depth].push(name);
  }
  const rowsByName = new Map();
  function getMeanSourceRow(name) {
    const sourceRows = getSources(name).map((source) => rowsByName.get(source) ?? 0);
    return sum(sourceRows) / (sourceRows.length || 1);
  }
  return columns.filter(Boolean).map((column) => {
    const sortedColumn = column.toSorted((left, right) => getMeanSourceRow(left) - getMeanSourceRow(right));
    sortedColumn.forEach((name, row) => rowsByName.set(name, row));
    return sortedColumn;
  });
}

/** Returns the graph's size and each table's box, in which `x` is the left edge and `y` is the vertical center. */
function computeGraphLayout(dependencies) {
  const { nodeHeight, columnGap, characterWidth, nodePadding } = GRAPH_SIZES;
  const columns = assignGraphColumns(dependencies);
  const maxRowCount = Math.max(...columns.map((column) => column.length));
  const boxesByName = new Map();
  let x = 2;
  for (const column of columns) {
    const width = Math.max(...column.map((name) => name.length)) * characterWidth + nodePadding;
    const firstY = 2 + ((maxRowCount - column.length) * GRAPH_ROW_PITCH + nodeHeight) / 2;
    column.forEach((name, row) => boxesByName.set(name, { x, y: firstY + row * GRAPH_ROW_PITCH, width }));
    x += width + columnGap;
  }
  return { boxesByName, width: x - columnGap + 2, height: maxRowCount * GRAPH_ROW_PITCH + 4 };
}

function renderGraphEdge([source, target], boxesByName) {
  const sourceBox = boxesByName.get(source);
  const targetBox = boxesByName.get(target);
  const startX = sourceBox.x + sourceBox.width;
  const endX = targetBox.x - 6;
  // A horizontal edge that skips a column bends down, so that it does not appear to pass through that column's tables.
  const shouldBend = endX - startX > GRAPH_SIZES.columnGap && Math.abs(sourceBox.y - targetBox.y) < GRAPH_ROW_PITCH;
  const bend = shouldBend ? GRAPH_SIZES.nodeHeight : 0;
  const controlPoints = `${startX + 36} ${sourceBox.y + bend} ${endX - 36} ${targetBox.y + bend}`;
  const curve = `M${startX} ${sourceBox.y}C${controlPoints} ${endX} ${targetBox.y}`;
  const arrowhead = `M${endX} ${targetBox.y - 3.5}l6 3.5l-6 3.5z`;
  return [h("path", { d: curve }, h("title", `${source} feeds ${target}`)), h("path.arrow", { d: arrowhead })];
}

function renderGraphNode(tableName, { x, y, width }, state, isCurrent) {
  const height = GRAPH_SIZES.nodeHeight;
  return h(
    "a",
    { svg: true, href: encodePath`#/tables/${tableName}`, "aria-current": isCurrent && "page" },
    h("rect", { x, y: y - height / 2, width, height, rx: 6 }),
    h(`circle.${state}`, { cx: x + 14, cy: y, r: 4 }),
    h("text", { x: x + 26, y }, tableName),
  );
}

/** `tables` holds the `BundleStates` that colour the nodes. The node of `currentTableName` is highlighted. */
function renderDependencyGraph(dependencies, tables, currentTableName) {
  if (!dependencies.length) return null;
  const statesByName = new Map(tables.map((bundles) => [bundles.table.name, bundles.overallState]));
  const { boxesByName, width, height } = computeGraphLayout(dependencies);
  const edges = dependencies.map((dependency) => renderGraphEdge(dependency, boxesByName));
  const nodes = [...boxesByName].map(([name, box]) =>
    renderGraphNode(name, box, statesByName.get(name) ?? "missing", name === currentTableName),
  );
  return h(
    "section.card.stack.compact",
    { key: "graph" },
    h("h2", "What feeds what"),
    h("div.scroll", h("svg.graph", { width, height }, edges, nodes)),
  );
}
