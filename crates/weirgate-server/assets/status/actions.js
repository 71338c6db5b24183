// The actions on a client. Each reports what the server says it did, and to whom.

import { call } from "./api.js";
import { $, offer, show } from "./dom.js";
import { nameOf, planOf, sentence } from "./format.js";

/** @typedef {{rule: ?string, id: string, client: string, key?: ?object[], shared_as?: ?string}} Target */
/** @typedef {import("./rule-status.js").RuleStatus} RuleStatus */

/** @type {() => Promise<void>} */
let refresh;

/** @param {() => Promise<void>} then */
export function afterAction(then) {
  refresh = then;
}

/** @param {Target} target */
const named = ({ rule, id, key }) => ({ rule: rule ?? undefined, ...(key ? { key } : { id }) });

/** @param {Target} target */
const whom = ({ client, rule }) => `${nameOf(client)} under ${rule ?? "every rule"}`;

/** @param {RuleStatus} ruleStatus */
export function reset(ruleStatus) {
  const counter = whom({ ...ruleStatus, client: ruleStatus.shared_as ?? ruleStatus.client });
  return act(async () => {
    const result = await call("reset", { ...named(ruleStatus), tier: ruleStatus.tier ?? undefined });
    const done = result.reset ? `Reset the use of ${counter}.` : `Nothing was reset: ${counter} had used nothing.`;
    if (result.reason === "banned") return `${done} Its ban stays until you lift it.`;
    return result.allowed ? done : `${done} It is still refused.`;
  });
}

/** @param {Target} target */
export function lift(target) {
  return act(async () => {
    const { removed } = await call("bans/remove", named(target));
    if (!removed) return `Nothing was lifted: ${whom(target)} had no ban.`;
    return `Lifted the ban of ${whom(target)}, and reset its offences and its own quotas of up to a day.${target.shared_as ? ` The use of ${target.shared_as} stays.` : ""}`;
  });
}

/** @param {Target} target */
export function endOverride({ rule, id, client }) {
  return act(async () => {
    const { removed } = await call("overrides/remove", named({ rule, id }));
    return removed ? `Ended the override of ${whom({ client, rule })}.` : `Nothing was ended: ${whom({ client, rule })} had no override.`;
  });
}

export function dismissLoss() {
  return act(async () => {
    await call("loss/dismiss", {});
    return "Dismissed the report of lost data, on every instance.";
  });
}

/** @param {RuleStatus} ruleStatus */
export function askToBan(ruleStatus) {
  ask($("#ban"), `Ban ${whom(ruleStatus)}`, async (form) => {
    const ttl = form.ttl.value.trim();
    await call("bans", { ...named(ruleStatus), ttl });
    return `Banned ${whom(ruleStatus)} for ${ttl}.${ruleStatus.shadow ? " That is a shadow rule, so nothing is refused." : ""}`;
  });
}

/** @param {RuleStatus} ruleStatus */
export function askToOverride(ruleStatus) {
  const { tier, limit, ttl } = $("#override form");
  const before = ruleStatus.override?.rule ? ruleStatus.override : null;
  offer(tier, [["a limit of its own", ""], ...ruleStatus.known_tiers.map((name) => [`the tier ${name}`, name])]);
  show(tier.parentElement, ruleStatus.known_tiers.length);
  tier.value = ruleStatus.known_tiers.includes(before?.tier) ? before.tier : "";
  limit.value = before?.limit?.join(", ") ?? "";
  ttl.value = before?.ttl_ms ? ttlOf(before.ttl_ms) : "";
  tier.onchange = () => {
    limit.disabled = Boolean(tier.value);
    show(limit.parentElement, !tier.value);
  };
  tier.onchange();
  ask($("#override"), `Override for ${whom(ruleStatus)}`, async () => {
    const plan = tier.value ? { tier: tier.value } : { limit: quotasIn(limit.value) };
    const time = ttl.value.trim() || undefined;
    const { stored } = await call("overrides", { ...named(ruleStatus), ...plan, ttl: time });
    if (!stored) return "Nothing was set, as that time has passed.";
    return `Gave ${nameOf(ruleStatus.client)} ${planOf(plan)} under ${ruleStatus.rule}, for ${time ?? "good"}.${before ? ` That replaces ${planOf(before)}.` : ""}`;
  });
}

/** Formats a time as a user would type it, rounded by at most 1%. @param {number} ms */
function ttlOf(ms) {
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "m"]];
  const isNear = ([size]) => Math.abs(Math.round(ms / size) * size - ms) <= ms / 100;
  const [size, unit] = units.find(isNear) ?? [1000, "s"];
  return `${Math.max(1, Math.round(ms / size))}${unit}`;
}

/** Splits a list of quotas. A comma after a digit is part of a number. @param {string} text */
const quotasIn = (text) => text.split(/(?<!\d),/).map((quota) => quota.trim()).filter(Boolean);

/**
 * The dialog stays open while `submit` fails.
 * @param {HTMLDialogElement} dialog @param {string} title @param {(form: HTMLFormElement) => Promise<string>} submit
 */
function ask(dialog, title, submit) {
  const form = $("form", dialog);
  $("h2", dialog).textContent = title;
  $(".bad", form).textContent = "";
  const card = document.activeElement.closest("[tabindex]");
  // A refresh may have hidden the button that the focus would return to.
  function close() {
    dialog.close();
    if (!card?.contains(document.activeElement)) card?.focus({ preventScroll: true });
  }
  $("[type=button]", form).onclick = close;
  dialog.oncancel = close;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    try {
      const done = await submit(form);
      close();
      await act(async () => done);
    } catch (problem) {
      $(".bad", form).textContent = failure(problem);
    } finally {
      form.ariaBusy = "false";
    }
  };
  dialog.showModal();
}

/** @param {() => Promise<string>} action Returns a sentence on what it did. */
async function act(action) {
  try {
    tell(await action(), "good");
  } catch (problem) {
    tell(failure(problem), "bad");
  }
  await refresh();
}

/** @param {import("./api.js").Problem} problem */
function failure({ code, detail }) {
  return code === "no_response" ? sentence(`${detail}, so the change may or may not have been made`) : sentence(`that failed: ${detail}`);
}

/** @param {string} text @param {"good" | "bad" | ""} kind */
function tell(text, kind) {
  $("#done p").textContent = text;
  $("#done").className = kind;
  show($("#done button"), text);
}

export const dismiss = () => tell("", "");

$("#done button").onclick = dismiss;
