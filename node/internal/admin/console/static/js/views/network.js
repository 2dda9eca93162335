import { chart, totalSeries } from "../chart.js";
import { h } from "../dom.js";
import { countProblems, siteOf, toneOf } from "../fleet.js";
import { bytes, count, number, rate, sum } from "../format.js";
import { flowsOf } from "../history.js";
import { dot } from "../map/boxes.js";
import { grouped, mapCard, measureMap } from "../map/map.js";
import { card, reveal, tiles } from "../parts.js";
import { href, state } from "../state.js";
import { longestWaits } from "./backlogs.js";
import { bundleDetail, linkDetail, noDetail, siteDetail } from "./detail.js";
import { problemList } from "./problems.js";
import { replicasCard } from "./replicas.js";

const allWell = "None. A link that stops making progress shows here, even while it is connected.";

let opener = null; // what had the focus when the detail opened

function choice(params) {
  const site = state.fleet.sites.get(params.get("site"));
  if (params.has("links")) {
    const bundle = grouped().bundles.find(({ id }) => id === params.get("links"));
    return { pane: bundle ? bundleDetail(bundle) : noDetail(), links: bundle?.links };
  }
  if (params.has("peer")) {
    const link = site?.links.find(({ a, b }) => (a === site ? b : a).name === params.get("peer"));
    return { pane: link ? linkDetail(link) : noDetail(), links: [link] };
  }
  return params.has("site") ? { pane: site ? siteDetail(site) : noDetail(), site, links: site?.links } : {};
}

// The page says that all is well only on fresh word from every site.
function verdict(sites) {
  const { problems } = state.fleet;
  const silent = sites.filter((site) => site.overdue).length;
  const away = sites.filter((site) => site.tone === "away").length;
  const missing = sites.filter((site) => !site.installed).length;
  if (state.failure) return ["unknown", "The state of the network is unknown"];
  if (problems.length > 0) {
    const named = new Set(problems.map(siteOf));
    const where = sites.filter((site) => named.has(site.name)).length;
    return [toneOf(problems[0]), count(countProblems(problems), "problem") + (where > 0 && sites.length > 1 ? ` at ${count(where, "site")}` : "")];
  }
  if (silent > 0) return ["unknown", `No recent report from ${count(silent, "site")}`];
  if (missing + away > 0) {
    return ["good", [`${count(sites.length - missing - away, "site")} healthy`, away > 0 && `${number(away)} away`, missing > 0 && `${number(missing)} not installed`].filter(Boolean).join(", ")];
  }
  return ["good", sites.length === 1 ? "This broker is healthy" : `All ${number(sites.length)} sites are healthy`];
}

function figures(sites) {
  if (sites.length === 0) return null; // a replica that has no leader knows none
  const { links, backlogs } = state.fleet;
  const { queues, disk_bytes: disk, network } = state.status;
  if (!network) {
    return tiles(["Queues", number(queues.length)], ["Ready", number(sum(queues, (each) => each.ready))],
      ["Consumers", number(sum(queues, (each) => each.consumers))], ["On disk", bytes(disk)]);
  }
  const share = (label, all, is) => [label, number(all.filter(is).length), `of ${number(all.length)}`];
  const known = backlogs.filter((backlog) => !backlog.stale);
  const size = sum(known, (each) => each.bytes);
  const partial = sites.some((site) => site.installed && (!site.fresh || site.report.omitted > 0));
  return tiles(share("Sites reporting", sites, (site) => site.fresh), share("Links up", links, (link) => link.tone === "good"),
    ["Backlog", number(sum(known, (each) => each.messages)), partial ? "or more" : size > 0 && `in ${bytes(size)}`],
    ["Delivering", rate(sum(flowsOf(state.fleet), (flow) => flow.rate))]);
}

function render(params) {
  const sites = [...state.fleet.sites.values()];
  const { pane, site, links } = choice(params);
  const chosen = new Set(links);
  const [tone, headline] = verdict(sites);
  const onkeydown = (event) => event.key === "Escape" && pane && !event.target.matches("input") && location.assign(href("network"));
  return [
    h("header.verdict", null, h("h1", { class: tone, "aria-live": "polite" }, dot(tone), headline), figures(sites)),
    h("div.overview", { onkeydown, tabindex: -1 },
      h("div.stack", null, pane ?? [card("Problems", {}, problemList(state.fleet.problems, tone === "good" ? allWell : "None is known.")), replicasCard(), longestWaits()]),
      h("div.stack", null, mapCard(site, (bundle) => bundle.links.some((link) => chosen.has(link))),
        state.status.network && sites.length > 0 && card("Messages waiting for other sites", { tools: h("a", { href: href("backlogs") }, "All backlogs") }, chart(totalSeries)))),
  ];
}

// The focus follows the detail in, and returns to the map when that closes.
function enter() {
  const detail = document.getElementById("detail");
  if (detail && document.activeElement.closest("[aria-label=Map]")) opener = document.activeElement;
  if (detail) {
    reveal(detail);
  } else {
    opener?.focus();
    opener = null;
  }
}

export const network = { title: "Network", role: "monitor", render, enter, painted: measureMap, tally: () => countProblems(state.fleet.problems) };
