// Sends a probe along a message's way, as "ferry trace" does, and shows each hop.
import { submitted } from "../actions.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { count, duration, groupBy, number } from "../format.js";
import { parseHeaders, typed } from "../headers.js";
import { loader } from "../loader.js";
import { alert, badge, card, field, heading, input, muted, name, siteLink, table, working } from "../parts.js";
import { onForget } from "../session.js";
import { farSite, siteName } from "../site.js";
import { redraw, state } from "../state.js";

const longTrace = 20; // hops
const answers = loader();
let kind = "exchange";
onForget(() => (kind = "exchange"));

function send(fields) {
  answers.clear();
  answers.load(farSite(), async () => {
    const address = kind === "queue" ? { queue: fields.target } : { exchange: fields.target, key: fields.key };
    const headers = parseHeaders(fields.headers, typed);
    const probe = { ...address, vhost: fields.vhost, to: fields.to, wait: fields.wait, headers };
    return { ...await call("POST", "api/v1/trace", { site: farSite(), body: probe }), to: fields.to };
  });
}

const millis = (ms = 0) => (ms < 1000 ? `${ms.toFixed(1)} ms` : duration(ms / 1000));

function whyItWaits(hop) {
  const why = {
    "link-down": "no link that leads there is up",
    "link-paused": `the link to ${hop.next} is paused`,
    "destination-full": `${hop.next} takes no more, since a queue or a backlog there is full`,
    backlog: "its turn has not come",
  }[hop.why] ?? hop.why;
  return [why, hop.ahead > 0 && `; it is behind ${count(hop.ahead, "message")}`, hop.backlog_full && "; the backlog is full, so publishers are blocked or refused"];
}

function entering(queue) {
  return h("div", null, "Enters ", name(queue.name), queue.vhost !== "/" && [" in ", name(queue.vhost)],
    muted(`: ${number(queue.ready)} ready, ${count(queue.consumers, "consumer")} `), queue.full && badge("warn", "full"));
}

// describe gives a hop's mark, and its story.
function describe(hop) {
  const lane = ["Lane ", name(hop.lane), " to ", name(hop.to), ": "];
  switch (hop.state) {
    case "refused": return [badge("bad", "refused"), ["Cannot be placed: ", hop.refusal]];
    case "waiting": return [badge("bad", "waits"), [lane, `${millis(hop.held_ms)} so far; `, whyItWaits(hop)]];
    case "sent": return [badge("warn", "sent"), [lane, `left after ${millis(hop.held_ms)}, and ${hop.next} has not answered`]];
    case "passed": return [badge("plain", "passed"), [lane, `held ${millis(hop.held_ms)}`, hop.next && `, then ${millis(hop.link_ms)} on the link to ${hop.next}`]];
    default: return hop.queues?.length ? [badge("good", "arrives"), hop.queues.map(entering)] : [badge("plain", "routed"), `Enters no queue at ${hop.site}`];
  }
}

// branches indents each hop by the forks that lead to it.
function branches(hops) {
  const children = groupBy(hops, (hop) => hop.after);
  const depths = new Map();
  return hops.map((hop) => {
    const forks = children.get(hop.after).length > 1;
    depths.set(hop.id, (depths.get(hop.after) ?? 0) + Number(forks));
    return { ...hop, forks, depth: depths.get(hop.id) };
  });
}

function verdict({ reached, complete, hops, to }) {
  if (reached) return "Such a message gets through";
  if (!complete) return "The probe is still on its way";
  return hops.some((hop) => hop.refusal) ? "Such a message does not get everywhere that it is sent" : `Such a message enters no queue at ${to || "any site"}`;
}

function result() {
  const { value, error, loading } = answers.of(farSite());
  if (!value && !error && !loading) return null;
  if (!value) return card("Trace", { key: "result" }, alert(error) || working("Following the probe…"));
  const rows = branches(value.hops);
  // A table is cut short, and must not lose the hops that the question was about.
  const troubled = rows.filter((hop) => ["refused", "waiting", "sent"].includes(hop.state));
  const columns = [
    ["After", (hop) => millis(hop.elapsed_ms), "right"],
    ["Site", (hop) => h("span.branch", { class: hop.forks && "forks", style: { "--depth": hop.depth } }, siteLink(hop.site))],
    ["State", (hop) => describe(hop)[0]], ["What happens", (hop) => describe(hop)[1], "wide"],
  ];
  return [
    rows.length > longTrace && troubled.length > 0 && card("Where it is held up", {}, table(columns, troubled, (hop) => hop.id)),
    card(verdict(value), { key: "result" }, table(columns, rows, (hop) => hop.id)),
  ];
}

function render() {
  const onchange = (event) => {
    kind = event.target.value;
    redraw();
  };
  return [
    heading("Trace a message", `A probe goes from ${siteName()} wherever such a message would. No consumer gets it, and nothing counts it.`),
    h("form.card.probe", { key: "form", onsubmit: submitted(send) },
      h("div.row", null,
        field("Published to", h("select", { name: "kind", onchange },
          h("option", { value: "exchange", selected: kind === "exchange" }, "An exchange"), h("option", { value: "queue", selected: kind === "queue" }, "A queue"))),
        field("Name", input("target", { required: true })),
        kind === "exchange" && field("Routing key", input("key")),
        field("Vhost", input("vhost", { value: "/", required: true })),
        field("Only the way to", input("to", { placeholder: "Every site", list: "sites" })),
        field("Wait for", h("select", { name: "wait" }, [2, 10, 25].map((seconds) => h("option", { value: `${seconds}s` }, duration(seconds)))))),
      h("datalist", { id: "sites" }, state.status.sites.slice(0, 500).map((site) => h("option", { value: site.name }))),
      field("Headers for selectors: lines of NAME: VALUE, or a JSON object", h("textarea", { name: "headers", rows: 2, spellcheck: "false", placeholder: "amount: 1200" })),
      h("button.primary", null, "Trace")),
    h("div.stack", { key: "results", "aria-live": "polite" }, result()),
  ];
}

export const trace = { title: "Trace", role: "admin", ofSite: true, render };
