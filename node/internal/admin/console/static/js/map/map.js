import { h } from "../dom.js";
import { count } from "../format.js";
import { healthWords } from "../freshness.js";
import { card, muted, searchBox } from "../parts.js";
import { href, redraw, state } from "../state.js";
import { box, dot } from "./boxes.js";
import { group, usefulLabels } from "./grouping.js";
import { arrange } from "./rows.js";
import { wires } from "./wires.js";

const search = searchBox("Find a site or label");
let label = "";
let boxes = new Map(); // by group: where the browser has put it
let cached = {};

export function grouped() {
  if (cached.fleet !== state.fleet || cached.label !== label) cached = { fleet: state.fleet, label, ...group(state.fleet, state.layout, label) };
  return cached;
}

export function measureMap() {
  const measured = new Map([...document.querySelectorAll(".map [data-group]")].map((each) =>
    [each.dataset.group, { x: each.offsetLeft, y: each.offsetTop, width: each.offsetWidth, height: each.offsetHeight }]));
  if (JSON.stringify([...measured]) !== JSON.stringify([...boxes])) {
    boxes = measured;
    requestAnimationFrame(redraw);
  }
}

function tools(sites, found) {
  const labels = usefulLabels(sites);
  const onchange = (event) => {
    label = event.target.value;
    redraw();
  };
  const onkeydown = (event) => event.key === "Enter" && found.length > 0 && location.assign(href("network", { site: found[0].name }));
  return [
    h("span.muted", { role: "status" }, search.active() && `${count(found.length, "site")} found`),
    labels.length > 0 && h("select", { "aria-label": "Group the sites", onchange }, h("option", { value: "" }, "Group alike sites"),
      labels.map((key) => h("option", { key, value: key, selected: key === label }, `Group by ${key}`))),
    search.view({ onkeydown }),
  ];
}

export function mapCard(chosen, isChosenBundle) {
  const { groups, bundles } = grouped();
  const sites = [...state.fleet.sites.values()];
  const found = new Set(sites.filter(search.matchesSite));
  const look = { chosen, searching: search.active(), dimmed: (site) => !found.has(site) };
  const within = (each) => bundles.find(({ a, b }) => a === each && b === each);
  return card("Map", { tools: sites.length > 1 && tools(sites, [...found]) },
    h("div.chartroom", null, h("div.map", null,
      arrange(groups).map((row, i) => h("div.tier", { key: i, class: row.apart && "apart" }, row.groups.map((each) => box(each, within(each), look)))),
      wires(bundles, boxes, isChosenBundle))),
    h("footer.legend", null, Object.entries(healthWords).map(([tone, word]) => h("span", null, dot(tone), muted(word)))));
}
