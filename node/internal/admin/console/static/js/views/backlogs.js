import { chart, seriesOf, sparkline, totalSeries } from "../chart.js";
import { h } from "../dom.js";
import { byName, bytes, count, duration, number, rate, sum } from "../format.js";
import { ago } from "../freshness.js";
import { badge, card, empty, figure, heading, muted, name, reveal, searchBox, table, whereAny } from "../parts.js";
import { href, state } from "../state.js";

const search = searchBox("Find a site or lane");
const tones = { empty: "plain", moving: "good", paused: "warn", "not installed": "plain" };
const maxSparklines = 25;
const maxWaits = 5;
const slowSeconds = 10;

const route = (backlog) => `${backlog.from} → ${backlog.to || "any site"}`;

export function stateBadge(backlog) {
  if (backlog.stale) return badge("unknown", `${backlog.state} ${ago(backlog.age)}`);
  if (backlog.expected && backlog.state === "unreachable") return badge("away", "away");
  return badge(tones[backlog.state] ?? "bad", backlog.state);
}

export function outlook(backlog) {
  if (backlog.stale || backlog.messages === 0) return "";
  if (backlog.full_in_seconds === 0) return "full";
  if (backlog.full_in_seconds !== undefined) return `full in ${duration(backlog.full_in_seconds)}`;
  return backlog.empty_in_seconds === undefined ? "" : `empty in ${duration(backlog.empty_in_seconds)}`;
}

const paceColumns = [
  ["State", stateBadge], ["Messages", (each) => figure(each.messages), "right"], ["Size", (each) => bytes(each.bytes), "right"],
  ["Oldest", (each) => each.messages > 0 && duration(each.oldest_seconds), "right"],
  ["In", (each) => !each.stale && rate(each.fill_per_second), "right"], ["Out", (each) => !each.stale && rate(each.drain_per_second), "right"],
  ["Outlook", outlook],
];

// As in an audit, a skipped message counts as dropped. The destination has yet to say whether it had arrived.
function dropped(lanes) {
  const skipped = sum(lanes, (lane) => lane.skipped);
  return [figure(sum(lanes, (lane) => lane.dropped) + skipped), skipped > 0 && h("div.muted", { title: "A backlog rule removed them. Any that had already arrived will count as delivered." }, `${number(skipped)} skipped`)];
}

function one(backlog) {
  const lanes = backlog.lanes.map((lane) => ({ ...lane, stale: backlog.stale, age: backlog.age, expected: backlog.expected }));
  return card(route(backlog), { key: "chart", id: "chart", tools: h("a.button.quiet", { href: href("backlogs") }, "Show the total") }, chart(seriesOf(backlog)),
    table([["Lane", (lane) => name(lane.lane)], ...paceColumns, ["Limit", (lane) => (lane.max_bytes ? bytes(lane.max_bytes) : muted("none")), "right"],
      ["Delivered", (lane) => figure(lane.delivered), "right"], ["Dropped", (lane) => dropped([lane]), "right"],
      whereAny(lanes, "Rejected", "rejected"), whereAny(lanes, "Taken back", "released"), whereAny(lanes, "Damaged", "damaged")], lanes, (lane) => lane.lane));
}

// A healthy backlog changes every moment, so only the stuck are ranked by size. The rest keep their rows.
function ranked(backlogs) {
  const weight = (backlog) => (backlog.expected || ["empty", "moving"].includes(backlog.state) ? Number(backlog.oldest_seconds > slowSeconds) : 2 + backlog.messages);
  return backlogs.sort((a, b) => weight(b) - weight(a) || byName(a.key, b.key));
}

// The few that most need a look, for the first view.
export function longestWaits() {
  const slow = ranked(state.fleet.backlogs.filter((each) => each.messages > 0 && !each.stale && !each.expected && (each.state !== "moving" || each.oldest_seconds > slowSeconds)));
  return slow.length > 0 && card("Held up", {}, h("ul.waits", null, slow.slice(0, maxWaits).map((each) => h("li", { key: each.key },
    h("a", { href: href("backlogs", { from: each.from, to: each.to }) }, name(route(each))), stateBadge(each),
    muted([count(each.messages, "message"), bytes(each.bytes), `oldest ${duration(each.oldest_seconds)}`, outlook(each)].filter(Boolean).join(" · "))))));
}

function render(params) {
  const { backlogs, sites } = state.fleet;
  const chosen = backlogs.find(({ from, to }) => from === params.get("from") && to === params.get("to"));
  const found = ranked(backlogs.filter((each) => search.matches(each.from, each.to, ...each.lanes.map((lane) => lane.lane))));
  const silent = [...sites.values()].filter((site) => site.installed && !site.fresh).length;
  const omitted = sum([...sites.values()], (site) => site.report?.omitted);
  return [
    heading("Backlogs", "What each site holds until its destination acknowledges it. Charts start when this page opens."),
    chosen ? one(chosen) : card(omitted > 0 ? "Messages waiting, at least" : "Messages waiting, in all", { key: "chart", tools: silent > 0 && h("span.old", null, `without ${count(silent, "silent site")}`) }, chart(totalSeries)),
    card(count(found.length, "route"), { key: "list", tools: search.view() }, found.length === 0 ? search.none("backlog") : table([
      ["Route", (each) => h("a", { href: href("backlogs", { from: each.from, to: each.to }) }, name(route(each)))],
      ["Trend", (each) => found.indexOf(each) < maxSparklines && sparkline(seriesOf(each)), "trend"], ...paceColumns,
      found.some((each) => each.lanes.some((lane) => lane.dropped + lane.skipped > 0)) && ["Dropped", (each) => dropped(each.lanes), "right"],
      ["As of", (each) => h("span", { class: each.stale ? "old" : "muted" }, ago(each.age)), "right"],
    ], found, (each) => each.key),
    omitted > 0 && empty(`Busy sites left ${number(omitted)} lesser entries out of their reports. Choose a site on the map for all of its own.`)),
  ];
}

function enter() {
  const chosen = document.getElementById("chart");
  if (chosen) reveal(chosen);
}

export const backlogs = { title: "Backlogs", role: "monitor", render, enter };
