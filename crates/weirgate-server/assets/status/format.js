// Numbers, times and names, for people.

/** The API gives money as a decimal text. @param {number | string} value */
export const number = (value) => (typeof value === "string" ? `$${value}` : value.toLocaleString("en"));

/** `1 rule`, `2 rules`. @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ms @param {(count: number) => number} round */
export function duration(ms, round = Math.ceil) {
  const seconds = ms / 1000;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${round(seconds / size)} ${unit}`;
}

/** @param {?number} ms The time left, or null if it has no end. */
export const lasting = (ms) => (ms === null ? "for good" : `for another ${duration(ms)}`);

/** `a, b, and c`, cut short if there are many. @param {string[]} names */
export function listed(names) {
  const shown = names.length > 6 ? [...names.slice(0, 5), `${number(names.length - 5)} more`] : names;
  return new Intl.ListFormat("en").format(shown);
}

/** The server's details start in lower case and have no full stop. @param {string} text */
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith("?") ? "" : "."}`;

/** One address needs no prefix length. @param {string} client */
export const nameOf = (client) => client.replaceAll("/128", "");

/** What an override gives. @param {{tier: ?string, limit: ?string[]}} override */
export const planOf = ({ tier, limit }) => (tier ? `the tier ${tier}` : limit.join(" and "));

/** What happens to a rule's traffic while the store fails. @param {object} rule @param {object} status */
export function withoutStore({ on_store_failure: policy, shadow }, { store, envoy }) {
  const requests = store.full ? "requests that the store cannot record" : "requests";
  if (shadow) return `${requests} pass, as it is a shadow rule`;
  if (policy === "deny") return `${requests} are refused${envoy ? "" : " with 503"}`;
  if (policy === "local" || store.full) return `${requests} are limited by each instance alone`;
  return "requests pass without a limit";
}
