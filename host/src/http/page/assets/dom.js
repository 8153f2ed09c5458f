// Creates and updates all DOM nodes. A string always becomes a text node, never markup.

/** @typedef {Node | string | null | undefined | false} Child */

const SVG_TAGS = new Set(["svg", "path"]);

/**
 * Creates an element. Children that are falsy are left out.
 * @param {string} spec A tag and its classes, as in "p.note.wide".
 * @param {(Child | Child[])[]} children
 */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  node.append(...present(children));
  return node;
}

/**
 * @param {Element} node
 * @param {Record<string, string | number>} attributes
 */
export function attr(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  return node;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives an element these children. It changes only what differs, so that a selection or the focus survives a refresh.
 * @param {string} id
 * @param {(Child | Child[])[]} children
 */
export function show(id, ...children) {
  const [shown, focused] = [byId(id), document.activeElement];
  const key = focused && shown.contains(focused) ? keyOf(focused) : null;
  patch(shown, el("div", ...children));
  // A link may have moved, or its element may now stand for another.
  if (key !== null) [...shown.querySelectorAll("a")].find((link) => keyOf(link) === key)?.focus({ preventScroll: true });
}

/**
 * Creates a list of names and values, without those that have no value.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  return el("dl", pairs.map(([name, value]) => value && el("div", el("dt", name), el("dd", value))));
}

/**
 * What a link stands for. One whose address changes from one refresh to the next says so in `data-key`.
 * @param {Element} link
 */
function keyOf(link) {
  return link.getAttribute("data-key") ?? link.getAttribute("href");
}

/** @param {(Child | Child[])[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.flat().filter(Boolean));
}

/**
 * @param {Element} shown
 * @param {Element} wanted
 */
function patch(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  children.forEach((child, index) => {
    const old = shown.childNodes[index];
    if (!old) {
      shown.append(child);
    } else if (old instanceof Element && child instanceof Element && old.tagName === child.tagName) {
      for (const name of old.getAttributeNames()) if (!child.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of child.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, child);
    } else if (!old.isEqualNode(child)) {
      old.replaceWith(child);
    }
  });
}
