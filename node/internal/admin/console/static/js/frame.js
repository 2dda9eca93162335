// What surrounds every view: the bar, the warning that figures are old, notices and confirmations.
import { dismiss } from "./actions.js";
import { hasLogin } from "./api.js";
import { h } from "./dom.js";
import { byName, duration, sentence, short } from "./format.js";
import { button, name } from "./parts.js";
import { farSite, siteFailure, siteName } from "./site.js";
import { hasRole, href, state } from "./state.js";
import { themeButton } from "./theme.js";

function tabs(views, current, ofSite) {
  return [...views].filter(([, view]) => !view.under && Boolean(view.ofSite) === ofSite && hasRole(view.role)).map(([id, view]) => {
    const tally = state.fleet && view.tally?.();
    return h("a", { key: id, href: href(id), "aria-current": id === current ? "page" : null }, view.title, tally > 0 && h("span.tally", null, short(tally)));
  });
}

function siteChooser(view) {
  const names = [...new Set([state.status.site, ...state.managed.toSorted(byName), siteName()])];
  const onchange = (event) => location.assign(href(view, { at: event.target.value }));
  return names.length > 1 && h("label.chooser", { class: farSite() && "far" }, "At",
    h("select", { key: siteName(), name: "at", "aria-label": "The site to act at", onchange }, names.map((site) => h("option", { key: site, value: site, selected: site === siteName() }, site))));
}

export function bar(views, current) {
  const { status, user } = state;
  return h("header.bar", null,
    button("Skip to the content", () => document.querySelector("main").focus(), { class: "skip" }),
    h("div.brand", null, h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), h("strong", null, "Ferry"),
      status && h("span.where", null, status.network && [name(status.network), " / "], name(status.site))),
    h("div.tools", null,
      user && h("span.pulse", { class: state.failure ? "bad" : "good" }, state.failure ? "Offline" : "Live"),
      user && h("span.who", { key: "who" }, name(user.name), ` · ${user.role}`),
      themeButton(),
      user && hasLogin() && button("Log out", () => location.reload(), { class: "quiet" })),
    user && h("nav", { "aria-label": "Views" }, h("div", null, tabs(views, current, false)),
      h("div", null, status && siteChooser(views.get(current).ofSite ? current : "queues"), tabs(views, current, true))));
}

export function outage() {
  return state.failure && h("div.outage", { key: "outage" },
    h("strong", { role: "alert" }, `Cannot reach this node: ${state.failure}. `),
    state.status && `What you see is ${duration((Date.now() - state.refreshedAt) / 1000)} old. `,
    "Trying again. Any other site's console shows the network too.");
}

// farBanner keeps anyone from taking another site's queues for this one's.
export function farBanner(view) {
  return h("div.far-banner", { key: "far", class: siteFailure() && "failing" },
    h("span", null, "You are acting at ", h("strong", null, name(farSite())), ". ", siteFailure() && h("strong", { role: "alert" }, sentence(`No status: ${siteFailure()}`))),
    h("a", { href: href(view, { at: "" }) }, "Back to ", name(state.status.site)));
}

export function notice() {
  return h("div.notices", { key: "notices", role: "status" }, state.notice &&
    h("div.notice", { class: state.notice.tone }, h("span", null, state.notice.text), button("Dismiss", dismiss, { class: "quiet" })));
}

export function question() {
  const onclose = (event) => state.question?.answer(event.target.returnValue === "yes");
  const close = (value) => (event) => event.target.closest("dialog").close(value);
  return state.question && h("dialog", { onclose, "aria-labelledby": "question" }, h("p", { id: "question" }, state.question.text),
    h("div.tools", null, button("Cancel", close("no")), button(state.question.verb, close("yes"), { class: "danger" })));
}
