import { h } from "../dom.js";
import { countProblems, siteOf, toneOf } from "../fleet.js";
import { clock, count, duration, groupBy, ranges, sentence } from "../format.js";
import { ago } from "../freshness.js";
import { dot } from "../map/boxes.js";
import { empty, muted, name, siteLink } from "../parts.js";
import { state } from "../state.js";

const maxAlike = 100;
const maxRanges = 6;

// Advice marks commands with backquotes.
const advice = (text) => sentence(text).split("`").map((part, i) => (i % 2 ? h("code", null, part) : part));

function since(problem) {
  return h("span.since", null, `for ${duration(problem.for_seconds)}, since ${clock(problem.for_seconds)}`);
}

function source(problem) {
  return problem.reported_by !== state.status.site &&
    h("span", { class: problem.stale ? "old" : "muted" }, " Said by ", name(problem.reported_by), ` ${ago(problem.age_seconds)}.`);
}

function some(sites) {
  const spelt = ranges(sites);
  return [name(spelt.slice(0, maxRanges).join(", ")), spelt.length > maxRanges && " and others"];
}

function consequences({ noticed_by: noticed, cut_off: cutOff, effects }) {
  return [
    (noticed || cutOff) && h("p.muted.noticed", null, cutOff && ["It cuts off ", some(cutOff), ". "], noticed && ["Noticed by ", some(noticed), "."]),
    effects && h("details", { key: "effects" }, h("summary", null, count(effects.length, "effect")),
      h("ul", null, effects.map((effect) => h("li", { "data-code": effect.code }, h("strong", null, effect.code), " ", sentence(effect.message))))),
  ];
}

function alike(others, total) {
  const listed = others.slice(0, maxAlike);
  return h("details", null, h("summary", null, `${total} more like it`),
    h("ul", null, listed.map((problem) => h("li", { key: `${siteOf(problem)} ${problem.reported_by}` },
      siteLink(siteOf(problem)), " ", since(problem), h("p", null, sentence(problem.message), source(problem)),
      problem.action && h("p.muted", null, advice(problem.action))))),
    total > listed.length && muted(`And ${count(total - listed.length, "other")}, which "ferry status --site" lists for the site that reports them.`));
}

// One entry stands for all the problems of a code, so that a regional outage does not bury the rest.
function entry([key, [first, ...others]]) {
  const sites = [...new Set([first, ...others].map(siteOf))];
  const more = countProblems([first, ...others]) - 1;
  return h("li.problem", { key, class: toneOf(first), "data-code": first.code },
    h("div.head", null, dot(toneOf(first)), h("strong", null, first.code), h("span.unseen", null, first.severity), since(first)),
    h("p.at", null, sites.length === 1 ? siteLink(sites[0]) : [`${sites.length} sites: `, some(sites)]),
    h("p", null, sentence(first.message), source(first)),
    consequences(first),
    first.action && h("p.action", null, h("strong", null, "What to do: "), advice(first.action)),
    more > 0 && alike(others, more));
}

export function problemList(problems, otherwise) {
  if (problems.length === 0) return otherwise && empty(otherwise);
  return h("ul.problems", null, [...groupBy(problems, (problem) => `${problem.severity} ${problem.code}`)].map(entry));
}
