// Numbers, times and names, for people.

/** The API gives money as a decimal text. @param {number | string} value */
export const number = (value) => (typeof value === "string" ? dollars(Number(value)) : value.toLocaleString("en"));

/** Small amounts keep their first digits. @param {number} value */
export function dollars(value) {
  const digits = value && Math.abs(value) < 1 ? Math.min(9, 2 - Math.floor(Math.log10(Math.abs(value)))) : 2;
  return value.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: digits });
}

/** `1 rule`, `2 rules`. @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** It says 100% only of the whole. @param {number} share */
export const percent = (share) => (share > 0 && share < 0.01 ? "<1%" : `${Math.floor(100 * share + 1e-9)}%`);

const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 };

/** Such as `2d 1h`: rounded to the two largest units. @param {number} ms */
export function duration(ms) {
  const step = ms >= UNITS.d ? UNITS.h : ms >= UNITS.h ? UNITS.m : UNITS.s;
  let rest = step * Math.max(1, Math.round(ms / step));
  const parts = Object.entries(UNITS).map(([unit, size]) => {
    const whole = Math.floor(rest / size);
    rest -= whole * size;
    return whole && `${whole}${unit}`;
  });
  return parts.filter(Boolean).join("\u00a0");
}

/** Reads a time such as `1h30m`. It is NaN for a form that only the server knows. @param {string} text */
export function millisOf(text) {
  const parts = [...text.toLowerCase().matchAll(/(\d+)\s*([dhms])\s*/g)];
  const isWhole = text && parts.map(([all]) => all).join("").length === text.length;
  return isWhole ? parts.reduce((sum, [, amount, unit]) => sum + amount * UNITS[unit], 0) : NaN;
}

/** The time that is `ms` from now, in the browser's zone. @param {number} ms */
export function moment(ms) {
  const time = new Date(Math.round((Date.now() + ms) / 1000) * 1000);
  const year = Math.abs(ms) > 180 * UNITS.d ? "numeric" : undefined;
  return time.toLocaleString("en", { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" }).replaceAll(" ", "\u00a0");
}

/** `in 5m`, or `on Jan 3, 14:00` if that is far off. @param {number} ms */
export const when = (ms) => (ms < UNITS.h ? `in ${duration(ms)}` : `on ${moment(ms)}`);

/** @param {?number} ms The time left, or null if it has no end. */
export const lasting = (ms) => (ms === null ? "for good" : ms < UNITS.h ? `for another ${duration(ms)}` : `until ${moment(ms)}`);

/** The choices of a month. The first is each client's running billing month. @returns {[string, string][]} */
export function months() {
  const today = new Date();
  const earlier = Array.from({ length: 13 }, (_, back) => new Date(Date.UTC(today.getUTCFullYear(), today.getUTCMonth() - back)));
  const choice = (first) => [first.toLocaleString("en", { month: "long", year: "numeric", timeZone: "UTC" }), first.toISOString().slice(0, 7)];
  return [["The running month", ""], ...earlier.map(choice)];
}

/** One of {@link months}, for a file's name. @param {string} month */
export const monthInName = (month) => month || `until-${new Date().toISOString().slice(0, 10)}`;

/** `a, b, and c`, cut short if there are many. @param {string[]} names */
export function listed(names) {
  const shown = names.length > 6 ? [...names.slice(0, 5), `${number(names.length - 5)} more`] : names;
  return new Intl.ListFormat("en").format(shown);
}

/** The server's details start in lower case and have no full stop. @param {string} text */
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith("?") ? "" : "."}`;

/** One address needs no prefix length. @param {string} client */
export const nameOf = (client) => client.replaceAll("/128", "");

/** Joins what is there of `parts`. @param {unknown[]} parts @param {string} [between] */
export const joined = (parts, between = " · ") => parts.filter(Boolean).join(between);

/** What an override gives. @param {{tier: ?string, limit: ?string[]}} override */
export const planOf = ({ tier, limit }) => (tier ? `the tier ${tier}` : quotasOf(limit));

/** @param {string[]} quotas */
export const quotasOf = (quotas) => quotas.join(" and ") || "no quota";

/** What happens to a rule's traffic while the store fails. @param {object} rule @param {object} status */
export function withoutStore({ on_store_failure: policy, shadow }, { store, envoy }) {
  const requests = store.full ? "requests that the store cannot record" : "requests";
  if (shadow) return `${requests} pass, as it is a shadow rule`;
  if (policy === "deny") return `${requests} are refused${envoy ? "" : " with 503"}`;
  if (policy === "local" || store.full) return `${requests} are limited by each instance alone`;
  return "requests pass without a limit";
}
