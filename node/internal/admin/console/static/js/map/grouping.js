import { byName, groupBy, ranges } from "../format.js";

const maxUngrouped = 10;
const maxGroups = 14;

const stem = (site) => site.name.replace(/\d+/g, "#");
const labelText = (labels) => [...labels].map(([key, value]) => `${key}=${value}`);

// The label keys that make few enough groups to draw.
export function usefulLabels(sites) {
  const keys = [...new Set(sites.flatMap((site) => [...site.labels.keys()]))].sort();
  return keys.filter((key) => groupBy(sites, (site) => site.labels.get(key)).size <= maxGroups);
}

// finest takes the finest way of grouping that stays readable.
function finest(sites, layout) {
  const peers = new Map(layout?.links.boxes.flatMap((box, i) => box.sites.map((name) => [name, i])));
  const labels = (site) => labelText(site.labels);
  const ways = [
    sites.length <= maxUngrouped && ((site) => site.name),
    (site) => [peers.get(site.name), labels(site), stem(site)],
    (site) => [peers.get(site.name), labels(site)],
    (site) => [site.relay, labels(site), stem(site)],
    (site) => [site.relay, labels(site)],
    (site) => [site.relay, stem(site)],
    (site) => site.relay,
  ];
  return ways.filter(Boolean).map((way) => groupBy(sites, (site) => JSON.stringify(way(site)))).find((groups) => groups.size <= maxGroups);
}

function describe(members) {
  members.sort((a, b) => byName(a.name, b.name));
  const shared = [...members[0].labels].filter(([key, value]) => members.every((site) => site.labels.get(key) === value));
  const spelt = ranges(members.map((site) => site.name));
  const title = spelt.length > 2 ? `${spelt[0]} and others` : spelt.join(", ");
  return { id: members[0].name, members, title, labels: labelText(shared), relay: members.some((site) => site.relay), neighbours: new Set() };
}

// group divides the sites, by a label if one is given, and bundles the links between each two groups.
export function group(fleet, layout, label) {
  const sites = [...fleet.sites.values()];
  const divided = label ? groupBy(sites, (site) => site.labels.get(label)) : finest(sites, layout);
  const groups = [...divided.values()].map(describe).sort((a, b) => byName(a.id, b.id));
  const groupOf = new Map(groups.flatMap((each) => each.members.map((site) => [site, each])));
  const endsOf = ({ a, b }) => (groupOf.get(a).id < groupOf.get(b).id ? [groupOf.get(a), groupOf.get(b)] : [groupOf.get(b), groupOf.get(a)]);
  const bundles = [...groupBy(fleet.links, (link) => endsOf(link).map(({ id }) => id).join(" "))].map(([id, links]) => {
    const [a, b] = endsOf(links[0]);
    if (a !== b) {
      a.neighbours.add(b);
      b.neighbours.add(a);
    }
    return { id, a, b, links };
  });
  return { groups, bundles };
}
