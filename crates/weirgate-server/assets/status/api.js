// The JSON API, and the token that it needs.

/** @typedef {{code: string, detail: string}} Problem */

const STATUS_TIMEOUT_MS = 3000;
const TIMEOUT_MS = 10_000;

export const isSignedIn = () => "token" in sessionStorage;

/** @param {string} token */
export function signIn(token) {
  // A header takes bytes, and any text has those.
  sessionStorage.token = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte)).join("");
}

export function signOut() {
  delete sessionStorage.token;
}

/** Throws a {@link Problem}. @param {string} route @param {object} [body] @returns {Promise<object>} */
export async function call(route, body) {
  let response, answer;
  try {
    response = await fetch(`v1/${route}`, {
      method: body ? "POST" : "GET",
      headers: isSignedIn() ? { Authorization: `Bearer ${sessionStorage.token}` } : {},
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(route === "status" ? STATUS_TIMEOUT_MS : TIMEOUT_MS),
    });
    answer = await response.json();
  } catch {
    throw { code: "no_answer", detail: "this instance is not answering" };
  }
  if (!response.ok) throw answer;
  return answer;
}
