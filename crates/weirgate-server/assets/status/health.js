// The figures at the top, and the notices of what is wrong.

import { dismissLoss } from "./actions.js";
import { $, drawList, show, write, writeOrHide } from "./dom.js";
import { count, duration, listed, number, sentence, withoutStore } from "./format.js";

/** @typedef {{text: string, details?: string, dismiss?: () => void}} Notice */

/** @type {Date | undefined} */
let lastResponse;

/** @param {object} status */
export function drawHealth(status) {
  const { store } = status;
  const latency = store.mean_latency_ms === null ? "" : `, ${store.mean_latency_ms.toFixed(2)} ms on average`;
  const role = status.envoy ? "as Envoy's rate limit service" : status.upstream ? `in front of ${status.upstream}` : "as forward auth";
  const texts = {
    about: `Version ${status.version}, up ${duration(1000 * status.uptime_s, Math.floor)}, ${role}. Counts are since it started.`,
    health: store.full ? "Full" : store.error ? "Failing" : "Healthy",
    store: store.name + latency + (store.failures ? `, ${count(store.failures, "failed call")}` : ""),
    refused: number(status.refused),
    recent: `${number(status.refused_in_last_minute)} in the last minute`,
    keys: number(store.keys),
    cap: `of at most ${number(store.max_keys)}, in ${number(Math.round(store.max_bytes / 2 ** 20))}\u00a0MiB`,
    evictions: number(store.evictions),
  };
  for (const [id, text] of Object.entries(texts)) write($(`#${id}`), text);
  document.querySelectorAll(".of-store").forEach((scope) => write(scope, store.shared ? "whole fleet" : "this instance"));
  $("#health").className = store.error ? "bad" : "good";
  $("main").classList.remove("stale");
  lastResponse = new Date();
  drawNotices([ofStore(status), ofLoss(store), ofRegistry(store), ofStateFile(store), ofTokens(status.jwt), ofReload(status), ofRestart(status)]);
}

/** @param {import("./api.js").Problem} problem */
export function drawUnreachable({ detail }) {
  const age = lastResponse ? ` The figures below are from ${lastResponse.toLocaleTimeString()}.` : "";
  write($("#health"), "Unknown");
  $("#health").className = "";
  $("main").classList.add("stale");
  drawNotices([{ text: sentence(detail ?? "this instance is not responding") + age }]);
}

/** @param {string} text */
export function drawLocked(text) {
  drawNotices([{ text }]);
}

/** @param {unknown[]} notices Each is a {@link Notice}, or falsy. */
function drawNotices(notices) {
  drawList($("#notices"), notices.filter(Boolean), {
    template: "#notice",
    key: (_, at) => `${at}`,
    fill(made, { text, details, dismiss }) {
      write($("p", made), text);
      writeOrHide($("pre", made), details);
      show($("button", made), dismiss);
      $("button", made).onclick = dismiss;
    },
  });
}

/** @param {object} status */
function ofStore(status) {
  if (!status.store.error) return null;
  const byEffect = new Map();
  for (const rule of status.rules) {
    const effect = withoutStore(rule, status);
    if (!byEffect.has(effect)) byEffect.set(effect, []);
    byEffect.get(effect).push(rule.name);
  }
  const effects = [...byEffect].map(([effect, names]) => `Under ${listed(names)}, ${effect}.`);
  const strictest = byEffect.size > 1 ? ["A request that matches several rules gets the strictest of these."] : [];
  return { text: [sentence(status.store.error), ...effects, ...strictest].join("\n") };
}

/** @param {object} store */
function ofLoss({ loss }) {
  if (!loss) return null;
  const lines = [
    `Redis has lost data, as noticed on ${new Date(loss.at).toLocaleString()}. Counters that were lost have started again from zero.`,
    `Running instances have restored ${count(loss.restored_overrides, "override")} and ${count(loss.restored_bans, "ban")}.`,
    loss.unrestored && `Redis is too full for ${number(loss.unrestored)} more, which hold in this instance.`,
    "To keep this from happening, turn on appendonly, and set maxmemory-policy to noeviction.",
  ];
  return { text: lines.filter(Boolean).join("\n"), dismiss: dismissLoss };
}

/** @param {object} store */
function ofRegistry({ error, registry_error }) {
  return !error && registry_error && { text: `Changes of bans and overrides do not reach this instance, as ${registry_error}.` };
}

/** @param {object} store */
function ofStateFile({ state_file_error }) {
  return state_file_error && { text: `Limits go on in memory, as ${state_file_error}.` };
}

/** @param {?object} jwt */
function ofTokens(jwt) {
  const effect = jwt?.keys ? "The last keys hold" : "No token verifies, so their clients are counted by address";
  return jwt?.error && { text: `${effect}, as the key set at ${jwt.source} cannot be fetched: ${jwt.error}.` };
}

/** @param {object} status */
function ofReload({ reload_error }) {
  return reload_error && { text: "The last reload failed, so the rules from before are in force.", details: reload_error };
}

/** @param {object} status */
function ofRestart({ restart_needed }) {
  return restart_needed.length && { text: `A restart is needed to apply the change of ${listed(restart_needed)}.` };
}
