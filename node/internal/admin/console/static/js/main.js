import { dismiss, withdrawQuestion } from "./actions.js";
import { ignoreRepeats } from "./clicks.js";
import { h, paint } from "./dom.js";
import { countProblems } from "./fleet.js";
import { bar, farBanner, notice, outage, question } from "./frame.js";
import { empty, heading, lacking } from "./parts.js";
import { refresh } from "./refresh.js";
import { onForget } from "./session.js";
import { farSite, pollSite, siteName } from "./site.js";
import { hasRole, onRedraw, place, redraw, state } from "./state.js";
import { backlogs } from "./views/backlogs.js";
import { connections } from "./views/connections.js";
import { flows } from "./views/flows.js";
import { login } from "./views/login.js";
import { network } from "./views/network.js";
import { parked } from "./views/parked.js";
import { publish } from "./views/publish.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { settings } from "./views/settings.js";
import { sites } from "./views/sites.js";
import { subscriptions } from "./views/subscriptions.js";
import { trace } from "./views/trace.js";
import { transforms } from "./views/transforms.js";

// A view has a title, the least role, and render(params). It may have enter(params), load(params), which runs at each
// refresh, painted(), a tally() for its tab, and the view that it is under. One that is ofSite shows the chosen site.
const views = new Map(Object.entries({ network, sites, flows, backlogs, queues, queue, connections, subscriptions, transforms, parked, publish, trace, settings }));

const restMillis = 1000;
const farRestMillis = 5000; // a far site's answers cross links, which may be slow or metered
let entered = null;
let loadedAt = 0;

function current() {
  const { view, params } = place();
  const id = views.has(view) ? view : state.user && !hasRole("monitor") ? "queues" : "network";
  return { id, view: views.get(id), params };
}

const roleFor = (view) => (view.ofSite && farSite() ? "admin" : view.role);
const ready = (view) => hasRole(roleFor(view)) && (state.fleet || !hasRole("monitor"));

// The address may be the last user's, or a bookmark.
function leaveForbiddenView() {
  if (!hasRole(roleFor(current().view))) location.replace("#/");
}

function content({ view, params }) {
  if (state.needsLogin) return login(leaveForbiddenView);
  if (ready(view)) return view.render(params);
  if (!state.user || hasRole(roleFor(view))) return !state.failure && empty("Asking the node…");
  return [heading(view.title), h("div.card", null, lacking(roleFor(view), hasRole(view.role) ? "Acting at another site" : "This view"))];
}

function load({ view, params }) {
  loadedAt = performance.now();
  if (view.ofSite) pollSite();
  view.load?.(params);
}

function draw() {
  const here = current();
  const problems = state.fleet && countProblems(state.fleet.problems);
  const warning = state.failure ? "(offline) " : problems ? `(${problems}) ` : "";
  const site = here.view.ofSite && farSite();
  document.title = warning + [here.view.title, site || state.status?.site, "Ferry"].filter(Boolean).join(" · ");
  // With this key, nothing that was typed or opened carries over to another site or user.
  const key = state.needsLogin ? "login" : JSON.stringify([here.id, here.view.ofSite && siteName(), state.user]);
  paint(document.getElementById("app"),
    bar(views, here.view.under ?? here.id), outage(), site && ready(here.view) && farBanner(here.view.under ?? here.id),
    h("main", { tabindex: -1, class: state.failure && "stale" }, h("div.view", { key }, content(here))),
    notice(), question());
  document.querySelector("dialog:not([open])")?.showModal();
  if (!ready(here.view)) {
    entered = null;
    return;
  }
  here.view.painted?.(here.params);
  if (entered?.hash !== location.hash) {
    if (entered?.key !== key) scrollTo(0, 0);
    entered = { hash: location.hash, key };
    here.view.enter?.(here.params);
    load(here);
  }
}

// A slow node or a large fleet is asked less often, so that an open console stays a small part of its work.
async function keepFresh() {
  const started = performance.now();
  try {
    if (!state.needsLogin) await refresh();
    const here = current();
    const due = !farSite() || (!document.hidden && performance.now() - loadedAt > farRestMillis);
    if (ready(here.view) && !state.failure && due) load(here);
  } finally {
    setTimeout(keepFresh, restMillis + Math.min((performance.now() - started) / 2, 4 * restMillis));
  }
}

onRedraw(draw);
onForget(() => (entered = null));
ignoreRepeats();
addEventListener("hashchange", () => {
  withdrawQuestion();
  dismiss();
});
addEventListener("resize", redraw);
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
redraw();
keepFresh();
