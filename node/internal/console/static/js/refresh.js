import { get } from "./api.js";
import { readFleet } from "./fleet.js";
import { record } from "./history.js";
import { hasRole, place, redraw, state } from "./state.js";

let layoutHash = null;

async function fetchAll() {
  // Asked each time, because a new topology can change a role.
  state.user = await get("console/data/user");
  if (!hasRole("monitor")) {
    state.status = state.fleet = null;
    return;
  }
  const site = place().params.get("site");
  const status = await get("api/v1/status", state.fleet?.sites.has(site) && site !== state.status.site ? { site } : null);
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
