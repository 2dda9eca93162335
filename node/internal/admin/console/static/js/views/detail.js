// What is known of the site, link or bundle of links that is chosen on the map.
import { chart, seriesOf } from "../chart.js";
import { h } from "../dom.js";
import { byUrgency, siteOf } from "../fleet.js";
import { bytes, count, duration, number, sum } from "../format.js";
import { ago, healthWords, lastReport } from "../freshness.js";
import { linkHref } from "../map/wires.js";
import { badge, card, empty, facts, muted, name, siteLink, table } from "../parts.js";
import { href, state } from "../state.js";
import { outlook, stateBadge } from "./backlogs.js";
import { overrides } from "./overrides.js";
import { problemList } from "./problems.js";
import { manageLink, topologyVersion } from "./sites.js";

const maxNoticed = 12;

const pane = (title, ...body) => card(title, { key: "detail", id: "detail", tools: h("a.button.quiet", { href: href("network") }, "Close") }, body);
const section = (title, ...body) => h("div.section", { key: title }, h("h3", null, title), body);

function linkTable(links, caption) {
  return table([
    ["Link", (link) => h("a", { href: linkHref(link) }, name(caption(link)))],
    ["State", (link) => badge(link.tone, link.state)],
    ["For", ({ state: is, latest }) => (is === "up" || is === "down") && duration(latest.for_seconds), "right"],
  ], [...links].sort(byUrgency), (link) => `${link.a.name} ${link.b.name}`);
}

function backlogSection(title, backlogs) {
  const waiting = backlogs.filter((backlog) => backlog.messages > 0).sort((a, b) => b.messages - a.messages);
  return waiting.length > 0 && section(title, chart(seriesOf(waiting[0])), table([
    ["Route", (each) => name(`${each.from} → ${each.to || "any"}`)],
    ["State", (each) => [stateBadge(each), h("div.muted", null, outlook(each))]],
    ["Messages", (each) => number(each.messages), "right"],
  ], waiting, (each) => each.key));
}

export function siteDetail(site) {
  const { report } = site;
  const relayed = sum(site.relayed, (each) => each.messages);
  return pane(site.name,
    h("p.lead", null, badge(site.tone, healthWords[site.tone]), " ", h("span", { class: site.overdue ? "old" : "muted" }, site.installed ? lastReport(site) : "It has never joined. Its messages wait."), manageLink(site)),
    problemList(site.problems),
    facts(
      ["State", site.state], ["Last path to it", site.heard_seconds > 0 && ago(site.heard_seconds)],
      ["Address", site.address && name(site.address)], ["Route", site.via && site.via !== site.name && ["through ", siteLink(site.via)]],
      ["Labels", site.labels.size > 0 && name([...site.labels].map((pair) => pair.join("=")).join(", "))],
      ["Topology", site.topology_version > 0 && topologyVersion(site)],
      ["May be away for", site.offline_seconds > 0 && duration(site.offline_seconds)], ["Cut off behind", site.behind && siteLink(site.behind)],
      ["Release", report?.release], ["Data on disk", report && bytes(report.disk_bytes)], ["Parked", report?.parked > 0 && number(report.parked)],
      ["Held for others", relayed > 0 && count(relayed, "message")]),
    site.noticed.length > 0 && section("Problems that it sees elsewhere", h("p.lead", null, site.noticed.slice(0, maxNoticed).map((problem, i) =>
      [i > 0 && ", ", `${problem.code} at `, siteLink(siteOf(problem))]), site.noticed.length > maxNoticed && " and others")),
    backlogSection("Waiting there", site.backlogs),
    backlogSection("Waiting for it", state.fleet.backlogs.filter((backlog) => backlog.to === site.name)),
    site.links.length > 0 && section("Links", linkTable(site.links, ({ a, b }) => (a === site ? b : a).name)));
}

function linkEnd(site, peer) {
  const end = site.ends.get(peer.name);
  return section(`As ${site.name} sees it`, h("p.lead", { class: site.overdue ? "old" : "muted" }, lastReport(site)), end && facts(
    ["State", end.stalled ? "stalled" : end.state], [end.transport ? "Connected for" : "Down for", duration(end.for_seconds)],
    ["Waiting", end.backlog_messages > 0 && count(end.backlog_messages, "message")], ["Held for others", end.relayed_messages > 0 && count(end.relayed_messages, "message")],
    ["Round trip", end.state === "up" && `${end.rtt_ms.toFixed(1)} ms`],
    ["Transport", end.transport && [end.transport.toUpperCase(), end.stripes > 1 && `, ${end.stripes} stripes`, end.compressing && ", compressed"]],
    ["Messages may wait", end.max_delay_seconds > 0 && `${end.max_delay_seconds} s`],
    ["Sent", `${bytes(end.sent_bytes)}, ${count(end.sent_messages, "message")}`], ["Received", bytes(end.received_bytes)],
    ["Times down", end.drops], ["Last error", end.last_error]));
}

// A relay keeps copies of other sites' messages, and they wait for this link as its own do.
function relayedSection(backlogs) {
  const lanes = backlogs.flatMap((backlog) => backlog.lanes.filter((lane) => lane.messages > 0).map((lane) => ({ ...lane, backlog })));
  return lanes.length > 0 && section("Relayed, and waiting", table([
    ["Route", ({ origin, backlog }) => name(`${origin} → ${backlog.from} → ${backlog.to}`)],
    ["State", ({ backlog }) => stateBadge(backlog)], ["Messages", (lane) => number(lane.messages), "right"],
  ], lanes, (lane) => `${lane.backlog.key} ${lane.origin} ${lane.lane}`));
}

export function linkDetail(link) {
  const { a, b } = link;
  const joins = (one, other) => (one === a.name && other === b.name) || (one === b.name && other === a.name);
  const concerns = (problem) => [problem.peer, ...problem.noticed_by ?? []].some((other) => joins(siteOf(problem), other));
  const crosses = (backlog) => joins(backlog.from, backlog.via || backlog.to);
  return pane(`${a.name} – ${b.name}`,
    h("p.lead", null, badge(link.tone, link.state), " ", siteLink(a.name), " to ", siteLink(b.name), muted(link.rule && ` · ${link.rule}`)),
    problemList(state.fleet.problems.filter(concerns)),
    section("Pause or cap it", overrides(link)),
    backlogSection("Waiting", state.fleet.backlogs.filter(crosses)),
    relayedSection([...a.relayed, ...b.relayed].filter(crosses)),
    linkEnd(a, b), linkEnd(b, a));
}

export function bundleDetail({ a, b, links }) {
  return pane(count(links.length, "link"), h("p.lead", null, name(a.title), a !== b && [" to ", name(b.title)]),
    linkTable(links, (link) => `${link.a.name} – ${link.b.name}`));
}

export const noDetail = () => pane("Not found", empty("The topology has no such site or link."));
