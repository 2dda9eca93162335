// JavaScript's numbers round integers above 2^53, which ids often are. These keep a number as it was written, and JSON.stringify writes it back so.

export const parseExactly = (text) => JSON.parse(text, (_, value, { source }) => (typeof value === "number" && (String(value) !== source || Math.abs(value) > Number.MAX_SAFE_INTEGER) ? JSON.rawJSON(source) : value));

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);
