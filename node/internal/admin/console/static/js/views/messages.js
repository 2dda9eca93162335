// A page of a queue's messages. It is read when asked for, and not at each refresh, so it holds still.
import { act, ask, submitted } from "../actions.js";
import { ApiError, call, get, path } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { loader } from "../loader.js";
import { alert, button, card, empty } from "../parts.js";
import { deathOf, messageRow } from "./message.js";

const pageSize = 25;
const pages = loader();
let filter = {};
let trail = []; // where each page after the first began

const keyOf = (address) => JSON.stringify(address);

function read(address) {
  const query = { vhost: address.vhost, limit: pageSize, ...filter, ...(trail.length > 0 && { after: trail.at(-1) }) };
  return pages.load(keyOf(address), () => get(path`api/v1/queues/${address.queue}/messages`, query));
}

export function openMessages(address, wanted = {}) {
  [filter, trail] = [wanted, []];
  return read(address);
}

function actionsOn(address) {
  const request = (method, { id }, tail, raw) => call(method, path`api/v1/queues/${address.queue}/messages/${id}` + tail, { query: { vhost: address.vhost }, raw });
  const change = (does) => act(() => does().finally(() => read(address)));
  return {
    replay: (message) => change(async () => {
      const { queue, site } = await request("POST", message, "/replay");
      return site ? `On its way back to the queue ${queue} at ${site}.` : `Moved back to the queue ${queue}.`;
    }),
    replayAll: (messages) => change(async () => {
      for (const [done, message] of messages.entries()) {
        await request("POST", message, "/replay").catch((error) => {
          throw new ApiError(error.status, `${error.message} (${done} of ${messages.length} were replayed)`);
        });
      }
      return `Replayed ${count(messages.length, "dead letter")}.`;
    }),
    remove: async (message) => await ask("Delete this message for good? It makes no dead letter.", "Delete") &&
      change(() => request("DELETE", message, "").then(() => "Deleted the message.")),
    download: (message) => act(async () => {
      const link = document.createElement("a");
      link.href = URL.createObjectURL(await request("GET", message, "/body", true));
      link.download = `message-${message.id}.bin`;
      link.click();
      URL.revokeObjectURL(link.href);
    }),
  };
}

export function messagesCard(address) {
  const { value, error } = pages.of(keyOf(address));
  const actions = actionsOn(address);
  const dead = value?.messages.filter((message) => deathOf(message) && message.state === "ready") ?? [];
  const turn = (to) => () => {
    trail = to;
    read(address);
  };
  const search = submitted(({ by, text }) => openMessages(address, text ? { [by]: text } : {}));
  return card("Messages", {
    tools: [
      h("form.tools", { key: keyOf(address), onsubmit: search },
        h("select", { name: "by", "aria-label": "Search by" }, h("option", { value: "message_id" }, "Message id"), h("option", { value: "selector" }, "Selector")),
        h("input", { type: "search", name: "text", "aria-label": "Search the messages", placeholder: "Search" }),
        h("button", null, "Find")),
      button("Refresh", () => read(address)),
      dead.length > 1 && button(`Replay these ${dead.length}`, () => actions.replayAll(dead), { key: "replay", class: "primary" }),
    ],
  },
  alert(error),
  value?.messages.length === 0 && empty(value.next ? "Nothing so far. The next page searches on." : "No messages."),
  h("div.messages", null, value?.messages.map((message) => messageRow(message, actions))),
  h("footer.tools", null,
    trail.length > 0 && button("Previous", turn(trail.slice(0, -1))),
    value?.next && button("Next", turn([...trail, value.next]))));
}
