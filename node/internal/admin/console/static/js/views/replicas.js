import { bytes } from "../format.js";
import { badge, card, muted, name, table } from "../parts.js";
import { state } from "../state.js";

const tones = { leader: "good", follower: "good", learner: "warn", unreachable: "bad" };

// A site of one machine has no such card.
export function replicasCard() {
  const { replicas, site } = state.status;
  return replicas && card(`Replicas of ${site}`, {}, table([
    ["Replica", (each) => name(each.name)],
    ["Role", (each) => badge(tones[each.role], each.role)],
    ["Address", (each) => muted(each.address ?? "")],
    ["Lag", (each) => bytes(each.lag_bytes), "right"],
  ], replicas, (each) => each.name));
}
