// The Workers page: the workers that are registered with the scheduler.

const WORKER_HEADINGS = ["Worker", "State", "Executors", "Lanes", "BlockX", "Python", "Packages"];

/** Returns one cell for each of `WORKER_HEADINGS`. */
function renderWorkerCells({ name, lanes, executors: executorCount, running: runningTaskCount, environment }) {
  const formatPackage = ([packageName, version]) => `${packageName} ${version ?? "(not installed)"}`;
  const stateLabel = runningTaskCount
    ? renderStateLabel("running", `Running ${formatCount(runningTaskCount, "task")}`)
    : renderStateLabel("done", "Idle");
  return [
    name,
    stateLabel,
    formatNumber(executorCount),
    lanes.join(", "),
    environment.blockx,
    environment.python,
    Object.entries(environment.packages).map(formatPackage).join(", ") || "–",
  ];
}

function createWorkersPage() {
  const content = h("div.stack");
  async function loadData() {
    const workers = await callApi("workers");
    workers.sort((left, right) => left.name.localeCompare(right.name));
    const hint = ["Nothing runs until you start one with ", h("code", "blockx worker"), "."];
    const grid = h("section.card", renderGrid(WORKER_HEADINGS, workers.map(renderWorkerCells)));
    patchChildren(content, workers.length ? grid : renderEmptyState("No workers", hint));
  }
  return { title: "Workers", content, loadData };
}
