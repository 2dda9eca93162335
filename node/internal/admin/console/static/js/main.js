import { dismiss } from "./actions.js";
import { h, paint } from "./dom.js";
import { bar, notice, outage, question } from "./frame.js";
import { empty, heading, lacking } from "./parts.js";
import { refresh } from "./refresh.js";
import { hasRole, href, onRedraw, place, redraw, state } from "./state.js";
import { backlogs } from "./views/backlogs.js";
import { flows } from "./views/flows.js";
import { login } from "./views/login.js";
import { network } from "./views/network.js";
import { parked } from "./views/parked.js";
import { publish } from "./views/publish.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { subscriptions } from "./views/subscriptions.js";
import { trace } from "./views/trace.js";

// A view has a title, the least role, and render(params). It may have enter(params), load(params),
// which runs at each refresh, painted(), a tally() for its tab, and the view that it is under.
const views = new Map(Object.entries({ network, flows, backlogs, queues, queue, subscriptions, parked, publish, trace }));

const restMillis = 1000;
let entered = null;

function current() {
  const { view, params } = place();
  const id = views.has(view) ? view : "network";
  return { id, view: views.get(id), params };
}

const ready = (view) => hasRole(view.role) && (state.fleet || !hasRole("monitor"));

function content({ view, params }) {
  if (state.needsLogin) return login();
  if (ready(view)) return view.render(params);
  if (!state.user || hasRole(view.role)) return !state.failure && empty("Asking the node…");
  return [heading(view.title), h("div.card", null, lacking(view.role, "This view"),
    empty("You can still ", h("a", { href: href("queues") }, "browse a queue"), " and ", h("a", { href: href("publish") }, "publish"), "."))];
}

function draw() {
  const here = current();
  const problems = state.fleet?.problems.length;
  const warning = state.failure ? "(offline) " : problems ? `(${problems}) ` : "";
  document.title = warning + [here.view.title, state.status?.site, "Ferry"].filter(Boolean).join(" · ");
  paint(document.getElementById("app"),
    bar(views, here.view.under ?? here.id), outage(),
    h("main", { tabindex: -1, class: state.failure && "stale" }, h("div.view", { key: state.needsLogin ? "login" : here.id }, content(here))),
    notice(), question());
  document.querySelector("dialog:not([open])")?.showModal();
  if (!ready(here.view)) {
    entered = null;
    return;
  }
  here.view.painted?.(here.params);
  if (entered !== location.hash) {
    entered = location.hash;
    here.view.enter?.(here.params);
    here.view.load?.(here.params);
  }
}

// A slow node or a large fleet is asked less often, so that an open console stays a small part of its work.
async function keepFresh() {
  const started = performance.now();
  try {
    if (!state.needsLogin) await refresh();
    const { view, params } = current();
    if (ready(view) && !state.failure) await view.load?.(params);
  } finally {
    setTimeout(keepFresh, restMillis + Math.min((performance.now() - started) / 2, 4 * restMillis));
  }
}

onRedraw(draw);
addEventListener("hashchange", dismiss);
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
