// What the whole page knows. Whoever changes it calls redraw().
export const state = {
  user: null, // { name, role }, once the node has admitted us
  needsLogin: false,
  failure: "", // why the last refresh failed
  refreshedAt: 0,
  status: null, // this site, from /api/v1/status
  layout: null, // the topology, drawn
  fleet: null, // every site; see fleet.js
  managed: [], // the other sites at which the user may act
  notice: null, // { text, tone }: the outcome of the last action
  question: null, // { text, verb, answer }: a confirmation that is being asked
};

const roles = ["client", "monitor", "admin"];

export const hasRole = (role) => roles.indexOf(state.user?.role) >= roles.indexOf(role);

let draw = () => {};
let due = false;

export function onRedraw(callback) {
  draw = callback;
}

export function redraw() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    draw();
  });
}

// The place is kept in the URL's fragment, so every view can be bookmarked and the Back button works.
export function place() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { view, params: new URLSearchParams(query) };
}

// A link keeps the site at which the user is acting, unless it gives another "at", or an empty one for this site.
export function href(view, { at = place().params.get("at"), ...params } = {}) {
  const query = new URLSearchParams({ ...params, ...(at && at !== state.status?.site && { at }) }).toString();
  return `#/${view}${query && "?"}${query}`;
}
