// Views describe the page with `h`, and `patch` changes only what differs, so focus, selection and typed text survive
// a refresh. A string is always a text node or an attribute's value: nothing here parses markup.

/** @import { Child, Props, Tag } from "./markup.js" */

/** @type {WeakMap<Node, { key: string, props: Props }>} */
const described = new WeakMap();

const SVG = "http://www.w3.org/2000/svg";

/** @type {(tag: string, props?: Props, ...children: Child[]) => Tag} */
export const h = (tag, props = {}, ...children) => ({ tag, props, children });

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const unused = new Map([...parent.childNodes].map((node) => [described.get(node)?.key, node]));
  const pairs = flatten(children, "").map(({ key, child }) => {
    const node = unused.get(key) ?? create(child, parent);
    unused.delete(key);
    return { key, child, node };
  });
  const nodes = pairs.map((pair) => pair.node);
  arrange(parent, nodes);
  for (const { key, child, node } of pairs) {
    if (typeof child !== "string") update(/** @type {HTMLElement} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
    described.set(node, { key, props: typeof child === "string" ? {} : child.props });
  }
}

/** @type {(child: Tag | string, parent: Element) => ChildNode} */
function create(child, parent) {
  if (typeof child === "string") return new Text();
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/**
 * A child without a `key` is known by where it is written, so one that comes and goes does not shift the others.
 * @param {Child} child
 * @param {string} position
 * @returns {{ key: string, child: Tag | string }[]}
 */
function flatten(child, position) {
  if (!child) return [];
  if (typeof child === "string") return [{ key: position, child }];
  if (Array.isArray(child)) return child.flatMap((each, index) => flatten(each, `${position}.${index}`));
  return [{ key: `${child.tag} ${child.props.key ?? position}`, child }];
}

/**
 * Moving a node drops its focus and selection, so the one in use stays and the others move around it.
 * @param {Element} parent
 * @param {ChildNode[]} nodes
 */
function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  for (const [index, node] of nodes.entries()) {
    const occupant = () => parent.childNodes[index] ?? null;
    if (occupant() === node) continue;
    if (node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null)) {
      while (occupant() !== node) occupant()?.remove();
    } else {
      parent.insertBefore(node, occupant());
    }
  }
}

/**
 * @param {HTMLElement} element
 * @param {Tag} tag
 */
function update(element, { props, children }) {
  const before = described.get(element)?.props ?? {};
  patch(element, children);
  for (const name of Object.keys({ ...before, ...props })) {
    // A click changes these two behind the description's back.
    const isLive = name === "checked" || name === "indeterminate";
    if (isLive || name.startsWith("on")) Reflect.set(element, name, props[name] ?? null);
    else if (props[name] !== before[name]) set(element, name, props[name]);
  }
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function set(element, name, value) {
  if (name === "key") return;
  if (name === "value") {
    if (element !== document.activeElement) Reflect.set(element, name, value ?? "");
  } else if (name === "style") {
    // The content security policy refuses the attribute.
    element.style.cssText = String(value ?? "");
  } else if (value === undefined || value === null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}
