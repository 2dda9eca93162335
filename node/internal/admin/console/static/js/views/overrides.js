// Pausing, capping and resuming a link. One of its ends takes the order: this site, or one that it manages.
import { act, caution, submitted } from "../actions.js";
import { call, path } from "../api.js";
import { h } from "../dom.js";
import { bandwidth, duration } from "../format.js";
import { button, facts, field, lacking } from "../parts.js";
import { refresh } from "../refresh.js";
import { mayActAt } from "../site.js";
import { hasRole } from "../state.js";

const spans = { "10m": "10 minutes", "1h": "1 hour", "8h": "8 hours", "24h": "1 day" };

// The outcome is told from the link as the order left it, since a cap or a resume need not make anything flow.
function outcome(verb, text, link) {
  if (verb === "cap" && link.pause) return caution(`${text} But it stays paused for ${duration(link.pause.left_seconds)} more, and carries nothing. Resume ends both.`);
  return verb !== "pause" && link.state === "down" ? caution(`${text} But it is down, and carries nothing.`) : text;
}

function controls(end, peer, overridden) {
  const what = end.self ? `the link to ${peer}` : `the link from ${end.name} to ${peer}`;
  const order = (verb, body, text) => act(async () => {
    const link = await call("POST", path`api/v1/links/${peer}/${verb}`, { site: end.self ? "" : end.name, body });
    await refresh();
    return outcome(verb, text, link);
  });
  const cap = (fields) => order("cap", fields, `Set a cap of ${fields.bandwidth} on ${what} for ${spans[fields.for]}.`);
  const pause = (event) => {
    const span = new FormData(event.target.form).get("for");
    order("pause", { for: span }, `Paused ${what} for ${spans[span]}. Its messages wait.`);
  };
  return h("form.row", { key: what, onsubmit: submitted(cap) },
    field("For", h("select", { name: "for" }, Object.entries(spans).map(([value, text]) => h("option", { value, selected: value === "1h" }, text)))),
    field("Bandwidth", h("input", { name: "bandwidth", placeholder: "512kbit", required: true, size: 8 })),
    h("div.tools", null, button("Pause", pause), h("button", null, "Cap"),
      // A far end's report may be older than the order that was just given.
      (overridden || !end.self) && button("Resume", () => order("resume", {}, `Ended the pause and the cap of ${what}.`), { class: overridden && "primary" })));
}

export function overrides({ a, b, latest }) {
  const { pause, cap } = latest ?? {};
  const left = (override) => `${duration(override.left_seconds)} more, ordered at ${override.by}`;
  const [end] = [a, b].filter((site) => mayActAt(site.name)).sort((one, other) => other.self - one.self || other.fresh - one.fresh);
  return [
    (pause || cap) && facts(["Paused", pause && left(pause)], ["Capped", cap && `at ${bandwidth(cap.bits_per_second)}, ${left(cap)}`]),
    !hasRole("admin") ? lacking("admin", "This") :
      end ? controls(end, (end === a ? b : a).name, pause || cap) : h("p.lead.muted", null, `This site manages neither end. Use the console of ${a.name} or ${b.name}.`),
  ];
}
