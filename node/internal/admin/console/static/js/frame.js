// What surrounds every view: the bar, the warning that figures are old, notices and confirmations.
import { dismiss } from "./actions.js";
import { hasLogin } from "./api.js";
import { h } from "./dom.js";
import { duration, short } from "./format.js";
import { button, name } from "./parts.js";
import { href, redraw, state } from "./state.js";
import { themeButton } from "./theme.js";

export function bar(views, current) {
  const { status, user } = state;
  return h("header.bar", null,
    button("Skip to the content", () => document.querySelector("main").focus(), { class: "skip" }),
    h("div.brand", null, h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), h("strong", null, "Ferry"),
      status && h("span.where", null, status.network && [name(status.network), " / "], name(status.site))),
    user && h("nav", { "aria-label": "Views" }, [...views].filter(([, view]) => !view.under).map(([id, view]) => {
      const tally = state.fleet && view.tally?.();
      return h("a", { key: id, href: href(id), "aria-current": id === current ? "page" : null }, view.title, tally > 0 && h("span.tally", null, short(tally)));
    })),
    h("div.tools", null,
      user && h("span.pulse", { class: state.failure ? "bad" : "good" }, state.failure ? "Offline" : "Live"),
      user && h("span.who", { key: "who" }, name(user.name), ` · ${user.role}`),
      themeButton(),
      user && hasLogin() && button("Log out", () => location.reload(), { class: "quiet" })));
}

export function outage() {
  return state.failure && h("div.outage", { key: "outage" },
    h("strong", { role: "alert" }, `Cannot reach this node: ${state.failure}. `),
    state.status && `What you see is ${duration((Date.now() - state.refreshedAt) / 1000)} old. `,
    "Trying again. Any other site's console shows the network too.");
}

export function notice() {
  return h("div.notices", { key: "notices", role: "status" }, state.notice &&
    h("div.notice", { class: state.notice.failed && "failed" }, h("span", null, state.notice.text), button("Dismiss", dismiss, { class: "quiet" })));
}

export function question() {
  const onclose = (event) => {
    state.question.answer(event.target.returnValue === "yes");
    state.question = null;
    redraw();
  };
  const close = (value) => (event) => event.target.closest("dialog").close(value);
  return state.question && h("dialog", { onclose, "aria-labelledby": "question" }, h("p", { id: "question" }, state.question.text),
    h("div.tools", null, button("Cancel", close("no")), button(state.question.verb, close("yes"), { class: "danger" })));
}
