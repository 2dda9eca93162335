// The lines between the map's boxes, which the browser has laid out and the map has measured.
import { h } from "../dom.js";
import { byUrgency, troubled } from "../fleet.js";
import { count, groupBy, number } from "../format.js";
import { href } from "../state.js";

const labelHeight = 24;
const clearance = 6; // between a line and a box that it passes
const bend = 44; // the height in which a line moves sideways
const labelSpots = [0.5, 0.66, 0.34, 0.78, 0.22];

export const linkHref = (link) => href("network", { site: link.a.name, peer: link.b.name });
export const bundleHref = (bundle) => (bundle.links.length === 1 ? linkHref(bundle.links[0]) : href("network", { links: bundle.id }));

// summarise gives a bundle's tone and caption. One bad link among many marks the caption, and not the whole line.
export function summarise({ links }) {
  const [worst] = [...links].sort(byUrgency);
  if (links.length === 1) {
    const { state, tone, latest } = worst;
    return { tone, line: tone, text: tone === "good" ? `${latest.rtt_ms < 1 ? "<1" : number(latest.rtt_ms)} ms` : state };
  }
  if (worst.tone !== "good" && links.every((link) => link.state === worst.state)) {
    return { tone: worst.tone, line: worst.tone, text: `all ${number(links.length)} ${worst.state}` };
  }
  // Where some links are in trouble, there is no room to count the calm ones too.
  const notable = links.filter((link) => (troubled(worst) ? troubled(link) : link.tone !== "good")).sort(byUrgency);
  const others = [...groupBy(notable, (link) => link.state)].map(([state, some]) => `${number(some.length)} ${state}`);
  const line = links.some((link) => link.tone === "good") ? "good" : worst.tone;
  return { tone: worst.tone, line, text: others.length > 0 ? `${others.join(", ")} of ${number(links.length)}` : count(links.length, "link") };
}

const middle = (box) => box.x + box.width / 2;

// The boxes hide its ends.
function straight(one, other) {
  const [from, to] = [one, other].map((box) => [middle(box), box.y + box.height / 2]);
  return [0, 1, 2, 3].map((third) => from.map((start, axis) => start + ((to[axis] - start) * third) / 3));
}

function sweep(one, other) {
  const [upper, lower] = one.y <= other.y ? [one, other] : [other, one];
  const [top, bottom] = [upper.y + upper.height, lower.y];
  if (bottom > top) {
    const leaning = (box, towards) => middle(box) + Math.max(-0.3 * box.width, Math.min(0.3 * box.width, (middle(towards) - middle(box)) / 8));
    const [from, to, half] = [leaning(upper, lower), leaning(lower, upper), (top + bottom) / 2];
    return [[from, top], [from, half], [to, half], [to, bottom]];
  }
  const [left, right] = one.x <= other.x ? [one, other] : [other, one];
  const y = lower.y + Math.min(one.height, other.height) / 2;
  return [[left.x + left.width, y], [left.x + left.width, y], [right.x, y], [right.x, y]];
}

export const spellCurve = (curve) => `M${curve[0]}C${curve.slice(1).join(" ")}`;

// Where a row has wrapped, as on a phone, other boxes lie between a link's ends. A line behind them would seem to be
// theirs, so this takes it down the nearest gap. Its curve is the last bend.
function detour([start, , , end], boxes) {
  const between = boxes.filter((box) => box.y >= start[1] && box.y + box.height <= end[1]);
  if (between.length === 0) return null;
  const free = (x) => between.every((box) => x <= box.x - clearance || x >= box.x + box.width + clearance);
  const [x] = [end[0], ...between.flatMap((box) => [box.x - clearance, box.x + box.width + clearance])].filter(free)
    .sort((a, b) => Math.abs(a - end[0]) + Math.abs(a - start[0]) - Math.abs(b - end[0]) - Math.abs(b - start[0]));
  const turn = (from, to) => [from, [from[0], (from[1] + to[1]) / 2], [to[0], (from[1] + to[1]) / 2], to];
  const [first, last] = [turn(start, [x, Math.min(...between.map((box) => box.y))]), turn([x, end[1] - bend], end)];
  return { curve: last, d: `${spellCurve(first)}${spellCurve(last).replace("M", "L")}` };
}

function route({ a, b }, boxes) {
  const [one, other] = [boxes.get(a.id), boxes.get(b.id)];
  const onRing = a.onRing && b.onRing;
  const curve = (onRing ? straight : sweep)(one, other);
  const around = !onRing && detour(curve, [...boxes.values()]);
  const [upper, lower] = one.y <= other.y ? [a, other] : [b, one];
  return around ? { ...around, from: upper.title, room: lower.width + clearance } : { curve, d: spellCurve(curve) };
}

export function pointAt(curve, t) {
  const weights = [(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t ** 2, t ** 3];
  return [0, 1].map((axis) => curve.reduce((total, point, i) => total + point[axis] * weights[i], 0));
}

const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

// The troubled choose their spots first. A healthy line with no room goes without a caption.
function placeCaptions(drawn, taken) {
  for (const wire of [...drawn].sort(byUrgency)) {
    const width = Math.min(wire.text.length * 7 + 20, wire.room ?? Infinity);
    const [endX, bottom] = wire.curve[3];
    // A line that has come round other boxes is named on the box where it arrives.
    const points = wire.from ? [0.5, 1.5].map((rows) => [endX, bottom - rows * labelHeight]) : labelSpots.map((t) => pointAt(wire.curve, t));
    const spots = points.map(([x, y]) => ({ x: x - width / 2, y: y - labelHeight / 2, width, height: labelHeight }));
    wire.spot = spots.find((spot) => !taken.some((other) => overlap(spot, other))) ?? (troubled(wire) && spots[0]);
    if (wire.spot) taken.push(wire.spot);
  }
}

export function wires(bundles, boxes, isChosen) {
  const drawn = bundles.filter(({ a, b }) => a !== b && boxes.has(a.id) && boxes.has(b.id))
    .map((bundle) => ({ bundle, ...route(bundle, boxes), ...summarise(bundle) }))
    .map((wire) => ({ ...wire, text: wire.from ? `${wire.text} · ${wire.from}` : wire.text }));
  placeCaptions(drawn, [...boxes.values()]);
  return [
    h("svg.wires", { "aria-hidden": true }, drawn.map(({ bundle, d, line }) => h("path", {
      key: bundle.id, class: `${line}${isChosen(bundle) ? " chosen" : ""}`, d,
      "stroke-width": (2 + Math.log10(bundle.links.length)).toFixed(1),
    }))),
    drawn.filter(({ spot }) => spot).map(({ bundle, spot, tone, text, room }) => h("a.caption", {
      key: bundle.id, class: tone, href: bundleHref(bundle), "aria-label": `${bundle.a.title} to ${bundle.b.title}: ${summarise(bundle).text}`,
      style: { left: `${middle(spot)}px`, top: `${spot.y + labelHeight / 2}px`, "max-width": room ? `${room}px` : "none" },
    }, text)),
  ];
}
