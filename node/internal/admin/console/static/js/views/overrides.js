// Pausing, capping and resuming a link. A node takes such orders only for its own links.
import { act, submitted } from "../actions.js";
import { call, path } from "../api.js";
import { h } from "../dom.js";
import { bandwidth, duration } from "../format.js";
import { button, facts, field, lacking } from "../parts.js";
import { refresh } from "../refresh.js";
import { hasRole } from "../state.js";

const spans = { "10m": "10 minutes", "1h": "1 hour", "8h": "8 hours", "24h": "1 day" };

const order = (peer, verb, body, outcome) => act(async () => {
  await call("POST", path`api/v1/links/${peer}/${verb}`, { body });
  await refresh();
  return outcome;
});

function controls(peer, overridden) {
  const cap = (fields) => order(peer, "cap", fields, `Capped the link to ${peer} at ${fields.bandwidth} for ${spans[fields.for]}.`);
  const pause = (event) => {
    const span = new FormData(event.target.form).get("for");
    order(peer, "pause", { for: span }, `Paused the link to ${peer} for ${spans[span]}. Its messages wait.`);
  };
  return h("form.row", { key: peer, onsubmit: submitted(cap) },
    field("For", h("select", { name: "for" }, Object.entries(spans).map(([value, text]) => h("option", { value, selected: value === "1h" }, text)))),
    field("Bandwidth", h("input", { name: "bandwidth", placeholder: "512kbit", required: true, size: 8 })),
    h("div.tools", null, button("Pause", pause), h("button", null, "Cap"),
      overridden && button("Resume", () => order(peer, "resume", {}, `The link to ${peer} is neither paused nor capped.`), { class: "primary" })));
}

export function overrides({ a, b, latest }) {
  const { pause, cap } = latest ?? {};
  const left = (override) => `${duration(override.left_seconds)} more, ordered at ${override.by}`;
  const peer = a.self ? b : b.self && a;
  return [
    (pause || cap) && facts(["Paused", pause && left(pause)], ["Capped", cap && `at ${bandwidth(cap.bits_per_second)}, ${left(cap)}`]),
    !peer && h("p.lead.muted", null, `Use the console of ${a.name} or ${b.name}.`),
    peer && (hasRole("admin") ? controls(peer.name, pause || cap) : lacking("admin", "This")),
  ];
}
