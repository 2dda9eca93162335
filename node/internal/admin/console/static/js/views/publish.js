import { act, caution, submitted, unanswered } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { parseHeaders } from "../headers.js";
import { empty, field, heading, input } from "../parts.js";
import { onForget } from "../session.js";
import { farSite } from "../site.js";
import { href, redraw, state } from "../state.js";

const repeatMillis = 1000;
let kind = "exchange";
let last = null; // { content, key, until }: the latest publish
onForget(() => (last = null));

// The same message has the same Idempotency-Key if it is sent again at once, or after no answer came. The node then stores it once.
function attemptFor(content) {
  if (last?.content !== content || performance.now() > last.until) last = { content, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  return Object.assign(last, { until: performance.now() + repeatMillis });
}

const send = (fields) => act(async () => {
  const address = kind === "queue" ? { queue: fields.target } : { exchange: fields.target, key: fields.key };
  const body = {
    ...address, body: fields.body, headers: parseHeaders(fields.headers),
    content_type: fields.type || null, message_id: fields.message_id || null, correlation_id: fields.correlation_id || null,
  };
  const attempt = attemptFor(JSON.stringify([fields.vhost, body]));
  const { stored, duplicates } = await call("POST", "api/v1/publish", { query: { vhost: fields.vhost }, body, headers: { "Idempotency-Key": attempt.key } }).catch((error) => {
    if (unanswered(error)) attempt.until = Infinity;
    throw error;
  });
  if (duplicates > 0) return "Published already, so it was not stored again.";
  return stored > 0 ? "Published and confirmed." : caution("No queue or rule wants that message. It was dropped, unless it now shows under Parked.");
});

function choose(chosen) {
  kind = chosen;
  redraw();
}

function render(params) {
  const known = kind === "queue" ? state.status?.queues.slice(0, 500).map((queue) => queue.name) : ["amq.topic", "amq.direct", "amq.fanout"];
  if (farSite()) {
    return [heading("Publish a test message"), h("div.card", null,
      empty("Only a site's own clients can publish there. ", h("a", { href: href("publish", { at: "" }) }, `Publish at ${state.status.site}`), "."))];
  }
  return [
    heading("Publish a test message", "It is a real, persistent message, sent from this site with your permissions."),
    h("form.card.publish", { key: String(params), onsubmit: submitted(send) },
      h("div.row", null,
        field("To", h("select", { onchange: (event) => choose(event.target.value) },
          h("option", { value: "exchange", selected: kind === "exchange" }, "An exchange"), h("option", { value: "queue", selected: kind === "queue" }, "A queue"))),
        field("Name", input("target", { value: params.get("queue"), required: true, list: "targets" })),
        kind === "exchange" && field("Routing key", input("key"))),
      h("datalist", { id: "targets" }, known?.map((value) => h("option", { value }))),
      field("Body", h("textarea", { name: "body", rows: 7, spellcheck: "false" })),
      field("Headers: text on lines of NAME: VALUE, or a JSON object", h("textarea", { name: "headers", rows: 2, spellcheck: "false", placeholder: '{"shop": 7}' })),
      h("div.row", { key: "ids" }, field("Message id", input("message_id")), field("Correlation id", input("correlation_id"))),
      h("div.row", { key: "more" },
        field("Content type", input("type", { value: "text/plain" })), field("Vhost", input("vhost", { value: params.get("vhost") ?? "/", required: true }))),
      h("button.primary", null, "Publish")),
  ];
}

export const publish = { title: "Publish", role: "client", ofSite: true, render, enter: (params) => choose(params.has("queue") ? "queue" : "exchange") };
