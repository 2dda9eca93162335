import { get } from "./api.js";
import { readFleet } from "./fleet.js";
import { record } from "./history.js";
import { setUser, watchSession } from "./session.js";
import { hasRole, place, redraw, state } from "./state.js";

const unknown = []; // as state.managed, it means that the node must be asked again
let layoutHash = null;
let [started, shown] = [0, 0]; // so that a slow refresh never undoes a later one

// A busy site shortens its routine report. The one whose detail is open is asked for the rest.
function withWholeReport(status, site) {
  const report = status.sites.find(({ name }) => name === site)?.report;
  return report?.omitted > 0 && !report.stale ? get("api/v1/status", { query: { site } }).catch(() => status) : status;
}

// A replica that has no leader can act nowhere.
const managedSites = () => (hasRole("admin") ? get("api/v1/managed").then(({ sites }) => sites, () => null) : []);

async function fetchNetwork() {
  const status = await withWholeReport(await get("api/v1/status"), place().params.get("site"));
  if (!status.network || (state.layout && state.managed !== unknown && status.topology.hash === layoutHash)) return { status };
  const [layout, managed] = await Promise.all([get("console/data/layout"), managedSites()]);
  return { status, layout, managed: managed ?? unknown };
}

export async function refresh() {
  const turn = ++started;
  let userChanged = watchSession();
  try {
    // Asked each time, because a new topology can change a role.
    const user = await get("console/data/user");
    if (userChanged()) return;
    setUser(user);
    userChanged = watchSession();
    const network = hasRole("monitor") ? await fetchNetwork() : null;
    if (userChanged() || turn < shown) return;
    shown = turn;
    Object.assign(state, network, { failure: "", refreshedAt: Date.now() });
    if (network) {
      layoutHash = state.status.topology.hash;
      state.fleet = readFleet(state.status, state.layout);
      record(state.fleet);
    }
  } catch (error) {
    if (error.status === undefined) throw error;
    if (userChanged()) return;
    if (error.status === 401) setUser(null);
    Object.assign(state, error.status === 401 ? { needsLogin: true, failure: "" } : { failure: error.message });
  }
  redraw();
}
