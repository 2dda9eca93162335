// A queue's messages: searching them, and what can be done to them.
import { act, ask, caution, download, notify, submitted } from "../actions.js";
import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { pager, submitIfCleared } from "../pages.js";
import { alert, button, card, empty, name, working } from "../parts.js";
import { watchSession } from "../session.js";
import { refreshSite } from "../site.js";
import { messageRow } from "./message.js";

const pageSize = 25;
const searches = { text: "Any text", message_id: "Message id", selector: "Selector" };

// The node gives up a long search part-way, with an empty page. That is not yet "no match", so this goes on.
const pages = pager(async ({ site, vhost, queue }, query, wanted) => {
  for (let more = {}; ;) {
    const page = await get(path`api/v1/queues/${queue}/messages`, { site, exact: true, slow: true, query: { vhost, limit: pageSize, ...query, ...more } });
    if (page.messages.length > 0 || !page.next || !wanted()) return page;
    more = { after: page.next };
  }
});

export const openMessages = pages.open;

const change = (does) => act(() => does().finally(() => Promise.all([pages.reread(), refreshSite()])));

async function replayEach({ site, vhost, queue }, filter) {
  const userChanged = watchSession();
  let [replayed, failed, reason, after] = [0, 0, "", ""];
  do {
    const step = await call("POST", path`api/v1/queues/${queue}/replay`, { site, query: { vhost, ...filter, after } }).catch((error) => {
      if (replayed > 0) error.message += ` (${count(replayed, "dead letter")} had been replayed by then)`;
      throw error;
    });
    [replayed, failed, reason, after] = [replayed + step.replayed, failed + step.failed, reason || step.reason, step.next];
    if (after && !userChanged()) notify(`Replayed ${number(replayed)} so far…`, "working");
  } while (after && !userChanged());
  const done = `Replayed ${count(replayed, "dead letter")}.`;
  return failed > 0 ? caution(`${done} ${number(failed)} could not move, and ${failed === 1 ? "is" : "are"} still here. The first: ${reason}.`) : done;
}

async function replayAll(address, filter, which) {
  if (await ask(`Send ${which} in ${address.queue} back to the queue where it died?`, "Replay")) change(() => replayEach(address, filter));
}

function toolsFor({ site, vhost, queue }, { id, state, died_in: home }) {
  const request = (method, tail, raw) => call(method, path`api/v1/queues/${queue}/messages/${id}` + tail, { site, query: { vhost }, raw });
  const replay = () => change(async () => {
    const to = await request("POST", "/replay");
    return to.site ? `On its way back to the queue ${to.queue} at ${to.site}.` : `Moved back to the queue ${to.queue}.`;
  });
  const remove = async () => await ask("Delete this message for good? It makes no dead letter.", "Delete") &&
    change(() => request("DELETE", "").then(() => "Deleted the message."));
  return [
    home && state === "ready" && button("Replay", replay, { class: "primary" }),
    button("Download", () => download(`message-${id}.bin`, () => request("GET", "/body", true))),
    state === "ready" && button("Delete", remove, { class: "danger" }),
  ];
}

function nothing({ filter, filtered, number: page }, whyEmpty) {
  if (filtered) return empty(page > 1 ? "No more messages match " : "No message matches ", name(`“${Object.values(filter)[0]}”`), ".");
  return empty(page > 1 ? "No more messages." : whyEmpty);
}

// whyEmpty is what to say of a queue that has nothing to show.
export function messagesCard(address, whyEmpty) {
  const page = pages.of(address);
  const { value, error, filter, filtered } = page;
  const search = submitted(({ by, text }) => pages.open(address, text ? { [by]: text } : {}));
  return card("Messages", {
    tools: [
      h("form.tools", { key: JSON.stringify(address), onsubmit: search },
        h("select", { name: "by", "aria-label": "Search by" }, Object.entries(searches).map(([by, label]) => h("option", { value: by }, label))),
        h("input", { type: "search", name: "text", "aria-label": "Search the messages", placeholder: "Search", oninput: submitIfCleared }),
        h("button", null, "Find")),
      button("Refresh", pages.reread),
      value?.messages.some((message) => message.died_in) && button(filtered ? "Replay all matches" : "Replay all",
        () => replayAll(address, filter, filtered ? "every matching dead letter" : "every dead letter"), { key: "replay", class: "primary" }),
    ],
  },
  alert(error),
  !value && !error && working(filtered ? "Searching…" : "Reading…"),
  value?.messages.length === 0 && nothing(page, whyEmpty),
  h("div.messages", { "aria-busy": Boolean(page.loading) }, value?.messages.map((message) => messageRow(message, toolsFor(address, message)))),
  pages.footer(value?.next));
}
