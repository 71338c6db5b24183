// The summary of a look-up, in words.

import { listed, number } from "./format.js";
import { dependsOnTier, isRefusing, shedOf } from "./rule-card.js";

/** @typedef {import("./rule-card.js").RuleStatus} RuleStatus */

/** Whether something is recorded for this client, as opposed to a global counter. @param {RuleStatus} ruleStatus */
export const isOwnRecord = ({ recorded, kind }) => recorded && kind !== "everyone";

/** @param {RuleStatus[]} ruleStatuses */
const names = (ruleStatuses) => listed([...new Set(ruleStatuses.map(({ rule }) => rule))]);

/** @param {object} result @param {string} name */
export function verdict({ rules, denials, exemptions, account }, name) {
  const exemption = exemptions.find(({ always }) => always);
  if (exemption) return `${name} is exempt by ${exemption.name}, so no rule or ban refuses it at this address.`;

  const enforced = rules.filter(({ shadow }) => !shadow);
  const refusing = enforced.filter((it) => isRefusing(it) && !it.lacking && it.kind !== "everyone");
  const shedding = enforced.filter(shedOf);
  const inPart = enforced.filter((it) => isRefusing(it) && it.lacking);
  const unsure = enforced.filter((it) => dependsOnTier(it) || (it.has_room === null && it.recorded));
  const shadows = rules.filter((it) => it.shadow && isRefusing(it) && it.kind !== "everyone");
  const isFailing = rules.some(({ degraded }) => degraded);
  const lines = [
    ...denials.map((rule) => `${name} is denied by ${rule.name}: ${rule.requests}.`),
    refusing.length && `${name} is refused by ${names(refusing)}.`,
    shedding.length && `${name} is being shed by ${names(shedding)}.`,
    ...inPart.map(({ rule, lacking }) => `Only its requests without ${lacking} are refused by ${rule}.`),
    unsure.length && `${name} may be refused by ${names(unsure)}.`,
    shadows.length && `${name} would be refused by ${names(shadows)}, in shadow.`,
    isFailing && "The store is failing, so its use cannot be read.",
  ].filter(Boolean);
  const forAll = enforced.filter((it) => isRefusing(it) && it.kind === "everyone").map(({ rule, requests }) => `All clients are refused by ${rule}, on ${requests}.`);
  if (name === "everyone") return forAll.join("\n") || "There is room for everyone.";
  const isKnown = account || rules.some(isOwnRecord) || (rules.some(({ quotas }) => !quotas.length) && name !== "This key");
  if (!lines.length) lines.push(isKnown ? `${name} is within its limits.` : "Nothing is recorded for it, and no account has that name.");
  return [...lines, ...forAll].join("\n");
}

/** @param {object} result @returns {string[]} */
export function remarks({ rules, exemptions, other_rules, left_out, unverified_token, account }) {
  const others = account || rules.some(isOwnRecord) ? [] : other_rules.map(({ name, counted_by }) => `${name} (${counted_by})`);
  return [
    ...exemptions.filter(({ always }) => !always).map(({ name, requests }) => `It is exempt by ${name}: ${requests}.`),
    unverified_token && "That token does not verify, so rules on its claims count its requests by address. Look up a claim's value, or the address.",
    others.length && `Other values are needed for ${listed(others)}.`,
    left_out && `${number(left_out)} further counters were not read. Those of which this instance knows a refusal, a ban or an override come first.`,
  ].filter(Boolean);
}
