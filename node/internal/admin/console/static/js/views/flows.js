// The logical graph, as "ferry graph" lays it out, with what moves along each edge.
import { h } from "../dom.js";
import { count, groupBy, number, rate, short, sum } from "../format.js";
import { flowsOf } from "../history.js";
import { pointAt, spellCurve } from "../map/wires.js";
import { card, empty, heading, muted, name, searchBox } from "../parts.js";
import { state } from "../state.js";

const search = searchBox("Find a flow or site");
const lineHeight = 17;
const colours = 5;
const maxPanels = 40;

function measure(flows) {
  const stuck = flows.filter((flow) => flow.waiting > 0 && flow.state !== "moving" && !flow.expected);
  return { rate: sum(flows, (flow) => flow.rate), waiting: sum(flows, (flow) => flow.waiting), expected: sum(flows, (flow) => flow.expected && flow.waiting), stuck: sum(stuck, (flow) => flow.waiting) };
}

function along(edge, panel, byLane) {
  const [tails, heads] = [edge.from, edge.to].map((box) => new Set(panel.boxes[box].sites));
  const joins = (from, to, flow) => from.has(flow.from) && (flow.to === "" || to.has(flow.to));
  const flows = edge.lanes.flatMap((lane) => byLane.get(lane) ?? []);
  const senders = edge.both_ways ? [...tails, ...heads] : [...tails];
  const silent = !senders.some((site) => state.fleet.sites.get(site)?.fresh);
  return { silent, ...measure(flows.filter((flow) => joins(tails, heads, flow) || (edge.both_ways && joins(heads, tails, flow)))) };
}

function arrowhead([x, y], [fromX, fromY]) {
  return h("path.head", { d: "M1 0L-9 -5V5z", transform: `translate(${x} ${y}) rotate(${(Math.atan2(y - fromY, x - fromX) * 180) / Math.PI})` });
}

function arrow({ curve, style, both_ways: bothWays }, now) {
  const d = spellCurve(curve);
  return h("g.edge", { class: `colour${style % colours}${now.silent ? " silent" : ""}` },
    h("path.track", { d }), now.rate > 0 && h("path.moving", { d }), arrowhead(curve[3], curve[2]), bothWays && arrowhead(curve[0], curve[1]));
}

// Where edges fan in or out, a caption goes towards the end at which they are apart.
function spot(edge, edges) {
  const crowd = (box) => edges.filter(({ from, to }) => from === box || to === box).length;
  const twins = edges.filter(({ from, to }) => from === edge.from && to === edge.to).length > 1;
  const lean = twins ? 0 : Math.sign(crowd(edge.from) - crowd(edge.to));
  return lean === 0 ? edge.label : pointAt(edge.curve, 0.5 + lean * 0.2);
}

function caption([x, y], now) {
  const text = now.silent ? "no report" : now.stuck > 0 ? `${short(now.stuck)} stuck` : now.rate === 0 && now.expected > 0 ? `${short(now.expected)} waiting` : rate(now.rate);
  const width = text.length * 6.6 + 14;
  return h("g.reading", { class: now.stuck > 0 ? "bad" : now.rate === 0 && "idle" }, h("title", null, `${rate(now.rate)}, ${number(now.waiting)} waiting`),
    h("rect", { x: x - width / 2, y: y - 10, width, height: 20, rx: 10 }), h("text", { x, y: y + 4 }, text));
}

function box({ frame: [x, y, width, height], names, notes, strong, sites }) {
  const top = y + height / 2 + 4.5 - ((names.length + notes.length - 1) * lineHeight) / 2;
  return h("g.place", { class: strong && "strong" }, h("title", null, sites.join(", ")),
    sites.length > 1 && h("rect", { x: x + 5, y: y + 5, width: width - 10, height, rx: 8 }), h("rect", { x, y, width, height, rx: 8 }),
    [...names, ...notes].map((line, i) => h("text", { class: i < names.length && "name", x: x + width / 2, y: top + i * lineHeight }, line)));
}

function legend(panel, byLane) {
  return h("ul.rules", null, panel.legend.map((text, style) => {
    const lanes = panel.edges.find((edge) => edge.style === style)?.lanes ?? [];
    const now = measure(lanes.flatMap((lane) => byLane.get(lane) ?? []));
    return h("li", { class: `colour${style % colours}` }, h("i"), name(text), h("span", null, h("strong", null, rate(now.rate)), muted(` · ${number(now.waiting)} waiting`)));
  }));
}

function picture(panel, byLane) {
  const readings = panel.edges.map((edge) => along(edge, panel, byLane));
  const [, , width, height] = panel.view_box;
  return card(panel.title, { class: width > 640 && "wide" },
    h("div.scroll.chartroom", { tabindex: 0 }, h("svg.graph", { viewBox: panel.view_box.join(" "), width, height, role: "group", "aria-label": panel.title },
      panel.edges.map((edge, i) => arrow(edge, readings[i])), panel.boxes.map(box), panel.edges.map((edge, i) => caption(spot(edge, panel.edges), readings[i])))),
    legend(panel, byLane));
}

function render() {
  const byLane = groupBy(flowsOf(state.fleet), (flow) => flow.lane);
  const found = (state.layout?.flows ?? []).filter((panel) => search.matches(panel.title, ...panel.legend, ...panel.boxes.flatMap((each) => [...each.sites, ...each.notes])));
  return [
    heading("Flows", "What goes where, in messages acknowledged each second. A message counts once for each destination.", search.view()),
    h("div.panels", null, found.slice(0, maxPanels).map((panel) => picture(panel, byLane))),
    found.length === 0 && h("div.card", { key: "none" }, search.none("federation or shovel")),
    found.length > maxPanels && empty(`Search to see the ${count(found.length - maxPanels, "other")}.`),
  ];
}

export const flows = { title: "Flows", role: "monitor", render };
