// The site at which the user is acting: this one, or one that it manages and reaches over the links.
import { get } from "./api.js";
import { loader } from "./loader.js";
import { refresh } from "./refresh.js";
import { hasRole, place, state } from "./state.js";

const statuses = loader();

// farSite is empty while the user acts at this site.
export function farSite() {
  const at = place().params.get("at") ?? "";
  return at === state.status?.site ? "" : at;
}

export const siteName = () => farSite() || state.status?.site || "this site";
export const mayActAt = (site) => site === state.status?.site || state.managed.includes(site);

// The status is missing for a client, and until a far site has answered.
export const siteStatus = () => (farSite() ? statuses.of(farSite()).value : state.status);
export const siteFailure = () => farSite() && statuses.of(farSite()).error;

const askStatus = (site) => () => get("api/v1/status", { site, query: { scope: "local" } });

export const pollSite = () => farSite() && hasRole("admin") && statuses.poll(farSite(), askStatus(farSite()));

// refreshSite follows a change, so that the counts agree with its outcome.
export const refreshSite = () => (farSite() ? statuses.load(farSite(), askStatus(farSite())) : refresh());
