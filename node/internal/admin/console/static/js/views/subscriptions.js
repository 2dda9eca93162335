import { h } from "../dom.js";
import { count, number } from "../format.js";
import { badge, card, figure, heading, muted, name, searchBox, siteLink, table, withStatus } from "../parts.js";
import { queueLink } from "./queues.js";

const search = searchBox("Find a subscription");

function shares({ sites }) {
  const parts = h("ul", null, sites.map((part) => h("li", { key: part.site }, siteLink(part.site), " ",
    muted(`${count(part.members, "member")}, ${number(part.pending)} pending `), !part.reachable && badge("warn", "out of reach"))));
  return sites.length > 3 ? h("details", null, h("summary", null, count(sites.length, "site")), parts) : parts;
}

function list(status) {
  const found = status.subscriptions.filter((each) => search.matches(each.name, each.topic, each.exchange, each.vhost));
  return card(count(found.length, "subscription"), { key: "list", tools: search.view() }, found.length === 0 ? search.none("subscription") : table([
    ["Name", (each) => [queueLink(each.vhost, `$share/${each.id}`, each.name), " ", each.durable && badge("plain", "durable")], "wide"],
    found.some((each) => each.vhost !== "/") && ["Vhost", (each) => name(each.vhost)],
    ["Exchange", (each) => name(each.exchange)], ["Topic", (each) => name(each.topic)], ["Where", shares, "wide"],
    ["Members", (each) => figure(each.members), "right"], ["Pending", (each) => figure(each.pending), "right"],
  ], found, (each) => JSON.stringify([each.vhost, each.id])));
}

const render = () => [heading("Shared subscriptions", "Each message goes to one member, at whichever site."), withStatus(list)];

export const subscriptions = { title: "Subscriptions", role: "monitor", ofSite: true, render };
