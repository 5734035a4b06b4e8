// The Backfills page: the progress, rate and remaining time of backfills and other jobs.

const JOB_LIST_PATH = "jobs?limit=200";
const RATE_WINDOW_MS = 60_000;
const MAX_FINISHED_JOBS = 30;

const isBackfill = (job) => job.is_range_job;
const countRemainingTasks = (job) => job.tasks - job.succeeded - job.failed;
const isJobRunning = (job) => countRemainingTasks(job) > 0;
/** The recent progress samples of each running job, oldest first. */
const samplesByJobId = new Map();

/**
 * Records a progress sample and returns the job's rate, or null if it is not known yet. The rate covers the last minute
 * if this page observed progress in it, and otherwise the job's lifetime.
 */
function sampleJobRate(job) {
  const current = { timeMs: job.updated_ms, taskCount: job.succeeded + job.failed, rowCount: job.input_rows };
  // A retry lowers the finished task count, which invalidates earlier samples.
  const isUsable = ({ timeMs, taskCount }) =>
    timeMs < current.timeMs && timeMs > current.timeMs - RATE_WINDOW_MS && taskCount < current.taskCount;
  let samples = [];
  if (isJobRunning(job)) {
    samples = (samplesByJobId.get(job.id) ?? []).filter(isUsable);
    samplesByJobId.set(job.id, [...samples, current]);
  } else {
    samplesByJobId.delete(job.id);
  }
  const baseline = samples[0] ?? { timeMs: job.created_ms, taskCount: 0, rowCount: 0 };
  const seconds = (current.timeMs - baseline.timeMs) / 1000;
  if (seconds <= 0 || !job.succeeded) return null;
  return {
    tasksPerSecond: (current.taskCount - baseline.taskCount) / seconds,
    rowsPerSecond: (current.rowCount - baseline.rowCount) / seconds,
  };
}

function formatJobRate({ tasksPerSecond, rowsPerSecond }) {
  return `${formatRounded(tasksPerSecond * 60)} spans/min · ${formatRounded(rowsPerSecond)} rows/s`;
}

function renderProgressBar({ tasks, succeeded, failed, cancelled }) {
  const toPercentage = (taskCount) => `${(100 * taskCount) / tasks}%`;
  return h(
    "svg.progress",
    { role: "progressbar", "aria-label": "Spans finished", "aria-valuemax": tasks, "aria-valuenow": succeeded + failed },
    h("rect.done", { width: toPercentage(succeeded), height: "100%" }),
    h("rect.failed", { x: toPercentage(succeeded), width: toPercentage(failed - cancelled), height: "100%" }),
  );
}

function renderJobState(job) {
  if (isJobRunning(job)) return renderStateLabel("running", "Running");
  if (job.cancelled) return renderStateLabel("missing", "Cancelled");
  if (job.failed) return renderStateLabel("failed", "Failed");
  return renderStateLabel("done", job.tasks ? "Done" : "Up to date");
}

/** Renders Cancel for a running job, and Retry for a finished job that has failed tasks. */
function renderJobButton(job) {
  const jobPath = encodePath`jobs/${job.id}`;
  if (isJobRunning(job)) {
    const confirmation = `Cancel ${job.title}? Its committed spans are kept.`;
    return renderActionButton("Cancel", `${jobPath}/cancel`, `Cancelled ${job.title}.`, confirmation);
  }
  if (!job.failed) return null;
  return renderActionButton("Retry", `${jobPath}/retry`, `Retrying ${formatCount(job.failed, "task")}.`);
}

/** Renders the estimated remaining time, or a warning if no task has finished for much longer than `rate` predicts. */
function renderRemainingTime(job, rate) {
  if (!rate) return "not known yet";
  const idleSeconds = (schedulerTimeMs - job.updated_ms) / 1000;
  if (idleSeconds > Math.max(30, 5 / rate.tasksPerSecond)) {
    return h("span.warning", `no span has finished for ${formatDuration(idleSeconds)}`);
  }
  return formatDuration(countRemainingTasks(job) / rate.tasksPerSecond);
}

function renderJobSummary(job, delayReason) {
  const rate = sampleJobRate(job);
  const isRunning = isJobRunning(job);
  // `job.failed` includes the cancelled tasks.
  const failedCount = job.failed - job.cancelled;
  return h(
    "article.stack.compact",
    { key: job.id, "aria-label": job.title },
    h("div.flex-row", h("h2", job.title), renderJobState(job), h("span.mono.muted.align-end", job.id), renderJobButton(job)),
    job.tasks > 0 && renderProgressBar(job),
    delayReason && h("p.warning", `Held up: ${delayReason}`),
    renderFieldList({
      Blocks: job.heights && formatSpan(job.heights),
      Done: `${formatNumber(job.succeeded)} of ${formatNumber(job.tasks)}`,
      Failed: failedCount > 0 && h("a.danger", { href: "#/failures" }, formatNumber(failedCount)),
      Cancelled: job.cancelled > 0 && formatNumber(job.cancelled),
      "Up to date": job.skipped > 0 && formatNumber(job.skipped),
      Requeues: job.requeues > 0 && formatNumber(job.requeues),
      "Rows written": formatNumber(job.written_rows),
      "Bad rows": job.bad_rows > 0 && formatNumber(job.bad_rows),
      Rate: rate && formatJobRate(rate),
      "Time left": isRunning && renderRemainingTime(job, rate),
      Took: !isRunning && job.tasks > 0 && formatDuration((job.updated_ms - job.created_ms) / 1000),
      Started: formatTime(job.created_ms),
    }),
  );
}

/** Renders the running `jobs`, followed by the newest finished ones. Returns null if `jobs` is empty. */
function renderJobList(jobs, delayReasonsByJobId) {
  if (!jobs.length) return null;
  const finishedJobs = jobs.filter((job) => !isJobRunning(job));
  const listedJobs = [...jobs.filter(isJobRunning), ...finishedJobs.slice(0, MAX_FINISHED_JOBS)];
  return h("section.card.list", listedJobs.map((job) => renderJobSummary(job, delayReasonsByJobId.get(job.id))));
}

/** Returns a map from the id of each of `jobs` to the reason why it is delayed, if any. */
async function fetchDelayReasons(jobs) {
  // `after` skips the finished tasks, which this page does not show.
  const fetchProgress = (job) => callApi(encodePath`jobs/${job.id}?after=${job.tasks}`).catch(ignoreNotFound);
  const responses = await Promise.all(jobs.map(fetchProgress));
  return new Map(responses.filter(Boolean).map(({ job, delay }) => [job.id, delay]));
}

function createBackfillsPage() {
  const content = h("div.stack");
  async function loadData() {
    const jobs = await callApi(JOB_LIST_PATH);
    const backfills = jobs.filter(isBackfill);
    const delayReasonsByJobId = await fetchDelayReasons(backfills.filter(isJobRunning));
    const otherJobList = renderJobList(jobs.filter((job) => !isBackfill(job)), delayReasonsByJobId);
    const hint = ["Start one with ", h("code", "pipe.backfill(block_start)"), "."];
    patchChildren(
      content,
      renderJobList(backfills, delayReasonsByJobId) ?? renderEmptyState("No backfills yet", hint),
      otherJobList && h("details", h("summary", "Other jobs"), otherJobList),
    );
  }
  return { title: "Backfills", content, loadData };
}
