import { act, ask, caution, download, submitted } from "../actions.js";
import { call, get } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, number } from "../format.js";
import { loader } from "../loader.js";
import { pager, submitIfCleared } from "../pages.js";
import { alert, button, card, empty, field, heading, input, muted, name, siteLink, table, working } from "../parts.js";
import { farSite, refreshSite, siteName, siteStatus } from "../site.js";
import { redraw, state } from "../state.js";
import { messageContent } from "./message.js";

const pageSize = 50;
const contents = loader();
const selected = new Set(); // ids; only those on the page count
let opened = null; // the id of the message whose body is shown
let countRead = null; // how many the site had when the page was read

const pages = pager(async ({ site }, query) => {
  countRead = siteStatus()?.parked;
  const page = await get("api/v1/parked", { site, slow: true, query: { limit: pageSize, ...query } });
  return { ...page, messages: page.messages.map((each) => ({ ...each, born: Date.now() / 1000 - each.age_seconds })) };
});
const address = () => ({ site: farSite() });

function open(fields = {}) {
  selected.clear();
  opened = null;
  pages.open(address(), Object.fromEntries(Object.entries(fields).filter(([, text]) => text)));
}

const post = (site, verb, filter) => call("POST", `api/v1/parked/${verb}`, { site, body: filter }).finally(() => refreshSite().then(pages.reread));

const replay = (filter) => act(async () => {
  const { done, remaining } = await post(farSite(), "replay", filter);
  const outcome = `Replayed ${count(done, "message")}.`;
  return remaining > 0 ? caution(`${outcome} ${number(remaining)} still cannot be placed.`) : outcome;
});

async function discard(filter, total) {
  const site = farSite();
  if (await ask(`Discard ${count(total, "parked message")} at ${siteName()} for good?`, "Discard")) {
    await act(async () => `Discarded ${count((await post(site, "discard", filter)).done, "message")}.`);
  }
}

// "All" means those that were counted on the screen, and never one that was parked since.
function bulkTools({ value, filter, filtered }) {
  const ids = value.messages.map(({ id }) => id).filter((id) => selected.has(id));
  const whole = ids.length === value.messages.length;
  const [chosen, total, which] = ids.length > 0 ? [{ ids }, ids.length, `${ids.length} selected`] :
    [{ ...filter, through: value.through }, value.total, filtered ? "all matches" : "all"];
  const selectPage = () => {
    selected.clear();
    if (!whole) value.messages.forEach(({ id }) => selected.add(id));
    redraw();
  };
  return [
    button(whole ? "Select none" : "Select this page", selectPage, { key: "select" }),
    button(`Replay ${which}`, () => replay(chosen), { key: `replay ${ids.length > 0}`, class: "primary" }),
    button(`Discard ${which}`, () => discard(chosen, total), { key: `discard ${ids.length > 0}`, class: "danger" }),
  ];
}

function checkbox({ id }) {
  const onchange = () => {
    if (!selected.delete(id)) selected.add(id);
    redraw();
  };
  return h("label.check", null, h("input", { type: "checkbox", checked: selected.has(id), onchange, "aria-label": `Select message ${id}` }), muted(id));
}

function toggleBody(id) {
  opened = opened === id ? null : id;
  if (opened) contents.load(`${farSite()} ${id}`, () => get(`api/v1/parked/messages/${id}`, { site: farSite(), exact: true }));
  redraw();
}

function body({ id }) {
  const { value, error } = contents.of(`${farSite()} ${id}`);
  const save = () => download(`parked-${id}.bin`, () => call("GET", `api/v1/parked/messages/${id}/body`, { site: farSite(), raw: true }));
  return id === opened && (value ? messageContent(value, button("Download", save)) : alert(error) || working("Reading…"));
}

const columns = [
  ["Id", checkbox], ["Why", (each) => each.reason, "wide"], ["From", (each) => (each.lane ? siteLink(each.origin) : muted("this site"))],
  ["For", (each) => [muted(each.queue ? "queue " : "exchange "), name(each.queue || each.exchange), each.vhost !== "/" && [muted(" in "), name(each.vhost)]]],
  ["Key", (each) => each.key && name(each.key)], ["Size", (each) => bytes(each.bytes), "right"], ["Age", (each) => duration(Date.now() / 1000 - each.born), "right"],
  ["Actions", ({ id }) => h("div.tools", null,
    button("Body", () => toggleBody(id), { "aria-expanded": id === opened }), button("Replay", () => replay({ ids: [id] })),
    button("Discard", () => discard({ ids: [id] }, 1), { class: "danger" })), "right wide"],
];

function filters() {
  return h("form.card.filters", { key: "filters", onsubmit: submitted(open) }, h("div.row", null,
    field("Text in the reason or message", input("text", { type: "search", oninput: submitIfCleared })),
    field("Queue", input("queue")), field("Exchange", input("exchange")),
    state.status.network && [field("From site", input("origin")), field("Lane", input("lane"))],
    h("button", null, "Find")));
}

function render() {
  const page = pages.of(address());
  const { value, error, filtered } = page;
  const dropped = siteStatus()?.parked_dropped;
  const title = !value ? "Messages" : filtered ? `${count(value.total, "message")} found` : count(value.total, "message");
  return [
    heading("Parked messages", `They were confirmed at ${siteName()}, and could not be placed. Mend the cause, then replay them.`),
    filters(),
    card(title, { key: "list", tools: [button("Refresh", pages.reread), value?.messages.length > 0 && bulkTools(page)] }, alert(error),
      dropped > 0 && empty(`So far ${count(dropped, "message")} had to be dropped to make room.`),
      !value && !error && working(filtered ? "Searching…" : "Reading…"),
      value?.messages.length === 0 && empty(page.number > 1 ? "No more messages." : filtered ? "No parked message matches." : "Nothing is parked."),
      value?.messages.length > 0 && table(columns, value.messages, (each) => each.id, body),
      pages.footer(value?.next)),
  ];
}

// New messages join the end of the list, so they move no row. A search is too dear to repeat unasked.
function load() {
  const { loading, filtered, error } = pages.of(address());
  if (!loading && !filtered && (error || siteStatus()?.parked !== countRead)) pages.reread();
}

export const parked = { title: "Parked", role: "admin", ofSite: true, render, enter: () => open(), load, tally: () => siteStatus()?.parked };
