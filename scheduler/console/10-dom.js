// Creates and updates DOM elements. Strings only become text nodes, so chain data can never be parsed as markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "circle", "text", "title"]);
/** The attribute names that `createElement` sets as JavaScript properties. */
const PROPERTY_NAMES = new Set(["key", "model", "value", "checked"]);
/** Control and text direction characters, with which one token's name could imitate another. */
const INVISIBLE_CHARACTERS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

/** Returns `value` as a string, with each invisible character replaced by its Unicode escape sequence. */
function escapeInvisibleCharacters(value) {
  const escapeCharacter = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(value).replace(INVISIBLE_CHARACTERS, escapeCharacter);
}

/** Whether `value` is rendered. `false` is not, so that `condition && element` works as a child. */
const isPresent = (value) => value !== null && value !== undefined && value !== false;

/** Flattens `children`, drops the absent ones, and converts each that is not a node to a text node. */
function toNodes(children) {
  const presentChildren = [children].flat(Infinity).filter(isPresent);
  return presentChildren.map((child) =>
    child instanceof Node ? child : document.createTextNode(escapeInvisibleCharacters(child)),
  );
}

/**
 * Creates an element, for example `createElement("p.muted", { title }, "text")`.
 *
 * `selector` is a tag with optional classes. If the first of `children` is a plain object, it holds the attributes.
 * The attribute `svg: true` selects the SVG namespace for a tag that also exists in HTML, such as `a`.
 */
function createElement(selector, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const { svg: isSvg = SVG_TAGS.has(tag), ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classNames);
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (PROPERTY_NAMES.has(name) || name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...toNodes(children));
  return element;
}

/** The conventional hyperscript name, which keeps nested markup readable. */
const h = createElement;

/**
 * Updates the children of `parent` to match `children`. Existing nodes are reused, by `key` or else by index, so that
 * focus, selection and scroll positions are preserved.
 */
function patchChildren(parent, ...children) {
  const newNodes = toNodes(children);
  for (const [index, newNode] of newNodes.entries()) {
    const hasKey = newNode.key !== undefined;
    const nodeWithKey = hasKey ? [...parent.children].find((child) => child.key === newNode.key) : null;
    const nodeAtIndex = parent.childNodes[index] ?? null;
    const oldNode = nodeWithKey ?? (nodeAtIndex?.key === newNode.key ? nodeAtIndex : null);
    if (oldNode?.nodeName !== newNode.nodeName) {
      parent.insertBefore(newNode, nodeAtIndex);
      continue;
    }
    if (oldNode !== nodeAtIndex) parent.insertBefore(oldNode, nodeAtIndex);
    patchNode(oldNode, newNode);
  }
  while (parent.childNodes.length > newNodes.length) parent.lastChild.remove();
}

/** Updates `oldNode` in place to match `newNode`. A `details` element that the user opened stays open. */
function patchNode(oldNode, newNode) {
  if (newNode instanceof Text) {
    if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
    return;
  }
  for (const name of oldNode.getAttributeNames()) {
    if (!newNode.hasAttribute(name) && name !== "open") oldNode.removeAttribute(name);
  }
  for (const { name, value } of newNode.attributes) {
    if (oldNode.getAttribute(name) !== value) oldNode.setAttribute(name, value);
  }
  oldNode.onclick = newNode.onclick;
  // An element with a model renders its own children.
  if (newNode.model) oldNode.model = newNode.model;
  else patchChildren(oldNode, [...newNode.childNodes]);
}
