// The Live page: the pipelines that follow a chain.

function renderPipelineState({ failure, lag }) {
  if (failure) return renderStateLabel("failed", "Stopped at a failure");
  return lag > 0 ? renderStateLabel("running", "Catching up") : renderStateLabel("done", "Current");
}

function renderPipelineFailure(failedTask) {
  const failure = failedTask?.outcome.failure;
  if (!failure) return null;
  return [renderFailureDetails(failure), failure.call && h("p", renderTestRowLink(failedTask.id, failure.call))];
}

function renderPipelineSummary(pipeline) {
  const { id, table, delay: delayReason, output } = pipeline;
  const stopPath = encodePath`pipelines/${id}/stop`;
  const stopButton = renderActionButton("Stop", stopPath, `Stopped updating ${table}.`, `Stop updating ${table}?`);
  return h(
    "article.stack.compact",
    { key: id, "aria-label": table },
    h("div.flex-row", h("h2", renderTableLink(table)), renderPipelineState(pipeline), h("span.align-end"), stopButton),
    renderFieldList({
      Lag: formatCount(pipeline.lag, "block"),
      "Written to": formatNumber(pipeline.height),
      Writer: pipeline.writer,
      Runs: pipeline.is_deployed ? "deployed" : "until its driver exits",
      "Bad rows": pipeline.bad_rows > 0 && formatNumber(pipeline.bad_rows),
      "Malformed logs": pipeline.malformed_logs > 0 && formatNumber(pipeline.malformed_logs),
    }),
    delayReason && h("p.warning", `Held up: ${delayReason}`),
    renderPipelineFailure(pipeline.failure),
    output ? h("details", h("summary", "Printed output"), h("pre", { tabindex: 0 }, output)) : null,
  );
}

function createLivePage() {
  const content = h("div.stack");
  async function loadData() {
    const pipelines = await callApi("pipelines");
    const hint = ["Follow the chain with ", h("code", "pipe.update()"), " or ", h("code", "pipe.deploy()"), "."];
    const list = h("section.card.list", pipelines.map(renderPipelineSummary));
    patchChildren(content, pipelines.length ? list : renderEmptyState("No live pipelines", hint));
  }
  return { title: "Live", content, loadData };
}
