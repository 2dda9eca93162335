// Reads the headers that a person has typed: a JSON object, or NAME: VALUE on each line.
import { isObject, parseExactly } from "./json.js";

// Selectors tell 1200 from "1200". This types a line's value as the command line does.
export function typed(text) {
  return /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/.test(text) ? parseExactly(text) : text.replace(/^"(.*)"$/, "$1");
}

function fromJSON(text) {
  let headers;
  try {
    headers = parseExactly(text);
  } catch (error) {
    throw new Error(`the headers look like JSON, but cannot be read: ${error.message}`, { cause: error });
  }
  if (!isObject(headers)) throw new Error('write the headers as one JSON object, such as {"shop": 7}');
  return headers;
}

export function parseHeaders(text, readValue = (value) => value) {
  if (/^\s*[{["']/.test(text)) return fromJSON(text);
  const headers = new Map();
  for (const line of text.split("\n").filter((each) => each.trim())) {
    const [, header, value] = /^\s*([^:\s{["'][^:]*?)\s*:\s*(.*?)\s*$/.exec(line) ?? [];
    if (!header) throw new Error(`write each header as NAME: VALUE, unlike "${line}"`);
    if (headers.has(header)) throw new Error(`the header "${header}" is given twice`);
    headers.set(header, readValue(value));
  }
  return Object.fromEntries(headers);
}
