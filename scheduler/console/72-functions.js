// The Functions page: the list of saved functions, and forms to edit, test and save one.

const NEW_FUNCTION_SOURCE = "def _(row):\n    return row\n";
/** Unsaved code, which survives navigation to other pages. The id of a new function is "". */
const draftsByFunctionId = new Map();

addEventListener("beforeunload", (event) => {
  if (draftsByFunctionId.size) event.preventDefault();
});

/**
 * Returns the editor form and the test form of a function.
 *
 * `savedFunction` is null for a new function. `inlineCode`, the code of a failed task, takes precedence if given.
 */
function createFunctionForms(functionId, savedFunction, searchParams, inlineCode) {
  const code =
    inlineCode ?? draftsByFunctionId.get(functionId) ?? savedFunction?.code ?? { sourceCode: NEW_FUNCTION_SOURCE };
  const readonly = Boolean(savedFunction);
  const idInput = h("input.mono", { value: functionId, required: true, readonly, spellcheck: "false" });
  const statusLabel = h("span.muted");
  const errorContainer = h("div.stack", { role: "alert" });
  const testForm = createTestForm(code, searchParams);

  function updateStatusLabel() {
    const versionText = savedFunction && `Version ${savedFunction.version}`;
    patchChildren(statusLabel, draftsByFunctionId.has(functionId) ? "Unsaved changes" : versionText);
  }

  function handleCodeChange() {
    draftsByFunctionId.set(functionId, code);
    updateStatusLabel();
  }

  async function handleSubmit(event) {
    event.preventDefault();
    const path = encodePath`functions/${idInput.value.trim()}`;
    const body = JSON.stringify(code);
    try {
      const existingFunction = !savedFunction && (await callApi(path).catch(ignoreNotFound));
      if (existingFunction && !confirm(`${existingFunction.id} exists. Save this as its next version?`)) return;
      savedFunction = await callApi(path, "PUT", body);
    } catch (error) {
      patchChildren(errorContainer, h("p.error", error.message));
      return;
    }
    // Edits made during the request remain a draft.
    if (body === JSON.stringify(code)) draftsByFunctionId.delete(functionId);
    patchChildren(errorContainer);
    updateStatusLabel();
    showNotice(`Saved ${savedFunction.id} as version ${savedFunction.version}.`);
    if (savedFunction.id === functionId) refreshPage();
    else location.hash = buildFunctionHash(savedFunction.id, searchParams);
  }

  function handleKeyDown({ key, ctrlKey, metaKey }) {
    if (key === "Enter" && (ctrlKey || metaKey)) testForm.requestSubmit();
  }

  const editorForm = h(
    "form.card.stack",
    { onsubmit: handleSubmit, onkeydown: handleKeyDown },
    renderFormField("Function id", idInput),
    createCodeEditor(code, handleCodeChange),
    h("div.flex-row", h("button", "Save"), statusLabel),
    errorContainer,
  );
  updateStatusLabel();
  return [editorForm, testForm];
}

function buildFunctionHash(functionId, searchParams) {
  return encodePath`#/functions/${functionId}` + buildQueryString(Object.fromEntries(searchParams));
}

/**
 * Returns the trigger that the `task` and `trigger` parameters identify, or undefined if the task was pruned. Replaces
 * those two entries of `searchParams` with the trigger's `args` and `event`.
 */
async function resolveTrigger(searchParams) {
  const submission = await callApi(encodePath`tasks/${searchParams.get("task")}`).catch(ignoreNotFound);
  const trigger = submission?.task.functionCallConfig.config.triggerSources?.[searchParams.get("trigger")];
  if (!trigger) showNotice("The task is no longer known, so choose its function or paste its code.");
  if (trigger?.params) searchParams.set("args", JSON.stringify(trigger.params));
  if (trigger?.event) searchParams.set("event", trigger.event);
  searchParams.delete("task");
  searchParams.delete("trigger");
  return trigger;
}

function createFunctionsPage(selectedId, searchParams) {
  const functionList = h("div.card.function-list");
  const formContainer = h("div.stack");
  let trigger;

  function renderFunctionLink(functionId, ...label) {
    const href = buildFunctionHash(functionId, searchParams);
    return h("a", { key: functionId, href, "aria-current": functionId === selectedId && "page" }, label);
  }

  async function loadData() {
    if (searchParams.has("task")) trigger = await resolveTrigger(searchParams);
    selectedId = trigger?.functionId ?? selectedId;
    const versionsById = await callApi("functions");
    const links = Object.entries(versionsById).map(([functionId, version]) =>
      renderFunctionLink(functionId, functionId, h("span.muted", `v${version}`)),
    );
    // The forms are created once, so that a refresh keeps the user's edits.
    const needsForms = !formContainer.hasChildNodes();
    const isSaved = Object.hasOwn(versionsById, selectedId);
    const savedFunction = needsForms && isSaved ? await callApi(encodePath`functions/${selectedId}`) : null;
    patchChildren(functionList, renderFunctionLink("", "New function"), links);
    if (needsForms) formContainer.append(...createFunctionForms(selectedId, savedFunction, searchParams, trigger?.code));
  }
  return { title: "Functions", content: h("div.function-layout", functionList, formContainer), loadData };
}
