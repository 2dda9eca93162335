import { parseExactly } from "./json.js";

// The login lives in this variable alone. No cookie or storage holds it, so no other page can borrow it.
let authorization = "";

// A read gives up soon, so that a dead node shows. The node may rightly make a login or a change wait.
const timeoutMillis = { brief: 8000, long: 40000 };

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status; // 0 if the node did not answer
  }
}

// With no name, the secret is a token.
export function setLogin(name, secret) {
  const bytes = new TextEncoder().encode(`${name}:${secret}`);
  authorization = name ? `Basic ${btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))}` : `Bearer ${encodeURIComponent(secret.trim())}`;
}

export const hasLogin = () => authorization !== "";

// path is a template tag that escapes the names within a route.
export function path(parts, ...names) {
  if (names.some((name) => /^\.\.?$/.test(name))) throw new ApiError(400, 'a browser cannot put the name "." or ".." in a URL');
  return String.raw(parts, ...names.map(encodeURIComponent));
}

// call acts at another site if it is given one. An exact answer keeps its numbers as they were written, and a raw one is a Blob.
export async function call(method, route, { site, query, body, headers: more, raw, exact, slow = raw || site || method !== "GET" } = {}) {
  const url = (site ? path`sites/${site}/` : "") + route + (query ? `?${new URLSearchParams(query)}` : "");
  // X-Requested-With keeps the browser's own password box away.
  const headers = { "X-Requested-With": "console", ...more };
  if (authorization) headers.Authorization = authorization;
  if (body) headers["Content-Type"] = "application/json";
  const signal = AbortSignal.timeout(slow ? timeoutMillis.long : timeoutMillis.brief);
  let response, answer;
  try {
    response = await fetch(url, { method, headers, signal, cache: "no-store", body: body && JSON.stringify(body) });
    answer = await (raw && response.ok ? response.blob() : response.text().then(exact ? parseExactly : JSON.parse));
  } catch {
    if (response && !signal.aborted) throw new ApiError(response.status, `the answer was ${response.status} ${response.statusText}, and not Ferry's`);
    throw new ApiError(0, signal.aborted ? "the node did not answer in time" : "the connection failed");
  }
  if (!response.ok) throw new ApiError(response.status, answer.error ?? response.statusText);
  return answer;
}

export const get = (route, options) => call("GET", route, options);
