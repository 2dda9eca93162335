const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (n) => whole.format(n);
export const short = (n) => brief.format(n);
export const rate = (perSecond) => `${perSecond > 0 && perSecond < 0.1 ? "<0.1" : short(perSecond)}/s`;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (list, of) => list.reduce((total, each) => total + (of(each) ?? 0), 0);
export const sentence = (text) => text.replace(/([^.])$/, "$1.");
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const scaled = n / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 10 ? 1 : 0)} ${units[power]}`;
}

export function bandwidth(bitsPerSecond) {
  const power = Math.min(Math.floor(Math.log10(bitsPerSecond) / 3), 3);
  return `${Number((bitsPerSecond / 1000 ** power).toFixed(2))} ${["", "k", "M", "G"][power]}bit/s`;
}

export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const pair = (size, large, part, small) => {
    const rest = Math.floor((s % size) / part);
    return `${Math.floor(s / size)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
  };
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  if (s >= 10 * 86400) return `${number(s / 86400)} d`;
  return s < 86400 ? pair(3600, "h", 60, "min") : pair(86400, "d", 3600, "h");
}

// clock gives the time so many seconds ago by the browser's clock, since those of the sites may be wrong.
export function clock(secondsAgo) {
  const day = secondsAgo > 12 * 3600 ? { month: "short", day: "numeric" } : {};
  return new Date(Date.now() - secondsAgo * 1000).toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit" });
}

// instant spells a time that is given in seconds since 1970, in the browser's time zone. It is empty for one that no calendar has.
export function instant(seconds) {
  const date = new Date(typeof seconds === "number" ? seconds * 1000 : NaN);
  return date.getFullYear() <= 9999 ? date.toLocaleString([], { dateStyle: "medium", timeStyle: "long" }) : "";
}

// ranges spells shop-01, shop-02 and shop-03 as the topology would: shop-{01..03}.
export function ranges(names) {
  const runs = [];
  for (const name of [...names].sort(byName)) {
    const [, head, digits, tail] = /^(.*?)(\d+)(\D*)$/.exec(name) ?? [];
    const run = runs.at(-1);
    if (digits && run?.head === head && run.tail === tail && String(Number(run.last) + 1).padStart(run.last.length, "0") === digits) {
      run.last = digits;
      run.names.push(name);
    } else {
      runs.push({ head, tail, first: digits, last: digits, names: [name] });
    }
  }
  return runs.flatMap((run) => (run.names.length > 2 ? `${run.head}{${run.first}..${run.last}}${run.tail}` : run.names));
}

export function groupBy(list, keyOf) {
  const groups = new Map();
  for (const each of list) {
    const key = keyOf(each);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(each);
  }
  return groups;
}
