import { h } from "./dom.js";
import { duration, number, short } from "./format.js";
import { samples } from "./history.js";

const spansSeconds = [60, 120, 300, 600, 1200, 1800];
const gapSeconds = 20;

export const totalSeries = (sample) => sample.total;
export const seriesOf = (backlog) => (sample) => (sample.reporting.has(backlog.from) ? sample.waiting.get(backlog.key) ?? 0 : null);

function ceiling(most) {
  const step = 10 ** Math.floor(Math.log10(Math.max(most, 10)));
  return step * [1, 2, 4, 6, 8, 10].find((times) => times * step >= most);
}

// The line breaks where nothing is known.
function plot(series) {
  const now = Date.now() / 1000;
  const span = spansSeconds.find((each) => each >= now - samples[0]?.at) ?? spansSeconds.at(-1);
  const points = samples.filter(({ at }) => now - at <= span).map((sample) => ({ at: sample.at, value: series(sample) }));
  const peak = Math.max(0, ...points.map(({ value }) => value ?? 0));
  const top = ceiling(peak);
  const runs = [];
  points.forEach(({ at, value }, i) => {
    if (value === null) return;
    if (i === 0 || points[i - 1].value === null || at - points[i - 1].at > gapSeconds) runs.push([]);
    runs.at(-1).push([100 - ((now - at) / span) * 100, 100 - (value / top) * 100].map((n) => n.toFixed(2)));
  });
  const line = (run) => `M${run.join("L")}h0`;
  const label = `Messages waiting over the last ${duration(span)}, at most ${number(peak)}`;
  const picture = h("svg.plot", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
    h("path.area", { d: runs.map((run) => `${line(run)}V100H${run[0][0]}z`).join("") }),
    h("path.line", { d: runs.map(line).join("") }));
  return { picture, top, span };
}

export const sparkline = (series) => h("div.spark", null, plot(series).picture);

export function chart(series) {
  const { picture, top, span } = plot(series);
  const axis = (side, ...labels) => h("div", { class: side, "aria-hidden": true }, labels.map((label) => h("span", null, label)));
  return h("div.chart", null, axis("levels", short(top), short(top / 2), "0"), picture, axis("times", `${duration(span)} ago`, "now"));
}
