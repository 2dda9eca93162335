import { h } from "../dom.js";
import { bytes } from "../format.js";
import { badge, button, facts, muted, name } from "../parts.js";

const maxShownCharacters = 20000;
const maxShownBytes = 1024;
const ownFields = new Set(["id", "state", "body", "body_base64", "headers"]);
const prepared = new WeakMap();

export function deathOf(message) {
  const death = message.headers["x-death"]?.[0];
  return typeof death?.queue === "string" ? death : null;
}

function hexDump(binary) {
  const lines = binary.slice(0, maxShownBytes).match(/.{1,16}/gs) ?? [];
  return lines.map((line) => {
    const hex = Array.from(line, (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0"));
    return `${hex.join(" ").padEnd(48)} ${line.replace(/[^ -~]/g, ".")}`;
  }).join("\n");
}

// Text is shown as it was sent. Reformatting JSON would round its large numbers.
function bodyOf(message) {
  if (message.body !== undefined) {
    const { body } = message;
    return { size: new Blob([body]).size, preview: body.slice(0, 160), text: body.slice(0, maxShownCharacters), cut: body.length > maxShownCharacters };
  }
  const binary = atob(message.body_base64 ?? "");
  return { size: binary.length, preview: "binary", text: hexDump(binary), cut: binary.length > maxShownBytes };
}

const spell = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const listed = (entries) => facts(...entries.map(([label, value]) => [label, name(spell(value))]));

export function messageRow(message, actions) {
  if (!prepared.has(message)) prepared.set(message, bodyOf(message));
  const body = prepared.get(message);
  const death = deathOf(message);
  const held = message.state === "unacked";
  return h("details.message", { key: message.id },
    h("summary", null, name(spell(death?.["routing-keys"]?.[0] ?? message.key)), h("bdi.preview", null, body.preview),
      death && badge("warn", `${spell(death.reason ?? "died")} in ${death.queue}`), held && badge("plain", "with a consumer"), muted(bytes(body.size))),
    h("div.inside", null,
      h("div", null,
        h("h3", null, "Body"), h("pre", { tabindex: 0 }, body.text), body.cut && h("p.muted", null, "This is only the start. Download it for the rest."),
        h("div.tools", null,
          death && !held && button("Replay", () => actions.replay(message), { class: "primary" }),
          button("Download", () => actions.download(message)),
          !held && button("Delete", () => actions.remove(message), { class: "danger" }))),
      h("div", null,
        h("h3", null, "Properties"), listed(Object.entries(message).filter(([label]) => !ownFields.has(label))),
        Object.keys(message.headers).length > 0 && [h("h3", null, "Headers"), listed(Object.entries(message.headers))])));
}
