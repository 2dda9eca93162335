// Words for how old a site's last report is.
import { duration } from "./format.js";

export const ago = (seconds) => (seconds < 1 ? "just now" : `${duration(seconds)} ago`);

export function lastReport(site) {
  if (site.self) return "this site";
  if (!site.installed) return "not installed";
  if (site.report) return `${site.fresh ? "reported" : "last report"} ${ago(site.report.age_seconds)}`;
  if (site.heard_seconds > 0) return `last heard ${ago(site.heard_seconds)}`;
  return site.heard_seconds === 0 ? "no report yet" : "not heard from";
}

export const healthWords = { good: "healthy", warn: "warning", bad: "critical", unknown: "unknown", away: "away", plain: "not installed" };
