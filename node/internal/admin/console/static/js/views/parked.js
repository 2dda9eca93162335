import { act, ask } from "../actions.js";
import { call, get } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, number } from "../format.js";
import { loader } from "../loader.js";
import { alert, button, card, empty, heading, muted, name, siteLink, table } from "../parts.js";
import { state } from "../state.js";

const list = loader();
const load = () => list.load("", () => get("api/v1/parked", { limit: 200 }));
const post = (verb, messages) => call("POST", `api/v1/parked/${verb}`, { body: messages ? { ids: messages.map((each) => each.id) } : {} }).finally(load);

const replay = (messages) => act(async () => {
  const { done, remaining } = await post("replay", messages);
  return `Replayed ${count(done, "message")}.${remaining ? ` ${number(remaining)} still cannot be placed.` : ""}`;
});

// Only those on the screen are discarded, and never one that was parked while the question stood.
async function discard(messages) {
  if (await ask(`Discard ${count(messages.length, "parked message")} for good?`, "Discard")) {
    await act(async () => `Discarded ${count((await post("discard", messages)).done, "message")}.`);
  }
}

function render() {
  const { value, error } = list.of("");
  const messages = value?.messages ?? [];
  const tools = messages.length > 0 && [
    button("Replay all", () => replay(null), { class: "primary" }), button("Discard those shown", () => discard(messages), { class: "danger" })];
  return [
    heading("Parked messages", "This site has confirmed them and could not place them. Mend the cause, then replay them."),
    card(count(value?.total ?? state.status.parked, "message"), { key: "list", tools }, alert(error),
      state.status.parked_dropped > 0 && empty(`So far ${count(state.status.parked_dropped, "message")} had to be dropped to make room.`),
      value && (messages.length === 0 ? empty("Nothing is parked.") : table([
        ["Why", (each) => each.reason], ["From", (each) => (each.lane ? siteLink(each.origin) : muted("this site"))],
        ["For", (each) => [muted(each.queue ? "queue " : "exchange "), name(each.queue || each.exchange), each.vhost !== "/" && [muted(" in "), name(each.vhost)]]],
        ["Key", (each) => name(each.key)], ["Size", (each) => bytes(each.bytes), "right"], ["Age", (each) => duration(each.age_seconds), "right"],
        ["Actions", (each) => h("div.tools", null, button("Replay", () => replay([each])), button("Discard", () => discard([each]), { class: "danger" })), "right"],
      ], messages, (each) => each.id)),
      value?.total > messages.length && empty(`These are the oldest ${messages.length}.`)),
  ];
}

export const parked = { title: "Parked", role: "admin", render, load, tally: () => state.status.parked };
