import { act, notify, submitted } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { field, heading } from "../parts.js";
import { redraw, state } from "../state.js";

let kind = "exchange";

export function parseHeaders(text) {
  return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map((line) => {
    const [, header, value] = /^\s*([^:\s][^:]*?)\s*:\s*(.*?)\s*$/.exec(line) ?? [];
    if (!header) throw new Error(`write each header as NAME: VALUE, unlike "${line}"`);
    return [header, value];
  }));
}

const send = (fields) => act(async () => {
  const address = kind === "queue" ? { queue: fields.target } : { exchange: fields.target, key: fields.key };
  const body = { ...address, body: fields.body, headers: parseHeaders(fields.headers), content_type: fields.type || null };
  const { unrouted } = await call("POST", "api/v1/publish", { query: { vhost: fields.vhost }, body });
  return unrouted ? notify("No queue or rule wants that message. It was dropped, unless it now shows under Parked.", true) : "Published and confirmed.";
});

function choose(chosen) {
  kind = chosen;
  redraw();
}

function render(params) {
  const known = kind === "queue" ? state.status?.queues.slice(0, 500).map((queue) => queue.name) : ["amq.topic", "amq.direct", "amq.fanout"];
  const input = (name, props) => h("input", { name, spellcheck: "false", autocapitalize: "none", ...props });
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
      field("Headers, one on each line", h("textarea", { name: "headers", rows: 2, spellcheck: "false", placeholder: "shop: 7" })),
      h("div.row", { key: "more" },
        field("Content type", input("type", { value: "text/plain" })), field("Vhost", input("vhost", { value: params.get("vhost") ?? "/", required: true }))),
      h("button.primary", null, "Publish")),
  ];
}

export const publish = { title: "Publish", role: "client", render, enter: (params) => choose(params.has("queue") ? "queue" : "exchange") };
