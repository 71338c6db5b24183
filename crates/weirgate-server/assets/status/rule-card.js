// A client's status under one rule, and the actions on it.

import { askForCredits, askToBan, askToEndOverride, askToLift, askToOverride, askToReset } from "./actions.js";
import { instance } from "./api.js";
import { $, show, write, writeOrHide } from "./dom.js";
import { joined, lasting, listed, nameOf, number, planOf, withoutStore } from "./format.js";
import { drawRows, fullness, quotaName } from "./rows.js";

/** @typedef {object} RuleStatus One of the `rules` that `/v1/lookup` gives. */

const TIER_SOURCES = { question: "by its token", request: "as at its last request here", file: "by the rules file", override: "by its override", account: "by its account" };

/** @param {RuleStatus} ruleStatus */
const isBanned = ({ ban }) => Boolean(ban) && !ban.shadow;

/** @param {RuleStatus} ruleStatus */
export const dependsOnTier = (ruleStatus) => !isBanned(ruleStatus) && new Set(ruleStatus.by_tier.map(({ has_room }) => has_room)).size > 1;

/** Whether the rule refuses the client, or would in shadow. @param {RuleStatus} ruleStatus */
export const isRefusing = (ruleStatus) => ruleStatus.has_room === false && !dependsOnTier(ruleStatus);

/** How many of the client's requests the rule's capacity has shed lately, if it is among the most shed. @param {RuleStatus} ruleStatus */
export const shedOf = ({ rule, id }) => instance.status.rules.find(({ name }) => name === rule)?.capacity?.clients.find((it) => it.id === id)?.shed ?? 0;

/** @param {HTMLElement} card @param {RuleStatus} ruleStatus @param {RuleStatus[]} all The client under every rule. */
export function drawRuleCard(card, ruleStatus, all) {
  const { rule, requests, kind, ban, override, lacking, shadow, credited, quotas, degraded } = ruleStatus;
  write($("h3", card), shadow ? `${rule} (shadow)` : rule);
  write($(".verdict", card), verdict(ruleStatus));
  $(".verdict", card).classList.toggle("bad", (isRefusing(ruleStatus) || shedOf(ruleStatus) > 0) && !shadow);
  card.classList.toggle("apart", Boolean(lacking));
  writeOrHide($("p.apart", card), lacking && `This is only about requests without ${lacking}. Those that have one are counted by that, and nothing here affects them.`);
  write($(".about", card), joined([!rule.endsWith(`:${requests}`) && `For ${requests}`, howCounted(ruleStatus)]));
  drawRows($(".clients", card), degraded ? [] : quotaRows(ruleStatus), true);
  writeOrHide($(".facts", card), facts(ruleStatus).join("\n"));

  const buttons = {
    credit: [credited.length, () => askForCredits(ruleStatus)],
    override: [kind !== "tier", () => askToOverride(ruleStatus, all)],
    end: [override, () => askToEndOverride({ ...override, client: ruleStatus.client })],
    reset: [quotas.some(({ quota }) => !quota.endsWith("at once")), () => askToReset(ruleStatus)],
    ban: [kind === "client" && !ban, () => askToBan(ruleStatus)],
    lift: [ban, () => askToLift({ ...ban, client: ruleStatus.client })],
  };
  for (const [name, [isShown, act]] of Object.entries(buttons)) {
    show($(`[value=${name}]`, card), isShown);
    $(`[value=${name}]`, card).onclick = act;
  }
}

/** @param {RuleStatus} ruleStatus */
function howCounted({ kind, counted_by, client }) {
  if (kind === "everyone") return "one count for everyone";
  if (kind === "descriptor") return "one count for this descriptor";
  return `counted by ${counted_by}, as ${nameOf(client)}`;
}

/** @param {RuleStatus} ruleStatus */
function verdict(ruleStatus) {
  const { ban, shadow, has_room, retry_after_ms, quotas } = ruleStatus;
  if (isBanned(ruleStatus)) return `Banned ${lasting(ban.ttl_ms)}`;
  if (ruleStatus.degraded) return "Unknown";
  if (has_room === null) return "It depends on the limit that Envoy sends";
  if (dependsOnTier(ruleStatus)) return "It depends on its tier";
  if (has_room && shedOf(ruleStatus)) return shadow ? "Would be shed" : "Being shed";
  if (has_room && !quotas.length) return "No quota, only a capacity";
  if (has_room) return ruleStatus.recorded ? "Within its limits" : "Nothing used";
  const refused = shadow ? "Would be refused" : "Refused";
  const isFull = ({ quota, limit, remaining }) => quota.endsWith("at once") && limit && !remaining;
  const waits = joined([retry_after_ms !== null && lasting(retry_after_ms), quotas.some(isFull) && "until one of its requests ends"], ", and ");
  return waits ? `${refused} ${waits}` : `${refused}, and waiting does not help`;
}

/** If the client's tier is unknown, its use is shown under each. @param {RuleStatus} ruleStatus */
function quotaRows(ruleStatus) {
  const { quotas, by_tier, limit_is_sent } = ruleStatus;
  const plans = by_tier.length ? by_tier : [{ quotas }];
  const row = (quota, tier) => {
    if (limit_is_sent) return { name: `A window of ${quota.quota.split("/")[1]}`, figure: `${number(quota.used)} used` };
    const name = quotaName(quota) + (by_tier.length ? `, if it has ${tier ? `the tier ${tier}` : "no tier"}` : "");
    return { name, ...fullness(quota, isBanned(ruleStatus)) };
  };
  return plans.flatMap((plan) => plan.quotas.map((quota) => row(quota, plan.tier))).map((it, at) => ({ ...it, key: `${at}` }));
}

/** @param {RuleStatus} ruleStatus @returns {string[]} */
function facts(ruleStatus) {
  const { degraded, ban, override, shared_as, known_tiers, credits } = ruleStatus;
  const rule = degraded && instance.status.rules.find(({ name }) => name === ruleStatus.rule);
  return [
    rule && `The store is failing. For now, ${withoutStore(rule, instance.status)}.`,
    known_tiers.length && !override && tier(ruleStatus),
    ...credits.map(({ quota, amount }) => `Credits add ${number(amount)} to ${quota}.`),
    shedOf(ruleStatus) && `${number(shedOf(ruleStatus))} of its requests shed lately.`,
    shared_as && `It shares its count with all in ${shared_as}.`,
    override && ofOverride(override),
    ban && ofBan(ban),
  ].filter(Boolean);
}

/** @param {RuleStatus} ruleStatus */
function tier(ruleStatus) {
  const { tier, tier_from, by_tier } = ruleStatus;
  if (tier_from) return tier ? `Tier ${tier}, ${TIER_SOURCES[tier_from]}.` : "No tier.";
  const tiers = (hasRoom) => listed(by_tier.filter((its) => its.has_room === hasRoom).map((its) => its.tier ?? "no tier"));
  const either = dependsOnTier(ruleStatus) ? ` It is refused with ${tiers(false)}, and allowed with ${tiers(true)}.` : "";
  return `Only a request shows its tier, and this instance has seen none lately.${either}`;
}

/** @param {object} override */
function ofOverride(override) {
  const where = override.rule ? "" : " in every rule that has it";
  return `An override gives it ${planOf(override)}${where}, ${lasting(override.ttl_ms)}.${override.dormant ? " It is dormant, and has no effect." : ""}`;
}

/** @param {object} ban */
function ofBan({ offences, shadow, ttl_ms }) {
  const cause = offences ? `for offence ${number(offences)}` : "by hand";
  return shadow ? `Banned in shadow ${cause}, ${lasting(ttl_ms)}, which refuses nothing.` : `Banned ${cause}.`;
}
