// The line at the top, the notices of what is wrong, and the footer.

import { askToDismissLoss } from "./actions.js";
import { call, instance } from "./api.js";
import { $, drawList, show, write, writeOrHide } from "./dom.js";
import { count, duration, joined, listed, number, sentence, withoutStore } from "./format.js";
import { isShedding } from "./overload.js";
import { poll } from "./poll.js";

/** @typedef {{text: string, details?: string, dismiss?: () => void}} Notice */

/** @type {Date | undefined} */
let lastResponse;

/** What `/v1/instances` has last said. @type {{instances: number, with_same_rules: number} | undefined} */
let fleet;

poll($("main"), async () => {
  fleet = instance.status.store.shared ? await call("instances").catch(() => undefined) : undefined;
});

/** @param {object} status */
export function drawHealth(status) {
  const { store } = status;
  const isOverloaded = status.rules.some(({ capacity, shadow }) => capacity && !shadow && isShedding(capacity));
  const role = status.envoy ? "as Envoy's rate limit service" : status.upstream ? `in front of ${status.upstream}` : "as forward auth";
  const texts = {
    health: store.full ? "The store is full" : store.error ? "The store is failing" : isOverloaded ? "Overloaded" : "Healthy",
    refused: `${number(status.refused_in_last_minute)} refused in the last minute, ${number(status.refused)} since the start`,
    about: `Version ${status.version}, up ${duration(1000 * status.uptime_s)}, ${role}. Rules ${status.rules_hash}.`,
    store: joined([
      `Store: ${store.name}`,
      fleet && count(fleet.instances, "instance"),
      store.mean_latency_ms !== null && `${store.mean_latency_ms.toFixed(2)} ms on average`,
      store.failures && count(store.failures, "failed call"),
      `${number(store.keys)} of at most ${number(store.max_keys)} keys in memory`,
    ]),
  };
  for (const [id, text] of Object.entries(texts)) write($(`#${id}`), text);
  $("#health").className = store.error || isOverloaded ? "bad" : "good";
  $("main").classList.remove("stale");
  lastResponse = new Date();
  const notices = [ofStore, ofLoss, ofRegistry, ofStateFile, ofEvictions, ofUsage, ofWebhooks, ofTokens, ofReload, ofRestart, ofFleet];
  drawNotices(notices.map((of) => of(status)));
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

/** @param {object} status */
function ofLoss({ store: { loss } }) {
  if (!loss) return null;
  const lines = [
    `Redis has lost data, as noticed on ${new Date(loss.at).toLocaleString()}. Counters that were lost have started again from zero.`,
    `Running instances have restored ${count(loss.restored_overrides, "override")} and ${count(loss.restored_bans, "ban")}.`,
    loss.unrestored && `Redis is too full for ${number(loss.unrestored)} more, which hold in this instance.`,
    "To keep this from happening, turn on appendonly, and set maxmemory-policy to noeviction.",
  ];
  return { text: lines.filter(Boolean).join("\n"), dismiss: askToDismissLoss };
}

/** @param {object} status */
function ofRegistry({ store: { error, registry_error } }) {
  return !error && registry_error && { text: `Changes of bans and overrides do not reach this instance, as ${registry_error}.` };
}

/** @param {object} status */
function ofStateFile({ store: { state_file_error } }) {
  return state_file_error && { text: `Limits go on in memory, as ${state_file_error}.` };
}

/** @param {object} status */
function ofEvictions({ store: { evictions, shared } }) {
  return evictions && !shared && { text: `Memory has been full, so ${count(evictions, "counter")} had to start again from zero. Raise max_keys and max_bytes.` };
}

/** @param {object} status */
function ofUsage({ usage, store }) {
  return usage.error && !store.error && { text: `Usage waits to be recorded, as ${usage.error}.` };
}

/** @param {object} status */
function ofWebhooks({ webhooks }) {
  return webhooks?.error && { text: `Webhooks are failing, and will be sent again: ${webhooks.error}.` };
}

/** @param {object} status */
function ofTokens({ jwt }) {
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

/** @param {object} status */
function ofFleet({ rules_hash }) {
  if (!fleet || fleet.with_same_rules === fleet.instances || !fleet.with_same_rules) return null;
  return {
    text: `The instances on this store run different rules: ${fleet.with_same_rules} of ${fleet.instances} ${fleet.with_same_rules === 1 ? "runs" : "run"} this one's, ${rules_hash}. The metric weirgate_rules_info shows which run others.`,
  };
}
