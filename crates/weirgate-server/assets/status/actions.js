// The actions. Each says beforehand what it will change, and afterwards what the server did.

import { call, download, instance } from "./api.js";
import { ask } from "./dialog.js";
import { $, drawList, offer, show, write } from "./dom.js";
import { duration, joined, lasting, listed, millisOf, moment, monthInName, months, nameOf, number, planOf, quotasOf } from "./format.js";

/** @typedef {{rule: ?string, id: string, client: string, key?: ?object[], shared_as?: ?string}} Target */
/** @typedef {import("./rule-card.js").RuleStatus} RuleStatus */

/** @param {Target} target */
const named = ({ rule, id, key }) => ({ rule: rule ?? undefined, ...(key ? { key } : { id }) });

/** @param {Target} target */
const whom = ({ client, rule }) => `${nameOf(client)} under ${rule ?? "every rule"}`;

/** @param {unknown[]} sentences */
const text = (...sentences) => joined(sentences, " ");

/** @param {unknown[]} all */
const lines = (...all) => joined(all, "\n");

/** When a time that was typed would end. @param {string} ttl */
function until(ttl) {
  const ms = millisOf(ttl);
  return !ttl ? "for good" : ms < 1e13 ? `for ${ttl}, until ${moment(ms)}` : `for ${ttl}`;
}

/** @param {RuleStatus} ruleStatus */
const onlyIfLacking = ({ lacking }) => lacking && `This affects only its requests without ${lacking}.`;

/** The quotas start with only those chosen that are used up, or the only one. @param {RuleStatus} ruleStatus */
export function askToReset(ruleStatus) {
  const { shared_as, client, ban, tier, by_tier, records_usage } = ruleStatus;
  const counter = whom({ ...ruleStatus, client: shared_as ?? client });
  const periodOf = ({ quota }) => quota.replace(/[\d.]+/, "");
  const all = [...ruleStatus.quotas, ...by_tier.flatMap((its) => its.quotas)].filter(({ quota }) => !quota.endsWith("at once"));
  const quotas = all.filter((quota, at) => all.findIndex((other) => periodOf(other) === periodOf(quota)) === at);
  const isUsedUp = ({ used, limit, retry_after_ms }) => Number(used) >= Number(limit) || (!ban && retry_after_ms !== null);
  const chosen = (form) => quotas.filter((_, at) => form.querySelectorAll("input")[at].checked);
  const uses = (some) => listed(some.map(({ quota, used }) => `the ${number(used)} used of ${quota}`));
  ask({
    title: `Reset ${counter}`,
    confirm: "Reset",
    fields: "#reset-fields",
    setUp(form) {
      const fill = (label, quota) => {
        write($("span", label), `${quota.quota}: ${number(quota.used)} used`);
        $("input", label).checked = quotas.length === 1 || isUsedUp(quota);
      };
      drawList($("fieldset div", form), quotas, { template: "#choice", key: periodOf, fill });
    },
    effect(form) {
      const kept = quotas.filter((quota) => !chosen(form).includes(quota));
      $(".primary", form).disabled = kept.length === quotas.length;
      if (kept.length === quotas.length) return "Choose a quota.";
      return text(
        `This forgets ${uses(chosen(form))}${shared_as ? `, for all in ${shared_as}` : ""}, and cannot be undone.`,
        kept.length && `It keeps ${uses(kept)}.`,
        records_usage && "The usage record stays.",
        ban && "Its ban stays.",
        onlyIfLacking(ruleStatus),
      );
    },
    async run(form) {
      const [done, wanted] = [[], chosen(form)];
      let result;
      for (const { quota } of wanted) {
        result = await call("reset", { ...named(ruleStatus), tier: tier ?? undefined, quota });
        if (result.reset) done.push(quota);
      }
      const rest = result.reason === "banned" ? "Its ban stays until you lift it." : !result.allowed && "It is still refused.";
      return text(done.length ? `Reset ${listed(done)} for ${counter}.` : `Nothing was reset: ${counter} had used none of that.`, rest);
    },
  });
}

/** @param {RuleStatus} ruleStatus */
export function askToBan(ruleStatus) {
  const { requests, shadow } = ruleStatus;
  const ttlOf = (form) => (form.forever.checked ? "" : form.ttl.value.trim());
  const caveats = [onlyIfLacking(ruleStatus), shadow && "That is a shadow rule, so nothing is refused."];
  ask({
    title: `Ban ${whom(ruleStatus)}`,
    confirm: "Ban",
    fields: "#ban-fields",
    setUp: (form) => (form.ttl.pattern = ".*\\S.*"),
    effect(form) {
      form.ttl.disabled = form.forever.checked;
      const time = form.forever.checked ? ", until the ban is lifted" : ttlOf(form) && `, ${until(ttlOf(form))}`;
      return text(`This ${shadow ? "records a ban of" : "refuses"} ${nameOf(ruleStatus.client)} on ${requests}${time}.`, ...caveats);
    },
    async run(form) {
      await call("bans", { ...named(ruleStatus), ttl: ttlOf(form) || undefined });
      return text(`Banned ${whom(ruleStatus)} ${until(ttlOf(form))}.`, ...caveats);
    },
  });
}

/** @param {Target & {ttl_ms: ?number, dormant: boolean}} ban */
export function askToLift(ban) {
  const { dormant, ttl_ms } = ban;
  ask({
    title: `Lift the ban of ${whom(ban)}`,
    confirm: "Lift the ban",
    effect: () => text(`This ends a ban that would last ${lasting(ttl_ms)}.`, !dormant && "It forgets earlier offences, and resets its own quotas of up to a day. Longer quotas keep their use, and so does a count that a tier shares."),
    async run() {
      const { removed } = await call("bans/remove", named(ban));
      return removed ? `Lifted the ban of ${whom(ban)}.` : `Nothing was lifted: ${whom(ban)} had no ban any more.`;
    },
  });
}

/** Splits a list of quotas. A comma may also be within a number. @param {string} list @returns {string[]} */
function quotasIn(list) {
  const quotas = [];
  for (const piece of list.split(",")) {
    const isWithinNumber = quotas.length && (/^\s*\$?[\d,]+$/.test(quotas.at(-1)) || /^\d{3}\s*$/.test(piece));
    quotas.push(isWithinNumber ? `${quotas.pop()},${piece}` : piece);
  }
  return quotas.map((quota) => quota.trim()).filter(Boolean);
}

/** A tier under a rule, or its base limit. @param {RuleStatus} ruleStatus @param {?string} name */
const limitOf = ({ limits }, name) => limits.find(({ tier }) => tier?.toLowerCase() === name?.toLowerCase());

/** @param {RuleStatus} ruleStatus @param {{limit: string[], tier?: ?string, shared?: boolean}} [plan] */
function change({ rule, limit: before, tier, tier_from, shared_as, credits }, plan) {
  if (!plan) return `${rule}: the quotas of that tier.`;
  const { limit, shared } = plan;
  const isSame = `${limit}` === `${before}`;
  const quotas = !tier_from ? `${quotasOf(limit)}, in place of what its tier gives` : isSame ? `${quotasOf(before)}, as now` : `from ${quotasOf(before)} to ${quotasOf(limit)}`;
  const staysShared = shared && shared_as && plan.tier === tier;
  return text(
    `${rule}: ${quotas}.`,
    tier_from && limit.length < before.length && "That is fewer quotas than it has now.",
    shared && !staysShared && `It then shares one count with all in the tier ${plan.tier}, and its own use is set aside.`,
    shared_as && !staysShared && `It leaves the count of ${shared_as}, and what it used there stays behind.`,
    !isSame && credits.length && `Its credits count only while it has a quota of the same period as ${listed(credits.map(({ quota }) => quota))}.`,
  );
}

/** @param {RuleStatus} ruleStatus @param {RuleStatus[]} all */
export function askToOverride(ruleStatus, all) {
  const { rule, id, client, override, known_tiers, limit, tier } = ruleStatus;
  const siblings = all.filter((it) => it.id === id);
  const planIn = (form) => (form.tier.value ? { tier: form.tier.value } : { limit: quotasIn(form.limit.value) });
  const targets = (form) => (form.where.value === "all" ? siblings.filter((it) => !form.tier.value || it.known_tiers.includes(form.tier.value)) : [ruleStatus]);
  ask({
    title: `Override for ${nameOf(client)}`,
    confirm: "Set the override",
    fields: "#override-fields",
    setUp(form) {
      offer(form.tier, [["quotas of its own", ""], ...known_tiers.map((name) => [`the tier ${name}`, name])]);
      offer(form.where, [[`the rule ${rule}`, "one"], ["every rule that counts it", "all"]]);
      show(form.tier.parentElement, known_tiers.length);
      show(form.where.parentElement, siblings.length > 1 || override?.rule === null);
      form.tier.value = tier ?? "";
      form.where.value = override?.rule === null ? "all" : "one";
      form.limit.value = limit.join(", ");
      form.ttl.value = override?.ttl_ms ? duration(override.ttl_ms).replace("\u00a0", "") : "";
    },
    effect(form) {
      const plan = planIn(form);
      form.limit.disabled = Boolean(plan.tier);
      show(form.limit.parentElement, !plan.tier);
      const changes = targets(form).map((it) => change(it, plan.tier ? limitOf(it, plan.tier) : plan));
      const replaced = override && `It replaces the override that gives ${planOf(override)}.`;
      return lines(...changes, text(`This holds ${until(form.ttl.value.trim())}.`, replaced, onlyIfLacking(ruleStatus)));
    },
    async run(form) {
      const [plan, ttl, rules] = [planIn(form), form.ttl.value.trim(), targets(form)];
      const item = (it) => ({ ...named(it), ...plan, ttl: ttl || undefined });
      const isGeneral = plan.tier && form.where.value === "all";
      // An override for one rule would hide the one for all, so those are replaced too.
      const items = isGeneral ? [item({ ...ruleStatus, rule: null })] : rules.map(item);
      const { stored } = await call("overrides", items.length > 1 ? { overrides: items } : items[0]);
      if (!stored) return "Nothing was set, as that time has passed.";
      for (const it of rules.filter((it) => isGeneral && it.override?.rule)) await call("overrides/remove", named(it));
      return `Gave ${nameOf(client)} ${planOf(plan)} under ${listed(rules.map((it) => it.rule))}, ${until(ttl)}.`;
    },
  });
}

/** @param {Target & {tier: ?string, limit: ?string[]}} override */
export function askToEndOverride(override) {
  ask({
    title: `End the override of ${whom(override)}`,
    confirm: "End the override",
    effect: () => `This takes away ${planOf(override)}, and returns it to its usual limit. What it has used still counts.`,
    async run() {
      const { removed } = await call("overrides/remove", named(override));
      return removed ? `Ended the override of ${whom(override)}.` : `Nothing was ended: ${whom(override)} had no override any more.`;
    },
  });
}

/** @param {object} account @param {RuleStatus[]} rules The account under each rule that has tiers. */
export function askForTier(account, rules) {
  const tiers = [...new Set([...rules.flatMap(({ known_tiers }) => known_tiers), account.tier].filter(Boolean))];
  const changeIn = (it, tier) => {
    if (it.tier_from === "override") return `${it.rule}: no change while its override lasts.`;
    return change(it, limitOf(it, it.known_tiers.includes(tier) ? tier : null));
  };
  const described = (tier) => (tier ? `the tier ${tier}` : "no tier");
  ask({
    title: `Change the tier of ${account.name}`,
    confirm: "Change the tier",
    fields: "#tier-fields",
    setUp(form) {
      offer(form.tier, [["no tier", ""], ...tiers.map((name) => [name, name])]);
      form.tier.value = account.tier ?? "";
    },
    effect: (form) => lines(...rules.map((it) => changeIn(it, form.tier.value)), "It applies at once, and resets no window."),
    async run(form) {
      const stored = await call("accounts", { name: account.name, tier: form.tier.value || null });
      const hidden = rules.filter(({ tier_from }) => tier_from === "override").map(({ rule }) => rule);
      return text(`${account.name} now has ${described(stored.account.tier)}, in place of ${described(account.tier)}.`, hidden.length && `Its override still decides under ${listed(hidden)}.`);
    },
  });
}

/** @param {RuleStatus} ruleStatus */
export function askForCredits(ruleStatus) {
  const { rule, id, tier, credited, shared_as, client, tier_from } = ruleStatus;
  const isMoney = (quota) => quota.startsWith("$");
  // If the response is lost, a second try must not add them again.
  const fallback = Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(16)).join("");
  const read = (form) => {
    const typed = form.amount.value.replace(/[\s_]|,(?=\d{3}(?!\d))/g, "");
    const quota = credited.find((it) => isMoney(it) === isMoney(typed)) ?? credited[0];
    const digits = isMoney(quota) ? typed.replace("$", "") : typed;
    const isValid = (isMoney(quota) ? /^\d+(\.\d+)?$/ : /^\d+$/).test(digits) && Number(digits) > 0;
    return { isValid, amount: isMoney(quota) ? digits : Number(digits), status: ruleStatus.quotas.find((it) => it.quota === quota) };
  };
  const forms = listed(credited.map((quota) => (isMoney(quota) ? "$20" : "5000")));
  ask({
    title: `Add credits for ${whom({ rule, client: shared_as ?? client })}`,
    confirm: "Add the credits",
    fields: "#credit-fields",
    setUp: (form) => write($("label span", form), `Amount, such as ${forms.replace(" and ", " or ")}`),
    effect(form) {
      const { isValid, amount, status } = read(form);
      form.amount.setCustomValidity(isValid ? "" : `Type an amount such as ${forms}.`);
      const time = status.reset_ms === null ? "for good" : "until its period ends";
      if (!isValid) return `Credits raise ${status.quota} ${time}.`;
      const raised = typeof amount === "string" ? `${Number(status.limit) + Number(amount)}` : status.limit + amount;
      return text(
        `This adds ${number(amount)} to ${status.quota}, which makes it ${number(raised)} ${time}. Credits cannot be taken back.`,
        shared_as && `All in ${shared_as} share them.`,
        !tier_from && "Its tier is unknown here, so these figures are for the base limit.",
      );
    },
    async run(form) {
      const { amount, status } = read(form);
      const purchase = form.reference.value.trim() || fallback;
      const body = { rule, client_id: id, tier: tier ?? undefined, amount: typeof amount === "string" ? `$${amount}` : amount, id: purchase };
      const { applied, quotas } = await call("credits", body);
      const { remaining } = quotas[ruleStatus.quotas.indexOf(status)] ?? quotas[0];
      const left = !ruleStatus.ban && `It has ${number(remaining)} left${status.soft ? " before overage" : ""}.`;
      return text(applied ? `Added ${number(amount)} for ${whom({ rule, client: shared_as ?? client })}.` : "Nothing was added: it has had the credits with that reference.", left);
    },
  });
}

export function askToDownload() {
  ask({
    title: "Download a month as CSV",
    confirm: "Download",
    fields: "#download-fields",
    setUp: (form) => offer(form.month, months()),
    effect: () => "The file has every client under every rule. Each account's rows cover its own billing month.",
    async run(form) {
      const name = `usage-${monthInName(form.month.value)}.csv`;
      await download({ period: form.month.value, by: ["day", "model"].filter((by) => form[by].checked).join() }, name);
      return `Downloaded ${name}.`;
    },
  });
}

export function askToDismissLoss() {
  ask({
    title: "Dismiss the report of lost data",
    confirm: "Dismiss",
    effect: () => `This ends the notice, and the metric that reports the loss, on every instance of ${instance.status.store.name}.`,
    async run() {
      await call("loss/dismiss", {});
      return "Dismissed the report of lost data, on every instance.";
    },
  });
}
