import { bytes } from "../format.js";
import { badge, card, muted, name, table } from "../parts.js";
import { state } from "../state.js";

const tones = { leader: "good", follower: "good", learner: "warn", unreachable: "bad" };

// A site of one machine has no such card.
export function replicasCard() {
  const { replicas, site } = state.status;
  const led = replicas?.some((each) => each.role === "leader");
  return replicas && card(`Replicas of ${site}`, {}, table([
    ["Replica", (each) => name(each.name)],
    ["Role", (each) => badge(tones[each.role], each.role)],
    ["Lag", (each) => (led ? bytes(each.lag_bytes) : muted("unknown")), "right"],
  ], replicas, (each) => each.name));
}
