import { submitted } from "../actions.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, card, empty, field, figure, heading, lacking, name, searchBox, table } from "../parts.js";
import { hasRole, href, state } from "../state.js";

const search = searchBox("Find a queue");

export const queueLink = (vhost, queue, text = queue) => h("a", { href: href("queue", { vhost, name: queue }) }, name(text));

function condition(queue) {
  if (queue.waiting > 0) return badge("bad", "full");
  return queue.ready > 0 && queue.consumers === 0 && badge("plain", "no consumer");
}

function list() {
  const all = state.status.queues;
  const found = all.filter((queue) => search.matches(queue.name, queue.vhost));
  const some = (key) => all.some((queue) => queue[key] > 0);
  const counted = (title, key) => [title, (queue) => figure(queue[key]), "right"];
  return card(count(found.length, "queue"), { key: "list", tools: search.view() }, found.length === 0 ? empty("No queue to show.") : table([
    ["Queue", (queue) => [queueLink(queue.vhost, queue.name), " ", condition(queue)]],
    all.some((queue) => queue.vhost !== "/") && ["Vhost", (queue) => name(queue.vhost)],
    counted("Ready", "ready"), counted("Unacked", "unacked"),
    some("waiting") && counted("Waiting", "waiting"), some("delayed") && counted("Delayed", "delayed"),
    counted("Consumers", "consumers"), ["Size", (queue) => bytes(queue.bytes), "right"],
    counted("Expired", "expired"), counted("Overflowed", "overflowed"), counted("Discarded", "discarded"), counted("Refused", "refused"),
  ], found, (queue) => JSON.stringify([queue.vhost, queue.name])));
}

function byHand() {
  return card("Open a queue", {}, lacking("monitor", "The list of queues"),
    h("form.row", { onsubmit: submitted((fields) => location.assign(href("queue", fields))) },
      field("Vhost", h("input", { name: "vhost", value: "/", required: true })), field("Queue", h("input", { name: "name", required: true })),
      h("button.primary", null, "Open")));
}

export const queues = {
  title: "Queues",
  role: "client",
  render: () => [heading("Queues", "At this site. Open one for its consumers and messages, and to replay dead letters."), hasRole("monitor") ? list() : byHand()],
};
