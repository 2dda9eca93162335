// Joins the status, which says how things are, with the layout, which says what should be there.
import { groupBy, sum } from "./format.js";

const tones = { ok: "good", warning: "warn", critical: "bad", away: "away", "not installed": "plain" };
const urgency = ["bad", "warn", "unknown", "away", "good", "plain"];

export const byUrgency = (a, b) => urgency.indexOf(a.tone) - urgency.indexOf(b.tone);
export const troubled = ({ tone }) => tone === "bad" || tone === "warn";
export const siteOf = (problem) => problem.site || problem.reported_by;
export const countProblems = (problems) => sum(problems, (problem) => 1 + (problem.more ?? 0));
export const toneOf = (problem) => tones[problem.severity] ?? "warn";

export function readFleet(status, layout) {
  const declared = new Map(layout?.sites.map((site) => [site.name, site]));
  const about = groupBy(status.problems, siteOf);
  const seenBy = groupBy(status.problems.flatMap((problem) => (problem.noticed_by ?? []).map((site) => [site, problem])), ([site]) => site);
  const listed = status.network ? status.sites : [{ name: status.site, state: "alive", health: status.problems[0]?.severity ?? "ok" }];
  const sites = new Map(listed.map((site) => [site.name, readSite(site, status, declared.get(site.name), about.get(site.name), seenBy.get(site.name)?.map(([, problem]) => problem))]));
  // A site keeps the counts of a route to one that has been retired. Unless messages still wait there, it is history.
  for (const site of sites.values()) site.backlogs = site.backlogs.filter(({ to, messages }) => to === "" || sites.has(to) || messages > 0);
  const backlogs = [...sites.values()].flatMap((site) => site.backlogs);
  return { sites, links: layout ? readLinks(sites, layout.links) : [], backlogs, problems: status.problems };
}

// drift says how a site's topology differs from this one's.
function driftOf({ topology_version: version, topology_hash: hash }, here) {
  if (!version) return "";
  if (version !== here.version) return version < here.version ? "behind" : "ahead";
  return hash && hash !== here.hash ? "differs" : "";
}

function readSite(site, status, declared, problems = [], noticed = []) {
  const self = site.name === status.site;
  const report = self ? { ...status, age_seconds: 0, stale: false } : site.report;
  const held = (list = []) => list.map((backlog) => ({
    ...backlog, key: `${site.name} ${backlog.to}`, from: site.name, age: report.age_seconds, stale: report.stale,
    expected: backlog.state === "not installed" || (backlog.state === "unreachable" && Boolean(backlog.away)),
  }));
  const backlogs = held(report?.backlogs);
  const fresh = Boolean(report) && !report.stale;
  const installed = site.state !== "not installed";
  return {
    ...site, self, report, problems, noticed, backlogs, links: [], labels: new Map(Object.entries(declared?.labels ?? {})), relay: declared?.relay ?? false,
    tone: tones[site.health] ?? "unknown",
    installed,
    fresh,
    overdue: installed && !fresh && site.health !== "away",
    drift: driftOf(site, status.topology),
    relayed: held(report?.relayed),
    held: sum(backlogs, (backlog) => backlog.messages),
    ends: new Map(report?.links.map((end) => [end.peer, end])),
  };
}

function readLinks(sites, { boxes, edges, legend }) {
  const links = [];
  const known = (box) => boxes[box].sites.map((name) => sites.get(name)).filter(Boolean);
  for (const edge of edges) {
    const far = known(edge.to);
    known(edge.from).forEach((a, i) => {
      for (const b of edge.from === edge.to ? far.slice(i + 1) : far) {
        const link = judge({ a, b, rule: legend[edge.style] });
        [links, a.links, b.links].forEach((list) => list.push(link));
      }
    });
  }
  return links;
}

// A link is as its most recent end says. Old word never makes it look healthy.
function judge(link) {
  const ends = [[link.a, link.b], [link.b, link.a]]
    .filter(([site, peer]) => site.fresh && site.ends.has(peer.name))
    .sort(([one], [other]) => one.report.age_seconds - other.report.age_seconds)
    .map(([site, peer]) => site.ends.get(peer.name));
  const [latest] = ends;
  let [state, tone] = ["up", "good"];
  if (!link.a.installed || !link.b.installed) [state, tone] = ["not installed", "plain"];
  else if (latest ? latest.state === "down" && latest.away : link.a.away || link.b.away) [state, tone] = ["away", "away"];
  else if (!latest) [state, tone] = ["unknown", "unknown"];
  else if (latest.state !== "up") [state, tone] = [latest.state, latest.state === "paused" ? "warn" : "bad"];
  else if (ends.some((end) => end.stalled)) [state, tone] = ["stalled", "bad"];
  return Object.assign(link, { state, tone, latest });
}
