// Components that several pages share.

const NOTICE_DURATION_MS = 8000;
let noticeTimer;

/** Shows `text` at the bottom of the window for `NOTICE_DURATION_MS`. */
function showNotice(text) {
  const notice = document.getElementById("notice");
  patchChildren(notice, text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => patchChildren(notice), NOTICE_DURATION_MS);
}

const renderStateLabel = (state, text) => h(`span.state.${state}`, text);
const renderTableLink = (tableName) => h("a", { href: encodePath`#/tables/${tableName}` }, tableName);
const renderEmptyState = (title, ...hint) => h("section.card.empty", h("h2", title), h("p", hint));
const renderFormField = (label, control, classSelector = "") => h(`label${classSelector}`, h("span", label), control);
const renderTextBlock = (title, text) => (text ? h("div", h("h3", title), h("pre", { tabindex: 0 }, text)) : null);

/** Renders a description list of the entries of `valuesByLabel` whose value is present. */
function renderFieldList(valuesByLabel) {
  const entries = Object.entries(valuesByLabel).filter(([, value]) => isPresent(value));
  return h("dl.field-list", entries.map(([label, value]) => h("div", h("dt", label), h("dd", value))));
}

/** Renders an HTML table. Each of `rows` is an array of cells. */
function renderGrid(headings, rows) {
  const head = h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", rows.map((cells) => h("tr", cells.map((cell) => h("td", cell)))));
  return h("div.scroll", { tabindex: 0 }, h("table", head, body));
}

/** Renders a button that posts to `path` and shows the result as a notice. It confirms `confirmation` first, if given. */
function renderActionButton(label, path, successMessage, confirmation) {
  async function handleClick({ currentTarget: button }) {
    if (button.ariaBusy || (confirmation && !confirm(escapeInvisibleCharacters(confirmation)))) return;
    button.ariaBusy = "true";
    try {
      await callApi(path, "POST");
      showNotice(successMessage);
    } catch (error) {
      showNotice(error.message);
    }
    button.ariaBusy = null;
    refreshPage();
  }
  return h("button", { onclick: handleClick }, label);
}

/** Splits the one-line text of a row into one field per line. The text is not parsed, which would round integers. */
function splitFieldsIntoLines(rowText) {
  if (!/^\{.*\}$/s.test(rowText)) return rowText;
  let depth = 0;
  // A token is a string literal, a bracket or a comma.
  return rowText.slice(1, -1).replace(/"(?:\\.|[^"\\])*"|[[{(]|[\]})]|, ?/g, (token) => {
    if ("[{(".includes(token)) depth++;
    if ("]})".includes(token)) depth--;
    return token[0] === "," && depth === 0 ? "\n" : token;
  });
}

/** Renders a failure's message and, if a call failed, its traceback and input. */
function renderFailureDetails({ message, call }) {
  const messageElement = h("p.error", message);
  if (!call) return [messageElement];
  const input = call.table
    ? renderTextBlock("Row", splitFieldsIntoLines(call.input))
    : renderTextBlock("Arguments", call.input);
  return [messageElement, renderTextBlock("Traceback", call.traceback), input];
}

/** Renders a link to the Functions page with the source row of a failed call. Returns null if the call had no row. */
function renderTestRowLink(taskId, { trigger, table, block, row_id: rowId }) {
  if (!rowId) return null;
  const queryString = buildQueryString({ task: taskId, trigger, table, block, row: rowId });
  return h("a", { href: `#/functions${queryString}` }, "Test on this row");
}
