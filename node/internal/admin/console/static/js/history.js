// What the page remembers of earlier refreshes. The node keeps no history.
import { sum } from "./format.js";
import { onForget } from "./session.js";

const maxSamples = 900;
const rateSpanSeconds = 4;

export const samples = []; // { at, total, waiting: messages by backlog, reporting: the sites with fresh word }
let arrivals = new Map();

onForget(() => {
  samples.length = 0;
  arrivals = new Map();
});

export const flowKey = (from, lane, to) => JSON.stringify([from, lane, to]);

export function record(fleet) {
  const at = Date.now() / 1000;
  const waiting = fleet.backlogs.filter((backlog) => backlog.messages > 0 && !backlog.stale);
  const fresh = [...fleet.sites.values()].filter((site) => site.fresh);
  samples.push({
    at, total: sum(waiting, (backlog) => backlog.messages), reporting: new Set(fresh.map((site) => site.name)),
    waiting: new Map(waiting.map((backlog) => [backlog.key, backlog.messages])),
  });
  samples.splice(0, samples.length - maxSamples);
  arrivals = new Map(fresh.flatMap((site) => site.report.arrivals.map(({ from, lane, received }) => {
    const key = flowKey(from, lane, site.name);
    return [key, measure(arrivals.get(key), { from, lane, to: site.name, received, at: at - site.report.age_seconds })];
  })));
}

function measure(before, now) {
  if (!before || now.received < before.received) return now;
  return now.at - before.at < rateSpanSeconds ? before : { ...now, rate: (now.received - before.received) / (now.at - before.at) };
}

// flowsOf lists each origin, lane and destination with fresh figures. A hub's report leaves most of
// its own out, so there the rate comes from what the destination counts.
export function flowsOf(fleet) {
  const flows = new Map([...arrivals].filter(([, flow]) => flow.rate !== undefined));
  for (const { from, to, lanes, expected } of fleet.backlogs.filter((backlog) => !backlog.stale)) {
    for (const lane of lanes) {
      flows.set(flowKey(from, lane.lane, to), { from, to, lane: lane.lane, rate: lane.drain_per_second, waiting: lane.messages, state: lane.state, expected });
    }
  }
  return [...flows.values()];
}
