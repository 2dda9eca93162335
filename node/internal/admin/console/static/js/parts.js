// The pieces that every view is made of.
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { onForget } from "./session.js";
import { siteFailure, siteName, siteStatus } from "./site.js";
import { href, redraw, state } from "./state.js";

const maxRows = 200;

export const name = (text) => h("bdi.name", null, text);
export const muted = (...text) => h("span.muted", null, text);
export const badge = (tone, text) => h("span.badge", { class: tone }, text);
export const empty = (...text) => h("p.empty", null, text);
export const working = (text) => h("p.empty.working", { role: "status" }, text);
export const alert = (text) => text && h("p.alert", { role: "alert" }, text);
export const button = (text, onclick, props) => h("button", { type: "button", key: text, onclick, ...props }, text);
export const siteLink = (site) => h("a", { key: site, href: href("network", { site }) }, name(site));
export const figure = (n) => (n ? number(n) : muted("0"));
export const field = (label, control) => h("label.field", { key: label }, h("span", null, label), control);
export const input = (called, props) => h("input", { name: called, spellcheck: "false", autocapitalize: "none", ...props });

// withStatus draws what needs the chosen site's status, once that has come.
export const withStatus = (draw) => (siteStatus() ? draw(siteStatus()) : !siteFailure() && h("div.card", null, working(`Asking ${siteName()}…`)));

// reveal moves the focus to a card, and shows its title. Left to itself, a browser shows the middle of a tall one.
export function reveal(element) {
  element.focus({ preventScroll: true });
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) element.scrollIntoView({ block: "start" });
}

export function heading(title, about, ...tools) {
  return h("header.heading", null, h("div", null, h("h1", null, title), about && h("p", null, about)), h("div.tools", null, tools));
}

export function card(title, { tools, ...props }, ...body) {
  return h("section.card", { key: title, tabindex: -1, "aria-label": title, ...props },
    h("header", null, h("h2", null, title), h("div.tools", null, tools)), body);
}

export function tiles(...all) {
  return h("dl.tiles", null, all.filter(Boolean).map(([label, value, note, tone]) =>
    h("div", { key: label, class: tone }, h("dt", null, label), h("dd", null, h("strong", null, value), note && muted(note)))));
}

export function facts(...all) {
  return h("dl.facts", null, all.filter((fact) => fact && (fact[1] || fact[1] === 0)).map(([label, value]) =>
    h("div", { key: label }, h("dt", null, label), h("dd", null, value))));
}

// A column is [title, cell, classes]: "right" for figures, and "wide" for a line of its own on a phone, where each cell
// shows its title. below(row) may give what goes under a row.
export function table(columns, rows, keyOf, below) {
  const kept = columns.filter(Boolean);
  const line = (row) => {
    const more = below?.(row);
    return [
      h("tr", { key: keyOf(row) }, kept.map(([title, cell, classes]) => h("td", { key: title, class: classes, "data-title": title }, cell(row)))),
      more && h("tr.below", { key: `below ${keyOf(row)}` }, h("td", { colspan: kept.length }, more)),
    ];
  };
  return [
    h("div.scroll", null, h("table", null,
      h("thead", null, h("tr", null, kept.map(([title, , classes]) => h("th", { key: title, scope: "col", class: classes }, title)))),
      h("tbody", null, rows.slice(0, maxRows).map(line)))),
    rows.length > maxRows && empty(`${count(rows.length - maxRows, "more row")} not shown.`),
  ];
}

// whereAny is a column for a count that is usually 0. It is left out until some row has more.
export const whereAny = (rows, title, key) => rows.some((row) => row[key] > 0) && [title, (row) => figure(row[key]), "right"];

// A search box that keeps its text between visits to its view.
export function searchBox(label, changed = redraw) {
  let text = "";
  onForget(() => (text = ""));
  const oninput = (event) => {
    text = event.target.value;
    changed();
  };
  const active = () => text.trim() !== "";
  const matches = (...names) => text.toLowerCase().split(/\s+/).every((word) => names.some((each) => each.toLowerCase().includes(word)));
  return {
    active,
    matches,
    text: () => text.trim(),
    matchesSite: (site) => matches(site.name, ...[...site.labels].map((pair) => pair.join("="))),
    none: (noun) => empty(active() ? [`No ${noun} matches `, name(`“${text.trim()}”`), "."] : `There is no ${noun}.`),
    view: (props) => h("input", { type: "search", placeholder: label, "aria-label": label, value: text, spellcheck: "false", oninput, ...props }),
  };
}

export const lacking = (role, what) => h("p.empty.lacking", null,
  `${what} needs the role `, h("strong", null, role), ", and ", name(state.user.name), " has the role ", h("strong", null, state.user.role), ".");
