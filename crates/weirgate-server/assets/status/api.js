// The JSON API, and the token that it needs.

/** @typedef {{code: string, detail: string}} Problem */

const STATUS_TIMEOUT_MS = 3000;
const TIMEOUT_MS = 30_000;
const DOWNLOAD_TIMEOUT_MS = 600_000;

/** The last that `/v1/status` has said. @type {{status?: object}} */
export const instance = {};

export const isSignedIn = () => "token" in sessionStorage;

/** @param {string} token */
export function signIn(token) {
  // A header can carry only bytes, so the token is stored as UTF-8.
  sessionStorage.token = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte)).join("");
}

export function signOut() {
  delete sessionStorage.token;
}

/**
 * Throws a {@link Problem}.
 * @param {string} route @param {object | undefined} body @param {number} timeout @param {"json" | "blob"} as
 */
async function send(route, body, timeout, as) {
  let response, result;
  try {
    response = await fetch(`v1/${route}`, {
      method: body ? "POST" : "GET",
      headers: isSignedIn() ? { Authorization: `Bearer ${sessionStorage.token}` } : {},
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(timeout),
    });
    result = await response[response.ok ? as : "json"]();
  } catch {
    throw { code: "no_response", detail: "this instance is not responding" };
  }
  if (!response.ok) throw result;
  return result;
}

/** @param {string} route @param {object} [body] @returns {Promise<object>} */
export const call = (route, body) => send(route, body, route === "status" ? STATUS_TIMEOUT_MS : TIMEOUT_MS, "json");

/** Saves a usage report as a file. @param {Record<string, string>} query @param {string} name */
export async function download(query, name) {
  const csv = await send(`usage?${new URLSearchParams({ ...query, format: "csv" })}`, undefined, DOWNLOAD_TIMEOUT_MS, "blob");
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(csv), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
