// The map's boxes: one for a single site, and one with a dot for each site of a group.
import { h } from "../dom.js";
import { byUrgency, troubled } from "../fleet.js";
import { count, number, short } from "../format.js";
import { ago, healthWords, lastReport } from "../freshness.js";
import { name } from "../parts.js";
import { href, redraw } from "../state.js";
import { bundleHref, summarise } from "./wires.js";

const maxNamed = 3;
const tabStops = new Map(); // by group: the one dot that Tab reaches

export const dot = (tone) => h("i.dot", { class: tone });

function siteProps(site, look) {
  return {
    href: href("network", { site: site.name }), "data-site": site.name, "aria-current": look.chosen === site ? "true" : null,
    class: [site.tone, site.problems.length > 0 && "ailing", look.dimmed(site) && "dimmed"].filter(Boolean).join(" "),
    "aria-label": `${site.name}: ${healthWords[site.tone]}, ${lastReport(site)}`,
  };
}

function single(site, look) {
  return h("a.box.single", { key: site.name, "data-group": site.name, ...siteProps(site, look) },
    h("span.title", null, dot(site.tone), name(site.name)),
    h("span.about", { class: site.overdue && "old" }, lastReport(site)),
    site.drift && h("span.about", { key: "version", class: site.fresh && "old" }, `topology version ${site.topology_version}`),
    site.fresh && site.problems.length === 0 && site.noticed.length > 0 && h("span.about", { key: "noticed" }, `sees ${count(site.noticed.length, "problem")}`),
    site.fresh && site.held > 0 && h("span.held", null, `${short(site.held)} waiting`));
}

function walkDots(event) {
  const dots = [...event.currentTarget.children];
  const perRow = dots.filter((each) => each.offsetTop === dots[0].offsetTop).length;
  const at = dots.indexOf(event.target);
  const to = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - perRow, ArrowDown: at + perRow, Home: 0, End: dots.length - 1 }[event.key];
  if (to === undefined || event.altKey) return;
  event.preventDefault();
  dots[to]?.focus();
}

function dots({ id, members, title }, look) {
  const stop = members.find((site) => site.name === tabStops.get(id)) ?? members[0];
  const onfocus = (event) => {
    tabStops.set(id, event.target.dataset.site);
    redraw();
  };
  return h("div.dots", { role: "group", "aria-label": `${title}. The arrow keys move between sites.`, onkeydown: walkDots },
    members.map((site) => h("a", { key: site.name, ...siteProps(site, look), tabindex: site === stop ? 0 : -1, onfocus }, dot(site.tone))));
}

function ageOf(members) {
  const missing = members.filter((site) => !site.installed).length;
  const silent = members.filter((site) => site.overdue).length;
  const away = members.filter((site) => site.tone === "away").length;
  const drifting = members.filter((site) => site.drift).length;
  const fresh = members.filter((site) => site.fresh);
  const oldest = Math.max(...fresh.map((site) => site.report.age_seconds));
  return [
    fresh.length > 0 && h("span.about", null, `reported ${ago(oldest)}`),
    missing > 0 && h("span.about", { key: "missing" }, `${number(missing)} not installed`),
    away > 0 && h("span.about", { key: "away" }, `${number(away)} away`),
    drifting > 0 && h("a.about", { key: "version", href: href("sites") }, `${number(drifting)} on another version`),
    silent > 0 && h("span.about.old", { key: "silent" }, `${number(silent)} with no recent report`),
  ];
}

function several(group, within, look) {
  const named = group.members.filter((site) => (look.searching ? !look.dimmed(site) : troubled(site)))
    .sort((a, b) => byUrgency(a, b) || a.fresh - b.fresh);
  const columns = Math.min(group.members.length, Math.ceil(Math.sqrt(group.members.length * 1.6)));
  return h("div.box.several", { key: group.id, "data-group": group.id, style: { "--columns": columns } },
    h("span.title", null, name(group.title)),
    h("span.about", null, name([count(group.members.length, "site"), ...group.labels].join(" · "))),
    dots(group, look),
    named.length > 0 && h("div.named", { key: "named" },
      named.slice(0, maxNamed).map((site) => h("a.badge", { key: site.name, class: site.tone, href: href("network", { site: site.name }) }, name(site.name))),
      named.length > maxNamed && h("span.about", null, `+${named.length - maxNamed}`)),
    within && h("a.about", { class: summarise(within).tone, href: bundleHref(within) }, `within: ${summarise(within).text}`),
    ageOf(group.members));
}

export const box = (group, within, look) => (group.members.length === 1 ? single(group.members[0], look) : several(group, within, look));
