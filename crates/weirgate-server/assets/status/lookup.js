// Looking up one client under every rule.

import { dismiss } from "./actions.js";
import { call } from "./api.js";
import { $, drawList, offer, show, write, writeOrHide } from "./dom.js";
import { dependsOnTier, drawRuleStatus, isRefusing } from "./rule-status.js";
import { isOwnRecord, remarks, verdict } from "./summary.js";
import { count, nameOf, sentence, withoutStore } from "./format.js";

/** @typedef {{key?: string[], id?: string, rule?: string}} Question */

/** The API's name for the base limit is empty, but in the tier menu the empty value means "unknown". */
const BASE_LIMIT = " ";

const form = $("#lookup");
const inputs = [...form.querySelectorAll("input")];
const tierChoice = $("#tier select");

/**
 * `prominent` has the rules that have been worth showing. They stay in view afterwards, as after a reset.
 * @type {{question: Question, name: string, note?: string, prominent: Set<string>, showsAll: boolean} | undefined}
 */
let current;
let latestCall = 0;
/** @type {object} */
let lastStatus;

/** @param {{rule: string, id: string}} ruleStatus */
const keyOf = ({ rule, id }) => `${id} ${rule}`;

/** @param {object} status */
export function drawLookupForm(status) {
  lastStatus = status;
  const { rules, envoy } = status;
  write($("#first-label"), envoy ? "A value, or a descriptor such as route=login,user=alice" : "An address, key, token or user name");
  const parts = envoy ? 1 : rules.reduce((most, { key }) => Math.max(most, key.length), 1);
  inputs.forEach((input, at) => show(input.parentElement, at < parts || input.value));
}

/** @param {import("./lists.js").Listed} listed */
export function lookUpListed({ rule, id, client, dormant }) {
  form.reset();
  const note = dormant && `What is stored for it under ${rule ?? "every rule"} is dormant, as no rule in force takes it.`;
  return lookUp({ id, rule: rule ?? undefined }, nameOf(client), note);
}

/** @param {Question} question @param {string} name @param {string} [note] */
async function lookUp(question, name, note) {
  current = { question, name, note, prominent: new Set(), showsAll: false };
  tierChoice.value = "";
  getSelection().removeAllRanges();
  dismiss();
  drawOnly("Looking it up…", "soft");
  show($("#hint"), false);
  show($("#result"), true);
  await refreshLookup();
  $("#result").focus({ preventScroll: true });
  // A result may be taller than the screen, and then its start matters most.
  ["#result", "#verdict"].forEach((part) => $(part).scrollIntoView({ block: "nearest" }));
}

export async function refreshLookup() {
  if (!current) return;
  const own = ++latestCall;
  const tier = tierChoice.value ? tierChoice.value.trim() : undefined;
  try {
    const result = await call("lookup", { ...current.question, tier });
    if (own === latestCall) draw(result);
  } catch ({ detail }) {
    if (own === latestCall) drawOnly(sentence(detail), "bad");
  }
}

/** @param {object} result */
function draw(result) {
  const { rules } = result;
  const { prominent, showsAll, question, name, note } = current;
  const matters = (ruleStatus) => isRefusing(ruleStatus) || dependsOnTier(ruleStatus) || isOwnRecord(ruleStatus, name);
  rules.filter(matters).forEach((ruleStatus) => prominent.add(keyOf(ruleStatus)));
  if (question.rule) prominent.add(keyOf(question));
  const shown = rules.filter((ruleStatus) => showsAll || prominent.has(keyOf(ruleStatus)));
  drawList($("#rule-statuses"), shown, { template: "#rule-status", key: keyOf, fill });

  write($("#verdict"), verdict(result, name, Boolean(question.key)));
  $("#verdict").className = "";
  writeOrHide($("#remarks"), [note, ...remarks(result)].filter(Boolean).join("\n"));
  const others = new Set(rules.filter((ruleStatus) => !shown.includes(ruleStatus)).map(({ rule }) => rule)).size;
  const why = rules.some(({ degraded }) => degraded) ? "that cannot be read" : "under which it has nothing recorded";
  writeOrHide($("#show-all"), others && `Show ${count(others, "rule")} ${why}`);

  const open = shown.filter(({ tier_from }) => !["file", "override", "account"].includes(tier_from));
  const tiers = [...new Set(open.flatMap(({ known_tiers }) => known_tiers))];
  offer(tierChoice, [["As far as it is known", ""], ["None", BASE_LIMIT], ...tiers.map((tier) => [tier, tier])]);
  show($("#tier"), tiers.length);
}

/** @param {HTMLElement} card @param {import("./rule-status.js").RuleStatus} ruleStatus */
function fill(card, ruleStatus) {
  const rule = ruleStatus.degraded && lastStatus.rules.find(({ name }) => name === ruleStatus.rule);
  drawRuleStatus(card, ruleStatus, rule && withoutStore(rule, lastStatus));
}

/** @param {string} text @param {"soft" | "bad"} kind */
function drawOnly(text, kind) {
  write($("#verdict"), text);
  $("#verdict").className = kind;
  ["#remarks", "#show-all", "#tier"].forEach((part) => show($(part), false));
  drawList($("#rule-statuses"), [], { template: "#rule-status", key: keyOf, fill });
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
