// Arranges groups in rows, with the middle of the network on top. Only the topology decides, so nothing moves when a site fails.
import { groupBy, sum } from "../format.js";

function distances(roots) {
  const found = new Map(roots.map((root) => [root, 0]));
  for (const [group, distance] of found) {
    group.neighbours.forEach((next) => found.has(next) || found.set(next, distance + 1));
  }
  return found;
}

function core(groups) {
  const linked = groups.filter((group) => group.neighbours.size > 0);
  const relays = linked.some((group) => group.relay) ? linked.filter((group) => group.relay) : linked;
  const reach = (group) => Math.max(...distances([group]).values());
  const least = Math.min(...relays.map(reach));
  const middle = relays.filter((group) => reach(group) === least);
  const twins = (a, b) => a.neighbours.has(b) && [...a.neighbours].some((third) => b.neighbours.has(third));
  return relays.filter((group) => middle.some((centre) => centre === group || twins(centre, group)));
}

// A row whose groups are linked to each other would hide those links, so it is bent into a ring.
function bend(row) {
  if (row.length < 3 || !row.some((group) => row.some((other) => group.neighbours.has(other)))) return [{ groups: row }];
  const left = new Set(row);
  const ring = [];
  while (left.size > 0) {
    ring.push([...left].find((group) => ring.at(-1)?.neighbours.has(group)) ?? [...left][0]);
    left.delete(ring.at(-1));
  }
  ring.forEach((group) => Object.assign(group, { onRing: true }));
  const rows = [{ groups: [ring.shift()] }];
  while (ring.length > 1) rows.push({ groups: [ring.shift(), ring.pop()], apart: true });
  return ring.length > 0 ? [...rows, { groups: ring }] : rows;
}

export function arrange(groups) {
  const depths = distances(core(groups));
  const tiers = [...groupBy(groups, (group) => depths.get(group) ?? groups.length)].sort(([a], [b]) => a - b);
  const across = new Map(); // from 0 on the left to 1 on the right
  const pull = (group) => {
    const placed = [...group.neighbours].filter((other) => across.has(other));
    return sum(placed, (other) => across.get(other)) / placed.length || 0;
  };
  return tiers.flatMap(([, tier]) => {
    const rows = bend(tier.sort((a, b) => pull(a) - pull(b)));
    rows.forEach((row) => row.groups.forEach((group, i) => across.set(group, (i + 0.5) / row.groups.length)));
    return rows;
  });
}
