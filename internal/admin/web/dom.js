// Builds elements from values, so that no name is ever read as markup, and updates the page in place.

const svgTags = new Set(["svg", "g", "rect", "line", "path", "text", "title"]);

/**
 * @param {string} tag
 * @param {Record<string, string | number | boolean | undefined>} attributes false and undefined are left out
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (!child) return [];
  return [typeof child === "string" ? document.createTextNode(child) : child];
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives an element new children. It changes only what differs, so focus, selection and scrolling stay.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((next, i) => {
    const node = parent.childNodes[i];
    if (!node) parent.append(next);
    else if (node.nodeName !== next.nodeName) node.replaceWith(next);
    else if (node instanceof Element && next instanceof Element) updateElement(node, next);
    else if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} element @param {Element} next */
function updateElement(element, next) {
  for (const name of element.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") element.removeAttribute(name); // that one is the reader's
  }
  for (const { name, value } of next.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
  const chosen = next instanceof HTMLSelectElement ? next.value : "";
  update(element, [...next.childNodes]);
  if (element instanceof HTMLSelectElement && element.value !== chosen) element.value = chosen;
}

/** @param {string} id @param {Child[]} children */
export function fill(id, ...children) {
  update(byId(id), children);
}

/** @param {Child} title @param {Child[]} beside */
export function heading(title, ...beside) {
  return h("div", { class: "heading" }, h("h2", {}, title), beside);
}

/** @param {Child} title @param {Child[]} children */
export function section(title, ...children) {
  return h("section", {}, heading(title), children);
}

/** What lies one step further in. @param {string} summary @param {Child[]} children */
export function further(summary, ...children) {
  return h("details", {}, h("summary", {}, summary), children);
}

/**
 * A table whose first cell in each row names the row. On a narrow screen each row is a card, and its cells repeat the titles.
 * @param {Child[]} titles
 * @param {Child[][]} rows
 * @param {string} [kind] its class
 */
export function table(titles, rows, kind) {
  const heads = titles.map((title) => (title instanceof HTMLTableCellElement ? title : h("th", { scope: "col" }, title)));
  /** @param {Child} cell @param {number} i */
  const toCell = (cell, i) => (i === 0 ? h("th", { scope: "row" }, cell) : h("td", { "data-title": heads[i].textContent ?? "" }, cell));
  const body = rows.map((cells) => h("tr", {}, cells.map(toCell)));
  return h("table", { class: kind }, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body));
}

/** @param {Child[]} children */
export function faint(...children) {
  return h("p", { class: "faint" }, children);
}

/** Puts a separator between items. @param {Child[]} items @param {string} separator */
export function joined(items, separator) {
  return items.filter(Boolean).map((item, i) => (i === 0 ? item : [separator, item]));
}
