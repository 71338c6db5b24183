// The summary of a look-up, in words.

import { dependsOnTier, isRefusing } from "./rule-status.js";
import { listed, number } from "./format.js";

/** @typedef {import("./rule-status.js").RuleStatus} RuleStatus */

/** Whether something is recorded for this client, as opposed to a global counter. @param {RuleStatus} ruleStatus @param {string} name */
export const isOwnRecord = ({ recorded, kind }, name) => recorded && (kind !== "everyone" || name === "everyone");

/** @param {object} result @param {string} name @param {boolean} isTyped */
export function verdict({ rules, denials, exemptions }, name, isTyped) {
  const exemption = exemptions.find(({ always }) => always);
  if (exemption) return `${name} is exempt by ${exemption.name}, so no rule or ban refuses it at this address.`;

  const names = (ruleStatuses) => listed([...new Set(ruleStatuses.map(({ rule }) => rule))]);
  const enforced = rules.filter(({ shadow }) => !shadow);
  const refusing = enforced.filter(isRefusing);
  const unsure = enforced.filter((ruleStatus) => dependsOnTier(ruleStatus) || (ruleStatus.has_room === null && ruleStatus.recorded));
  const shadows = rules.filter((ruleStatus) => ruleStatus.shadow && isRefusing(ruleStatus));
  const isFailing = rules.some(({ degraded }) => degraded);
  const lines = [
    ...denials.map((rule) => `${name} is denied by ${rule.name}: ${rule.requests}.`),
    refusing.length && `${name} is refused by ${names(refusing)}.`,
    unsure.length && `${name} may be refused by ${names(unsure)}.`,
    shadows.length && `${name} would be refused by ${names(shadows)}, in shadow.`,
    isFailing && "The store is failing, so its use cannot be read.",
  ].filter(Boolean);
  const hasRecord = rules.some((ruleStatus) => isOwnRecord(ruleStatus, name));
  if (hasRecord && !lines.length) lines.push(`${name} would be allowed now.`);
  if (!hasRecord && !isFailing && !denials.length) lines.push(`Nothing is recorded for ${isTyped ? "this key" : name}.`);
  return lines.join("\n");
}

/** @param {object} result @returns {string[]} */
export function remarks({ exemptions, other_rules, left_out, unverified_token }) {
  const others = other_rules.map(({ name, counted_by }) => `${name} (${counted_by})`);
  return [
    ...exemptions.filter(({ always }) => !always).map(({ name, requests }) => `It is exempt by ${name}: ${requests}.`),
    unverified_token && "That token does not verify, so rules on its claims count its requests by address. Look up a claim's value, or the address.",
    others.length && `Other values are needed for ${listed(others)}.`,
    left_out && `${number(left_out)} further counters were not read. Those of which this instance knows a refusal, a ban or an override come first.`,
  ].filter(Boolean);
}
