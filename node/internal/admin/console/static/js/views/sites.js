// Every site on a line, those in trouble first.
import { h } from "../dom.js";
import { byUrgency } from "../fleet.js";
import { byName, bytes, count, number } from "../format.js";
import { healthWords, lastReport } from "../freshness.js";
import { badge, card, figure, heading, muted, searchBox, siteLink, table } from "../parts.js";
import { mayActAt } from "../site.js";
import { href, state } from "../state.js";

const search = searchBox("Find a site or label");

export function topologyVersion(site) {
  if (!site.topology_version) return muted("unknown");
  return [`version ${site.topology_version} `, site.drift && badge(site.fresh ? "warn" : "plain", site.drift)];
}

export const manageLink = (site) => mayActAt(site.name) && site.installed &&
  h("a.button", { href: href("queues", { at: site.name }), "aria-label": `Manage ${site.name}` }, "Manage");

function rollout(all) {
  const { version } = state.status.topology;
  const current = all.filter((site) => site.topology_version === version && !site.drift).length;
  return `${number(current)} of ${count(all.length, "installed site")} ${current === 1 ? "has" : "have"} version ${version} of the topology.`;
}

function render() {
  const all = [...state.fleet.sites.values()];
  const found = all.filter(search.matchesSite).sort((a, b) => byUrgency(a, b) || Boolean(b.drift) - Boolean(a.drift) || byName(a.name, b.name));
  return [
    heading("Sites", state.status.network ? rollout(all.filter((site) => site.installed)) : "A stand-alone broker has no topology."),
    card(count(found.length, "site"), { key: "list", tools: search.view() }, found.length === 0 ? search.none("site") : table([
      ["Site", (site) => siteLink(site.name)], ["Health", (site) => badge(site.tone, healthWords[site.tone])],
      state.status.network && ["Topology", (site) => site.installed && topologyVersion(site)], ["Release", (site) => site.report?.release],
      ["Report", (site) => (site.installed || site.tone !== "plain") && h("span", { class: site.overdue ? "old" : "muted" }, lastReport(site))],
      ["Backlog", (site) => site.report && figure(site.held), "right"], ["Parked", (site) => site.report && figure(site.report.parked), "right"],
      ["On disk", (site) => site.report && bytes(site.report.disk_bytes), "right"],
      state.managed.length > 0 && ["Actions", manageLink, "right"],
    ], found, (site) => site.name)),
  ];
}

export const sites = { title: "Sites", role: "monitor", render };
