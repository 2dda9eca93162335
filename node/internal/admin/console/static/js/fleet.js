// Joins the status, which says how things are, with the layout, which says what should be there.
import { groupBy, sum } from "./format.js";

const tones = { ok: "good", warning: "warn", critical: "bad", "not installed": "plain" };
const urgency = ["bad", "warn", "unknown", "good", "plain"];

export const byUrgency = (a, b) => urgency.indexOf(a.tone) - urgency.indexOf(b.tone);
export const troubled = ({ tone }) => tone === "bad" || tone === "warn";
export const siteOf = (problem) => problem.site || problem.reported_by;
// A short report lets one problem stand for others with its code.
export const sitesOf = (problem) => [siteOf(problem), ...(problem.more_sites ?? []).map((site) => site || problem.reported_by)];
export const countProblems = (problems) => sum(problems, (problem) => 1 + (problem.more ?? 0));
export const toneOf = (problem) => tones[problem.severity] ?? "warn";

export function readFleet(status, layout) {
  const declared = new Map(layout?.sites.map((site) => [site.name, site]));
  const about = groupBy(status.problems, siteOf);
  const seenBy = groupBy(status.problems.filter((problem) => siteOf(problem) !== problem.reported_by), (problem) => problem.reported_by);
  const listed = status.network ? status.sites : [{ name: status.site, state: "alive", health: status.problems[0]?.severity ?? "ok" }];
  const sites = new Map(listed.map((site) => [site.name, readSite(site, status, declared.get(site.name), about.get(site.name), seenBy.get(site.name))]));
  const backlogs = [...sites.values()].flatMap((site) => site.backlogs);
  return { sites, links: layout ? readLinks(sites, layout.links) : [], backlogs, problems: status.problems };
}

function readSite(site, status, declared, problems = [], noticed = []) {
  const self = site.name === status.site;
  const report = self ? { ...status, age_seconds: 0, stale: false } : site.report;
  const backlogs = (report?.backlogs ?? []).map((backlog) => ({
    ...backlog, key: `${site.name} ${backlog.to}`, from: site.name, age: report.age_seconds, stale: report.stale,
  }));
  return {
    ...site, self, report, problems, noticed, backlogs, links: [], labels: new Map(Object.entries(declared?.labels ?? {})), relay: declared?.relay ?? false,
    tone: tones[site.health] ?? "unknown",
    installed: site.state !== "not installed",
    fresh: Boolean(report) && !report.stale,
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
  else if (!latest) [state, tone] = ["unknown", "unknown"];
  else if (latest.state !== "up") [state, tone] = [latest.state, latest.state === "paused" ? "warn" : "bad"];
  else if (ends.some((end) => end.stalled)) [state, tone] = ["stalled", "bad"];
  return Object.assign(link, { state, tone, latest });
}
