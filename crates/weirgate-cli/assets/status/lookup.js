// Looking up one client under every rule.

import { call } from "./api.js";
import { $, drawList, offer, show, write, writeOrHide } from "./dom.js";
import { dependsOnTier, drawStanding, isRefusing } from "./standing.js";
import { count, listed, nameOf, number, sentence } from "./words.js";

/** @typedef {{key?: string[], id?: string, rule?: string}} Question */

/** It stands for the base limit in the choice of tiers, where the empty value names none. */
const NO_TIER = " ";

const form = $("#lookup");
const inputs = [...form.querySelectorAll("input")];
const tierChoice = $("#tier select");

/**
 * `prominent` has the standings that have mattered. They stay in view when they stop to, as after a reset.
 * @type {{question: Question, name: string, prominent: Set<string>, showsAll: boolean} | undefined}
 */
let current;
let turn = 0;

/** @param {{rule: string, id: string}} standing */
const keyOf = ({ rule, id }) => `${id} ${rule}`;

/** @param {object} status */
export function drawLookupForm({ rules, envoy }) {
  write($("#first-label"), envoy ? "A value, or a descriptor such as route=login,user=alice" : "An address, key, token or user name");
  const parts = envoy ? 1 : rules.reduce((most, { key }) => Math.max(most, key.length), 1);
  inputs.forEach((input, at) => show(input.parentElement, at < parts || input.value));
}

/** @param {import("./lists.js").Listed} listed */
export function lookUpListed({ rule, id, client }) {
  // Other rules may count an address in other ways, so that says more than the id.
  const isAddresses = /^[\da-f.:/ ]+$/.test(client);
  const values = isAddresses ? client.split(" ") : [];
  inputs.forEach((input, at) => (input.value = nameOf(values[at] ?? "")));
  return lookUp({ ...(isAddresses ? { key: values } : { id }), rule: rule ?? undefined }, nameOf(client));
}

/** @param {Question} question @param {string} name */
async function lookUp(question, name) {
  current = { question, name, prominent: new Set(), showsAll: false };
  tierChoice.value = "";
  getSelection().removeAllRanges();
  $("#standings").replaceChildren();
  await refreshLookup();
  show($("#hint"), false);
  show($("#answer"), true);
  $("#answer").focus({ preventScroll: true });
  $("#answer").scrollIntoView({ block: "nearest" });
}

export async function refreshLookup() {
  if (!current) return;
  const own = ++turn;
  const tier = tierChoice.value ? tierChoice.value.trim() : undefined;
  try {
    const answer = await call("lookup", { ...current.question, tier });
    if (own === turn) draw(answer);
  } catch ({ detail }) {
    if (own === turn) drawFailure(detail);
  }
}

/** @param {object} answer */
function draw(answer) {
  const { rules } = answer;
  const { prominent, showsAll, question } = current;
  const matters = (standing) => isRefusing(standing) || standing.degraded || (standing.recorded && isOwn(standing));
  rules.filter(matters).forEach((standing) => prominent.add(keyOf(standing)));
  const asked = rules.filter(({ rule }) => rule === question.rule);
  if (asked.length === 1) prominent.add(keyOf(asked[0]));
  const shown = rules.filter((standing) => showsAll || prominent.has(keyOf(standing)));
  drawList($("#standings"), shown, { template: "#standing", key: keyOf, fill: drawStanding });

  write($("#verdict"), verdict(answer, current.name));
  $("#verdict").className = "";
  writeOrHide($("#remarks"), remarks(answer).join("\n"));
  const others = new Set(rules.filter((standing) => !shown.includes(standing)).map(({ rule }) => rule)).size;
  writeOrHide($("#show-all"), others && `Show ${count(others, "rule")} under which it has nothing recorded`);

  const open = rules.filter(({ tier_from }) => tier_from !== "file" && tier_from !== "override");
  const tiers = [...new Set(open.flatMap(({ tiers }) => tiers))];
  offer(tierChoice, [["As far as it is known", ""], ["None", NO_TIER], ...tiers.map((tier) => [tier, tier])]);
  show($("#tier"), tiers.length);
}

/** @param {string} detail */
function drawFailure(detail) {
  write($("#verdict"), sentence(detail));
  $("#verdict").className = "bad";
  ["#remarks", "#show-all", "#tier"].forEach((part) => show($(part), false));
  drawList($("#standings"), [], { template: "#standing", key: keyOf, fill: drawStanding });
}

/** What everyone has used is not this client's. @param {object} standing */
const isOwn = ({ client }) => client !== "everyone" || current.name === "everyone";

/** @param {object} answer @param {string} name */
function verdict({ rules, denials }, name) {
  const names = (standings) => listed([...new Set(standings.map(({ rule }) => rule))]);
  const enforced = rules.filter(({ shadow }) => !shadow);
  const refusing = enforced.filter(isRefusing);
  const unsure = enforced.filter((standing) => dependsOnTier(standing) || (standing.has_room === null && standing.recorded));
  const shadows = rules.filter((standing) => standing.shadow && isRefusing(standing));
  const lines = [
    ...denials.map((rule) => `${name} is denied by ${rule.name}: ${rule.requests}.`),
    refusing.length && `${name} is refused by ${names(refusing)}.`,
    unsure.length && `${name} may be refused by ${names(unsure)}.`,
    shadows.length && `${name} would be refused by ${names(shadows)}, in shadow.`,
    rules.some(({ degraded }) => degraded) && "The store is failing, so its use cannot be read.",
  ].filter(Boolean);
  if (lines.length) return lines.join("\n");
  if (rules.some((standing) => standing.recorded && isOwn(standing))) return `${name} would be allowed now.`;
  return `Nothing is recorded for ${current.question.key ? "this key" : name}.`;
}

/** @param {object} answer */
function remarks({ exemptions, other_rules, left_out, unverified_token }) {
  const others = other_rules.map(({ name, key }) => `${name} (${key})`);
  return [
    ...exemptions.map(({ name, requests }) => `It is exempt by ${name}: ${requests}.`),
    unverified_token && "That token does not verify, so rules on its claims count its requests by address. Look up a claim's value, or the address.",
    others.length && `Other values are needed for ${listed(others)}.`,
    left_out && `${number(left_out)} further counters were not read. Those of which this instance knows a refusal, a ban or an override come first.`,
  ].filter(Boolean);
}

form.onsubmit = (event) => {
  event.preventDefault();
  const key = inputs.map(({ value }) => value.trim()).filter(Boolean);
  lookUp({ key }, "This client");
};
tierChoice.onchange = refreshLookup;
$("#show-all").onclick = () => {
  current.showsAll = true;
  refreshLookup();
};
