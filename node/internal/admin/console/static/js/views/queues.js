import { submitted } from "../actions.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, card, field, figure, heading, lacking, name, searchBox, table, whereAny, withStatus } from "../parts.js";
import { siteName } from "../site.js";
import { hasRole, href } from "../state.js";

const search = searchBox("Find a queue");

export const queueLink = (vhost, queue, text = queue) => h("a", { href: href("queue", { vhost, name: queue }) }, name(text));

function condition(queue) {
  if (queue.waiting > 0) return badge("bad", "full");
  return queue.ready > 0 && queue.consumers === 0 && badge("plain", "no consumer");
}

function list({ queues: all }) {
  const found = all.filter((queue) => search.matches(queue.name, queue.vhost));
  const counted = (title, key) => [title, (queue) => figure(queue[key]), "right"];
  return card(count(found.length, "queue"), { key: "list", tools: search.view() }, found.length === 0 ? search.none("queue") : table([
    ["Queue", (queue) => [queueLink(queue.vhost, queue.name), " ", condition(queue)], "wide"],
    all.some((queue) => queue.vhost !== "/") && ["Vhost", (queue) => name(queue.vhost)],
    counted("Ready", "ready"), counted("Unacked", "unacked"),
    whereAny(all, "Waiting", "waiting"), whereAny(all, "Delayed", "delayed"),
    counted("Consumers", "consumers"), ["Size", (queue) => bytes(queue.bytes), "right"],
    whereAny(all, "Expired", "expired"), whereAny(all, "Overflowed", "overflowed"), whereAny(all, "Discarded", "discarded"),
    whereAny(all, "Refused", "refused"), whereAny(all, "Damaged", "damaged"),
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
  ofSite: true,
  render: () => [heading("Queues", `At ${siteName()}. Open one for its consumers and messages, and to replay dead letters.`), hasRole("monitor") ? withStatus(list) : byHand()],
};
