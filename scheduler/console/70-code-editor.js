// Edits a function's code, which is either one source text or the parts captured from a callable.

const INDENT = "    ";
const MAX_EDITOR_ROWS = 30;

/** A keydown handler that indents a new line. Tab is not handled, so that it still moves the focus. */
function indentNewLine(event) {
  if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
  const currentLine = event.target.value.slice(0, event.target.selectionStart).split("\n").at(-1);
  const indentation = currentLine.match(/^\s*/)[0] + (currentLine.trimEnd().endsWith(":") ? INDENT : "");
  // Unlike an assignment to `value`, `execCommand` preserves the undo history.
  if (document.execCommand("insertText", false, `\n${indentation}`)) event.preventDefault();
}

/** Creates text areas that modify `code` in place, and call `onChange` after each edit. */
function createCodeEditor(code, onChange) {
  /** Creates a text area that edits `owner[propertyName]`. */
  function createTextArea(label, owner, propertyName, minRowCount) {
    const value = owner[propertyName];
    const rows = Math.min(MAX_EDITOR_ROWS, Math.max(minRowCount, value.split("\n").length + 1));
    function handleInput({ target }) {
      owner[propertyName] = target.value;
      onChange();
    }
    const handlers = { onkeydown: indentNewLine, oninput: handleInput };
    return renderFormField(label, h("textarea", { value, rows, spellcheck: "false", autocapitalize: "off", ...handlers }));
  }

  function createPartEditor(part) {
    const label = part.file ? `${part.file}, line ${part.line}` : part.module;
    return createTextArea(label, part, "source", 2);
  }

  if (!code.parts) return createTextArea("Code", code, "sourceCode", 8);
  const fileParts = code.parts.filter((part) => part.file);
  const generatedParts = code.parts.filter((part) => !part.file);
  return [
    fileParts.map(createPartEditor),
    h("details", h("summary", "Constants and imports"), h("div.stack", generatedParts.map(createPartEditor))),
  ];
}
