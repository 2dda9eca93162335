// What an admin can change on a running node: its limits and its log level.
import { act, submitted } from "../actions.js";
import { call, get } from "../api.js";
import { h } from "../dom.js";
import { bytes, number } from "../format.js";
import { loader } from "../loader.js";
import { alert, badge, card, field, heading, input, muted, name, table, whereAny, withStatus } from "../parts.js";
import { farSite, refreshSite, siteName } from "../site.js";
import { hasRole } from "../state.js";

const levels = loader();
const sizes = new Set(["memory", "disk", "message_size"]);
const rates = ["publish_rate", "deliver_rate"];

const askLevel = () => get("api/v1/log-level", { site: farSite() });

function amount({ name: limit }, n) {
  return sizes.has(limit) ? bytes(n) : `${number(n)}${rates.includes(limit) ? "/s" : ""}`;
}

function put(route, body, outcome) {
  const [site, at] = [farSite(), siteName()];
  return act(async () => {
    await call("PUT", route, { site, body });
    await Promise.all([refreshSite(), levels.load(farSite(), askLevel)]);
    return `At ${at}, ${outcome}.`;
  });
}

function limitForm(limits) {
  const set = (fields) => put("api/v1/limits", fields, `the limit on ${fields.name}${fields.vhost && ` in ${fields.vhost}`} is now ${fields.value === "default" ? "its default" : fields.value}`);
  const names = new Set([...limits.map((each) => each.name), ...sizes, ...rates]);
  return h("form.row", { onsubmit: submitted(set) },
    field("Limit", h("select", { name: "name" }, [...names].map((value) => h("option", { key: value, value }, value)))),
    field("Vhost", input("vhost", { placeholder: "The whole node" })),
    field("Value", input("value", { placeholder: "4GiB, 500/s, 2000 or default", required: true })),
    h("button.primary", null, "Set the limit"));
}

function limitsCard({ limits }) {
  return card("Limits", {}, hasRole("admin") && limitForm(limits), table([
    ["Limit", (each) => [each.name, " ", each.reached && badge("bad", "reached")]],
    limits.some((each) => each.vhost) && ["Vhost", (each) => (each.vhost ? name(each.vhost) : muted("the whole node"))],
    ["Used", (each) => amount(each, each.used), "right"], ["Of", (each) => (each.limit ? amount(each, each.limit) : muted("no limit")), "right"],
    whereAny(limits, "Times hit", "hits"), ["Set by", (each) => muted(each.source), "right"],
  ], limits, (each) => `${each.name} ${each.vhost}`));
}

function logCard() {
  const { value, error } = levels.of(farSite());
  const set = (fields) => put("api/v1/log-level", fields, `the log level is now ${fields.level}`);
  const options = ["debug", "info", "warn", "error"].map((level) => h("option", { value: level, selected: level === value?.level }, level));
  return card(value ? `Log level: ${value.level}` : "Log level", {
    key: "log",
    tools: value && hasRole("admin") && h("form.tools", { onsubmit: submitted(set) }, h("select", { name: "level", "aria-label": "Log level" }, options), h("button", null, "Set the level")),
  }, alert(error));
}

export const settings = {
  title: "Settings",
  role: "monitor",
  ofSite: true,
  render: () => [heading("Settings", `A limit that you set at ${siteName()} lasts until you set it to default, and a log level until the node restarts.`), withStatus((status) => [logCard(), limitsCard(status)])],
  load: () => levels.poll(farSite(), askLevel),
};
