// A client's status under one rule, and the actions on it.

import { askToBan, askToOverride, endOverride, lift, reset } from "./actions.js";
import { $, drawList, show, write } from "./dom.js";
import { count, duration, lasting, listed, nameOf, number, planOf } from "./format.js";

/** @typedef {object} RuleStatus One of the `rules` that `/v1/lookup` gives. */

const TIER_SOURCES = { question: "as you or its token gave it", refusal: "as at its last refusal here", file: "by the rules file", override: "by its override", account: "by its account" };

/** @param {RuleStatus} ruleStatus */
export const dependsOnTier = ({ by_tier }) => new Set(by_tier.map(({ has_room }) => has_room)).size > 1;

/** Whether the rule refuses the client, or would in shadow. @param {RuleStatus} ruleStatus */
export const isRefusing = (ruleStatus) => ruleStatus.has_room === false && !dependsOnTier(ruleStatus);

/** @param {HTMLElement} card @param {RuleStatus} ruleStatus @param {string} [ifFailing] What its rule does without the store. */
export function drawRuleStatus(card, ruleStatus, ifFailing) {
  const { rule, requests, kind, client, shared_as, ban, override } = ruleStatus;
  write($(".rule", card), rule);
  show($(".tag", card), ruleStatus.shadow);
  const who = howCounted(ruleStatus);
  write($(".about", card), rule.endsWith(`:${requests}`) ? `${who}.` : `For ${requests}. ${who}.`);
  write($(".verdict", card), verdict(ruleStatus, ifFailing));
  $(".verdict", card).classList.toggle("bad", isRefusing(ruleStatus) && !ruleStatus.shadow);
  drawList($("ul", card), facts(ruleStatus), { template: "#fact", key: (_, at) => `${at}`, fill: write });

  const isOneClient = kind === "client";
  const buttons = {
    reset: [true, () => reset(ruleStatus)],
    ban: [isOneClient && !ban, () => askToBan(ruleStatus)],
    lift: [ban, () => lift(ruleStatus)],
    override: [kind !== "tier", () => askToOverride(ruleStatus)],
    end: [override, () => endOverride({ ...ruleStatus, rule: override.rule })],
  };
  for (const [name, [isShown, act]] of Object.entries(buttons)) {
    show($(`[value=${name}]`, card), isShown);
    $(`[value=${name}]`, card).onclick = act;
  }
  const all = { everyone: " for everyone", tier: ` for all in ${client}` }[kind] ?? "";
  write($("[value=reset]", card), `Reset${shared_as ? ` for all in ${shared_as}` : all}`);
  write($("[value=override]", card), `Override${all}…`);
  write($("[value=end]", card), `End the override${override?.rule ? "" : " in every rule"}`);
}

/** @param {RuleStatus} ruleStatus */
function howCounted({ kind, counted_by, client }) {
  if (kind === "everyone") return "One count for everyone";
  if (kind === "descriptor") return "One count for this descriptor";
  return `Counted by ${counted_by}, as ${nameOf(client)}`;
}

/** @param {RuleStatus} ruleStatus @param {string} [ifFailing] */
function verdict(ruleStatus, ifFailing) {
  const { ban, shadow, has_room, retry_after_ms, by_tier, quotas } = ruleStatus;
  if (ban && !ban.shadow) return `Banned ${lasting(ban.ttl_ms)}.`;
  if (ruleStatus.degraded) return `Unknown, as the store is failing.${ifFailing ? ` For now, ${ifFailing}.` : ""}`;
  if (has_room === null) return "It depends on the limit that Envoy sends.";
  if (dependsOnTier(ruleStatus)) {
    const tiers = (hasRoom) => listed(by_tier.filter((its) => its.has_room === hasRoom).map(({ tier }) => tier ?? "no tier"));
    return `It depends on its tier: refused with ${tiers(false)}, and allowed with ${tiers(true)}.`;
  }
  if (has_room) return ruleStatus.recorded ? "Would be allowed now." : "Nothing is recorded.";
  const refused = shadow ? "Would be refused" : "Refused";
  const waits = [
    retry_after_ms !== null && `for another ${duration(retry_after_ms)}`,
    quotas.some((quota) => isConcurrency(quota) && quota.limit && !quota.remaining) && "until one of its requests ends",
  ].filter(Boolean);
  return waits.length ? `${refused} ${waits.join(", and ")}.` : `${refused}, and waiting does not help.`;
}

/** @param {{quota: string}} quota */
const isConcurrency = ({ quota }) => quota.endsWith("at once");

/** @param {RuleStatus} ruleStatus @returns {string[]} */
function facts(ruleStatus) {
  const { quotas, degraded, ban, override, cost, shared_as } = ruleStatus;
  return [
    ...(degraded ? [] : quotas.map((quota) => use(quota, ruleStatus))),
    ruleStatus.known_tiers.length && (ruleStatus.tier || !override) && tier(ruleStatus),
    cost > 1 && `A request costs ${number(cost)}`,
    shared_as && `It shares its count with all in ${shared_as}`,
    override && ofOverride(override),
    ban && ofBan(ban),
  ].filter(Boolean);
}

/** @param {object} quota @param {RuleStatus} ruleStatus */
function use(quota, { limit_is_sent, ban }) {
  const { used, limit, remaining, reset_ms } = quota;
  if (limit_is_sent) return `${number(used)} used in this window of ${quota.quota.split("/")[1]}`;
  if (ban && !ban.shadow) return `${quota.quota}, once the ban has ended`;
  if (isConcurrency(quota)) return `${number(used)} of ${count(limit, "concurrency slot")} held`;
  return `${number(used)} used and ${number(remaining)} left of ${quota.quota}${reset_ms ? `, whole again in ${duration(reset_ms)}` : ""}`;
}

/** @param {RuleStatus} ruleStatus */
function tier({ tier, tier_from }) {
  if (!tier_from) return "Only a request shows its tier, so these figures are for the base limit";
  return `${tier ? `Tier ${tier}` : "No tier"}, ${TIER_SOURCES[tier_from]}`;
}

/** @param {object} override */
function ofOverride(override) {
  const where = override.rule ? "" : " in every rule that has it";
  const time = lasting(override.ttl_ms);
  return `An override gives it ${planOf(override)}${where}, ${time}${override.dormant ? ". It is dormant, and has no effect" : ""}`;
}

/** @param {object} ban */
function ofBan({ offences, shadow, ttl_ms }) {
  const cause = offences ? `for offence ${number(offences)}` : "by hand";
  return shadow ? `Banned in shadow ${cause}, ${lasting(ttl_ms)}, which refuses nothing` : `Banned ${cause}`;
}
