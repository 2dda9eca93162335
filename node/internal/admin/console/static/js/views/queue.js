import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { loader } from "../loader.js";
import { alert, card, empty, figure, heading, muted, name, table, tiles } from "../parts.js";
import { hasRole, href, state } from "../state.js";
import { messagesCard, openMessages } from "./messages.js";

const consumers = loader();
const addressOf = (params) => ({ vhost: params.get("vhost") ?? "/", queue: params.get("name") ?? "" });

function consumersCard(params) {
  const { value, error } = consumers.of(String(params));
  return card("Consumers", {}, alert(error), value && (value.total === 0 ? empty("Nothing is consuming from this queue.") : [
    table([
      ["Tag", (each) => name(each.tag)],
      ["Client", (each) => (each.protocol ? [each.protocol.toUpperCase(), " ", name(each.peer), " ", muted(name(each.name))] : muted("Ferry itself"))],
      ["User", (each) => name(each.user)],
      ["Acks", (each) => (each.auto_ack ? "automatic" : "by the client")],
      ["Prefetch", (each) => (each.prefetch ? number(each.prefetch) : muted("no limit")), "right"],
      ["Unacked", (each) => figure(each.unacked), "right"],
    ], value.consumers, (each) => each.peer + each.tag),
    value.total > value.consumers.length && empty(`And ${count(value.total - value.consumers.length, "other")}.`),
  ]));
}

function render(params) {
  const { vhost, queue } = addressOf(params);
  const counts = state.status?.queues.find((each) => each.vhost === vhost && each.name === queue);
  return [
    heading(name(queue), [h("a", { href: href("queues") }, "Queues"), " · vhost ", name(vhost)],
      h("a.button", { href: href("publish", { vhost, queue }) }, "Publish to it")),
    counts && tiles(["Ready", number(counts.ready), counts.delayed > 0 && `${number(counts.delayed)} more delayed`],
      ["Unacked", number(counts.unacked)], ["Consumers", number(counts.consumers)], ["Size", bytes(counts.bytes)]),
    hasRole("monitor") && consumersCard(params),
    messagesCard({ vhost, queue }),
  ];
}

export const queue = {
  title: "Queue",
  under: "queues",
  role: "client",
  render,
  enter: (params) => openMessages(addressOf(params)),
  load: (params) => hasRole("monitor") && consumers.load(String(params), () => get("console/data/consumers", addressOf(params))),
};
