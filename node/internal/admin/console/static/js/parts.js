// The pieces that every view is made of.
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { href, redraw, state } from "./state.js";

const maxRows = 200;

export const name = (text) => h("bdi.name", null, text);
export const muted = (...text) => h("span.muted", null, text);
export const badge = (tone, text) => h("span.badge", { class: tone }, text);
export const empty = (...text) => h("p.empty", null, text);
export const alert = (text) => text && h("p.alert", { role: "alert" }, text);
export const button = (text, onclick, props) => h("button", { type: "button", key: text, onclick, ...props }, text);
export const siteLink = (site) => h("a", { key: site, href: href("network", { site }) }, name(site));
export const figure = (n) => (n ? number(n) : muted("0"));
export const field = (label, control) => h("label.field", { key: label }, h("span", null, label), control);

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

// A column is [title, cell], with "right" after them for figures.
export function table(columns, rows, keyOf) {
  const kept = columns.filter(Boolean);
  return [
    h("div.scroll", null, h("table", null,
      h("thead", null, h("tr", null, kept.map(([title, , side]) => h("th", { key: title, scope: "col", class: side }, title)))),
      h("tbody", null, rows.slice(0, maxRows).map((row) =>
        h("tr", { key: keyOf(row) }, kept.map(([title, cell, side]) => h("td", { key: title, class: side }, cell(row)))))))),
    rows.length > maxRows && empty(`${count(rows.length - maxRows, "more row")} not shown.`),
  ];
}

// A search box that keeps its text between visits to its view.
export function searchBox(label) {
  let text = "";
  const oninput = (event) => {
    text = event.target.value;
    redraw();
  };
  return {
    active: () => text.trim() !== "",
    matches: (...names) => text.toLowerCase().split(/\s+/).every((word) => names.some((each) => each.toLowerCase().includes(word))),
    view: (props) => h("input", { type: "search", placeholder: label, "aria-label": label, value: text, spellcheck: "false", oninput, ...props }),
  };
}

export const lacking = (role, what) => h("p.empty.lacking", null,
  `${what} needs the role `, h("strong", null, role), ", and ", name(state.user.name), " has the role ", h("strong", null, state.user.role), ".");
