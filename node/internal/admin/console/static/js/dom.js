// Views describe the page with h(), and paint() changes only what differs, so focus, selection and
// half-typed text outlive a refresh. A string always becomes a text node: nothing here parses markup.

const svgTags = new Set(["svg", "g", "path", "rect", "circle", "text", "title", "defs", "marker"]);
const shown = new WeakMap(); // each element's last description

// h describes an element. The selector is a tag with classes, as in "p.note.warn".
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const all = { ...props, class: [...classes, props?.class].filter(Boolean).join(" ") || null };
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  return { tag, props: all, children: kept.map((child) => (typeof child === "object" ? child : String(child))) };
}

export function paint(root, ...children) {
  const focused = document.activeElement;
  const shelters = [];
  for (let parent = focused?.parentElement; parent; parent = parent.parentElement) {
    if (parent.matches('[tabindex="-1"]')) shelters.push(parent);
  }
  patchChildren(root, h("div", null, children).children);
  if (focused && focused !== document.activeElement) {
    // It was moved, or it is gone. Then its section takes the focus, and Tab goes on from there.
    [focused, ...shelters].find((element) => element.isConnected)?.focus({ preventScroll: true });
  }
}

function identify(descriptions) {
  const seen = new Map();
  return descriptions.map((each) => {
    const kind = typeof each === "object" ? `${each.tag} ${each.props.key ?? ""}` : "#text";
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return `${seen.get(kind)} ${kind}`;
  });
}

function patchChildren(parent, wanted) {
  const nodes = [...parent.childNodes];
  const old = new Map(identify(nodes.map((node) => shown.get(node))).map((id, i) => [id, nodes[i]]));
  const ids = identify(wanted);
  const staying = new Set(ids);
  old.forEach((node, id) => staying.has(id) || node.remove());
  let next = parent.firstChild;
  wanted.forEach((description, i) => {
    const node = old.get(ids[i]) ?? create(description);
    patch(node, description);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  });
}

function create(description) {
  if (typeof description === "string") return document.createTextNode("");
  const { tag } = description;
  return svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function patch(node, description) {
  if (typeof description === "string") {
    if (node.data !== description) node.data = description;
    return;
  }
  const before = shown.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...description.props })) {
    if (name !== "key" && before[name] !== description.props[name]) setProp(node, name, description.props[name]);
  }
  shown.set(node, description);
  patchChildren(node, description.children);
}

function setProp(element, name, value) {
  // A handler's result is dropped, because false would cancel the key or click.
  if (name.startsWith("on")) element[name] = (event) => void value?.(event);
  else if (name === "checked") element.checked = value; // the attribute is only what it starts as
  else if (name === "style") Object.entries(value ?? {}).forEach(([property, text]) => element.style.setProperty(property, text));
  else if (value === null || value === undefined || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
  else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
}
