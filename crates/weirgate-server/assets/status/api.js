// The JSON API, and the token that it needs.

/** @typedef {{code: string, detail: string}} Problem */

const STATUS_TIMEOUT_MS = 3000;
const TIMEOUT_MS = 10_000;

export const isSignedIn = () => "token" in sessionStorage;

/** @param {string} token */
export function signIn(token) {
  // A header can carry only bytes, so the token is stored as UTF-8.
  sessionStorage.token = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte)).join("");
}

export function signOut() {
  delete sessionStorage.token;
}

/** Throws a {@link Problem}. @param {string} route @param {object} [body] @returns {Promise<object>} */
export async function call(route, body) {
  let response, result;
  try {
    response = await fetch(`v1/${route}`, {
      method: body ? "POST" : "GET",
      headers: isSignedIn() ? { Authorization: `Bearer ${sessionStorage.token}` } : {},
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(route === "status" ? STATUS_TIMEOUT_MS : TIMEOUT_MS),
    });
    result = await response.json();
  } catch {
    throw { code: "no_response", detail: "this instance is not responding" };
  }
  if (!response.ok) throw result;
  return result;
}
