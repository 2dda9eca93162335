import { get } from "../api.js";
import { count, duration, number } from "../format.js";
import { loader } from "../loader.js";
import { alert, badge, card, empty, figure, heading, muted, name, searchBox, table, working } from "../parts.js";
import { farSite, siteName } from "../site.js";

const protocols = { amqp: "AMQP 0-9-1", amqp10: "AMQP 1.0" };
const lists = loader();
// A site may have too many to send, so it does the searching.
const ask = () => get("console/data/connections", { site: farSite(), query: { text: search.text() } });
const search = searchBox("Find a user, address or name", () => lists.load(farSite(), ask));

export const protocolName = (protocol) => protocols[protocol] ?? protocol.toUpperCase();

function list({ connections: found, total }) {
  if (total === 0) return empty(search.active() ? "No connection matches." : "No client is connected.");
  return [table([
    ["Client", (each) => [name(each.peer), " ", each.name && muted(name(each.name)), " ", each.blocked && badge("warn", "blocked")], "wide"],
    ["Protocol", (each) => [protocolName(each.protocol), " ", each.tls && badge("plain", "TLS")]],
    ["User", (each) => name(each.user)], ["Vhost", (each) => name(each.vhost)],
    ["Channels", (each) => figure(each.channels), "right"], ["Consumers", (each) => figure(each.consumers), "right"],
    ["Unacked", (each) => figure(each.unacked), "right"], ["Open for", (each) => duration(each.for_seconds), "right"],
  ], found, (each) => each.id), total > found.length && empty(`Search to see the other ${number(total - found.length)}.`)];
}

function render() {
  const { value, error } = lists.of(farSite());
  return [
    heading("Connections", `The clients of ${siteName()}, oldest first.`),
    card(value ? count(value.total, "connection") : "Connections", { key: "list", tools: search.view() }, value ? list(value) : alert(error) || working("Reading…")),
  ];
}

export const connections = { title: "Connections", role: "monitor", ofSite: true, render, load: () => lists.poll(farSite(), ask) };
