import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, number, ranges, sum } from "../format.js";
import { loader } from "../loader.js";
import { alert, badge, card, empty, figure, heading, muted, name, siteLink, table, tiles } from "../parts.js";
import { farSite, mayActAt, siteName, siteStatus } from "../site.js";
import { hasRole, href } from "../state.js";
import { protocolName } from "./connections.js";
import { messagesCard, openMessages } from "./messages.js";

const shared = "$share/";
const consumers = loader();
const addressOf = (params) => ({ site: farSite(), vhost: params.get("vhost") ?? "/", queue: params.get("name") ?? "" });

function consumersCard(params) {
  const { value, error } = consumers.of(String(params));
  return card("Consumers", {}, alert(error), value && (value.total === 0 ? empty(`Nothing is consuming from this queue at ${siteName()}.`) : [
    table([
      ["Tag", (each) => name(each.tag)],
      ["Client", (each) => (each.protocol ? [protocolName(each.protocol), " ", name(each.peer), " ", muted(name(each.name))] : muted("Ferry itself")), "wide"],
      ["User", (each) => name(each.user)],
      ["Acks", (each) => (each.auto_ack ? "automatic" : "by the client")],
      ["Prefetch", (each) => (each.prefetch ? number(each.prefetch) : muted("no limit")), "right"],
      ["Unacked", (each) => figure(each.unacked), "right"],
    ], value.consumers, (each) => each.peer + each.tag),
    value.total > value.consumers.length && empty(`And ${count(value.total - value.consumers.length, "other")}.`),
  ]));
}

// A subscription has a queue at each site, and its messages stay where they were published until a member has room.
function partsCard({ vhost, id, sites }) {
  const browse = ({ site, pending }) => pending > 0 && site !== siteName() &&
    (mayActAt(site) ? h("a.button", { href: href("queue", { vhost, name: shared + id, at: site }) }, `Browse at ${site}`) : muted(`Use the console of ${site}`));
  return sites.length > 0 && card("At each site", {}, table([
    ["Site", (part) => [siteLink(part.site), " ", !part.reachable && badge("warn", "out of reach")]],
    ["Members", (part) => figure(part.members), "right"], ["Pending", (part) => figure(part.pending), "right"], ["Actions", browse, "right"],
  ], sites, (part) => part.site));
}

// A queue that shows nothing may still have messages: at other sites, or not yet ready.
function whyEmpty(queueName, counts, subscription) {
  const elsewhere = subscription?.sites.filter((part) => part.pending > 0 && part.site !== siteName()) ?? [];
  const unseen = [
    elsewhere.length > 0 && `${number(sum(elsewhere, (part) => part.pending))} pending at ${ranges(elsewhere.map((part) => part.site)).join(", ")}`,
    counts?.delayed > 0 && `${number(counts.delayed)} delayed`, counts?.waiting > 0 && `${number(counts.waiting)} waiting for room`,
  ].filter(Boolean);
  if (unseen.length > 0) return `None is ready at ${siteName()}, but it has ${unseen.join(" and ")}.`;
  return queueName.startsWith(shared) && !subscription ? `None is at ${siteName()}. Other sites may hold some for this subscription.` : "No messages.";
}

function render(params) {
  const address = addressOf(params);
  const { vhost, queue: queueName } = address;
  const subscription = siteStatus()?.subscriptions.find((each) => each.vhost === vhost && [each.id, each.name].some((id) => shared + id === queueName));
  const names = subscription ? [subscription.id, subscription.name].map((id) => shared + id) : [queueName];
  const counts = siteStatus()?.queues.find((each) => each.vhost === vhost && names.includes(each.name));
  return [
    heading(name(subscription ? shared + subscription.name : queueName), [h("a", { href: href("queues") }, "Queues"), " · vhost ", name(vhost)],
      !farSite() && h("a.button", { href: href("publish", { vhost, queue: queueName }) }, "Publish to it")),
    counts && tiles(["Ready", number(counts.ready), counts.delayed > 0 && `${number(counts.delayed)} more delayed`],
      ["Unacked", number(counts.unacked)], ["Consumers", number(counts.consumers)], ["Size", bytes(counts.bytes)]),
    subscription && partsCard(subscription),
    hasRole("monitor") && consumersCard(params),
    messagesCard(address, whyEmpty(queueName, counts, subscription)),
  ];
}

function load(params) {
  const { site, ...query } = addressOf(params);
  if (hasRole("monitor")) consumers.poll(String(params), () => get("console/data/consumers", { site, query }));
}

export const queue = { title: "Queue", under: "queues", role: "client", ofSite: true, render, enter: (params) => openMessages(addressOf(params)), load };
