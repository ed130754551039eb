// Builds and updates elements. A string only ever becomes text or the value of an attribute, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

const SVG_TAGS = ["svg", "rect", "title"];

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function element(tag, attributes = {}, ...children) {
  const made = SVG_TAGS.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) made.setAttribute(name, String(value));
  }
  made.append(...children.flatMap((child) => (child ? [child] : [])));
  return made;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives `parent` these children by changing only what differs, so that focus, selection and scrolling survive.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, children) {
  copyChildren(element("div", {}, ...children), parent);
}

/**
 * @param {Node} source
 * @param {Node} target
 */
function copyChildren(source, target) {
  const [wanted, present] = [[...source.childNodes], [...target.childNodes]];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) target.appendChild(node);
    else if (old.nodeName !== node.nodeName || isAnotherAction(old, node)) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) copyElement(node, old);
    else if (old.textContent !== node.textContent) old.textContent = node.textContent;
  });
}

/**
 * A button that has the focus must not come to act on another job.
 * @param {Node} old
 * @param {Node} node
 */
function isAnotherAction(old, node) {
  return old instanceof HTMLElement && node instanceof HTMLElement && old.dataset.target !== node.dataset.target;
}

/**
 * @param {Element} source
 * @param {Element} target
 */
function copyElement(source, target) {
  target.getAttributeNames().filter((name) => !source.hasAttribute(name)).forEach((name) => target.removeAttribute(name));
  for (const { name, value } of source.attributes) {
    if (target.getAttribute(name) !== value) target.setAttribute(name, value);
  }
  copyChildren(source, target);
}
