import { h } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { badge, card, figure, heading, name, searchBox, table, whereAny, withStatus } from "../parts.js";
import { siteName } from "../site.js";
import { hasRole, href } from "../state.js";

const search = searchBox("Find a shovel");
const tones = { running: "good", removed: "plain" };

const failed = ({ failed: n }) => (n > 0 && hasRole("admin") ? h("a", { href: href("parked") }, number(n)) : figure(n));

function list({ transforms: all }) {
  const found = all.filter((each) => search.matches(each.shovel));
  const counted = (title, key) => [title, (each) => figure(each[key]), "right"];
  return card(count(found.length, "transform"), { key: "list", tools: search.view() }, found.length === 0 ? search.none("transform") : table([
    ["Shovel", (each) => name(each.shovel)], ["State", (each) => badge(tones[each.state] ?? "bad", each.state)],
    counted("Waiting", "waiting"), counted("Transformed", "transformed"), counted("Filtered", "filtered"), whereAny(all, "Merged", "merged"),
    ["Failed", failed, "right"], whereAny(all, "Dropped", "dropped"), counted("Outputs", "outputs"),
    ["In", (each) => bytes(each.bytes_in), "right"], ["Out", (each) => bytes(each.bytes_out), "right"],
    whereAny(all, "Forgotten", "forgotten"), whereAny(all, "Closed early", "closed_early"),
  ], found, (each) => each.shovel));
}

const render = () => [heading("Transforms", `The jq programs that shovels run at ${siteName()}. A message on which one fails is parked.`), withStatus(list)];

export const transforms = { title: "Transforms", role: "monitor", ofSite: true, render };
