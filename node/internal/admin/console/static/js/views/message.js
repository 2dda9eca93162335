// One message's body, properties and headers.
import { h } from "../dom.js";
import { bytes, count, duration, instant } from "../format.js";
import { isObject } from "../json.js";
import { badge, facts, muted, name } from "../parts.js";

const maxShownCharacters = 20000;
const maxShownBytes = 1024;
const ownFields = new Set(["id", "state", "body", "body_base64", "headers", "died_in", "time_headers"]);
const prepared = new WeakMap();

const deathsOf = ({ headers: { "x-death": deaths } }) => (Array.isArray(deaths) && deaths.every((death) => isObject(death) && typeof death.queue === "string") ? deaths : []);

function hexDump(binary) {
  const lines = binary.slice(0, maxShownBytes).match(/.{1,16}/gs) ?? [];
  return lines.map((line) => {
    const hex = Array.from(line, (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0"));
    return `${hex.join(" ").padEnd(48)} ${line.replace(/[^ -~]/g, ".")}`;
  }).join("\n");
}

// Text is shown as it was sent. Reformatting JSON would round its large numbers.
function readBody(message) {
  if (message.body !== undefined) {
    const { body } = message;
    return { size: new Blob([body]).size, preview: body.slice(0, 160), text: body.slice(0, maxShownCharacters), cut: body.length > maxShownCharacters };
  }
  const binary = atob(message.body_base64 ?? "");
  return { size: binary.length, preview: "binary", text: hexDump(binary), cut: binary.length > maxShownBytes };
}

function bodyOf(message) {
  if (!prepared.has(message)) prepared.set(message, readBody(message));
  return prepared.get(message);
}

const spell = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const plain = (value) => (value === "" ? muted("empty") : name(spell(value)));
const time = (seconds) => (instant(seconds) ? h("time", { title: `${seconds} seconds since 1970` }, instant(seconds)) : plain(seconds));

function property([label, value]) {
  if (label === "timestamp") return [label, time(value)];
  return [label, label === "expiration" && value >= 1000 ? `${duration(value / 1000)} (${value} ms)` : plain(value)];
}

function death({ queue, reason = "died", count: times, time: first, ...rest }) {
  return h("div", null, name(`${spell(reason)} in ${queue}`), times > 1 && `, ${count(times, "time")}`,
    first !== undefined && [times > 1 ? ", first at " : " at ", time(first)],
    h("div.muted", null, Object.entries(rest).map(([label, value]) => `${label}: ${JSON.stringify(value)}`).join(", ")));
}

function header(message, [label, value]) {
  if (label === "x-death" && deathsOf(message).length > 0) return [label, value.map(death)];
  return [label, message.time_headers?.includes(label) ? time(value) : plain(value)];
}

export function messageContent(message, tools) {
  const body = bodyOf(message);
  const headers = Object.entries(message.headers);
  return h("div.inside", null,
    h("div", null,
      h("h3", null, "Body"), h("pre", { tabindex: 0 }, body.text), body.cut && h("p.muted", null, "This is only the start. Download it for the rest."),
      h("div.tools", null, tools)),
    h("div", null,
      h("h3", null, "Properties"), facts(...Object.entries(message).filter(([label]) => !ownFields.has(label)).map(property)),
      headers.length > 0 && [h("h3", null, "Headers"), facts(...headers.map((each) => header(message, each)))]));
}

// A message that has been replayed or retried keeps its x-death header. Only the node can tell whether it is dead now.
function fate(message) {
  const [last] = deathsOf(message);
  const { died_in: home } = message;
  if (home) return badge("warn", `${spell(last?.reason ?? "died")} in ${home.queue}${home.site ? ` at ${home.site}` : ""}`);
  return last && badge("plain", "live again");
}

export function messageRow(message, tools) {
  const body = bodyOf(message);
  return h("details.message", { key: message.id },
    h("summary", null, name(spell((message.died_in && deathsOf(message)[0]?.["routing-keys"]?.[0]) ?? message.key)), h("bdi.preview", null, body.preview),
      fate(message), message.state === "unacked" && badge("plain", "with a consumer"), muted(bytes(body.size))),
    messageContent(message, tools));
}
