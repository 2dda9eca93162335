import { get } from "./api.js";
import { readFleet } from "./fleet.js";
import { record } from "./history.js";
import { hasRole, place, redraw, state } from "./state.js";

let layoutHash = null;

// A busy site shortens its routine report. The one whose detail is open is asked for the rest.
function withWholeReport(status, site) {
  const report = status.sites.find(({ name }) => name === site)?.report;
  return report?.omitted > 0 && !report.stale ? get("api/v1/status", { site }).catch(() => status) : status;
}

async function fetchAll() {
  // Asked each time, because a new topology can change a role.
  state.user = await get("console/data/user");
  if (!hasRole("monitor")) {
    state.status = state.fleet = null;
    return;
  }
  const status = await withWholeReport(await get("api/v1/status"), place().params.get("site"));
  if (status.network && status.topology.hash !== layoutHash) {
    state.layout = await get("console/data/layout");
    layoutHash = status.topology.hash;
  }
  state.status = status;
  state.fleet = readFleet(status, status.network ? state.layout : null);
  record(state.fleet);
}

export async function refresh() {
  try {
    await fetchAll();
    Object.assign(state, { failure: "", refreshedAt: Date.now() });
  } catch (error) {
    if (error.status === undefined) throw error;
    if (error.status === 401) Object.assign(state, { needsLogin: true, failure: "", user: null, status: null, fleet: null });
    else state.failure = error.message;
  }
  redraw();
}
