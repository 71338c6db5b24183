// Finding a client, and its view: who it is, and how it stands under each rule.

import { askForTier } from "./actions.js";
import { call, instance } from "./api.js";
import { $, drawList, show, write, writeOrHide } from "./dom.js";
import { count, joined, nameOf, number, sentence } from "./format.js";
import { ROWS } from "./lists.js";
import { poll } from "./poll.js";
import { drawRows } from "./rows.js";
import { drawRuleCard, isRefusing, shedOf } from "./rule-card.js";
import { clearUsage, showUsageOf } from "./usage.js";
import { isOwnRecord, remarks, verdict } from "./verdict.js";

/** @typedef {import("./rule-card.js").RuleStatus} RuleStatus */

const MAX_MATCHES = 10;
const ADDRESS = /^(\d+(\.\d+){3}|\[?[\da-f]*:[\da-f.]*:[\da-f:.]*\]?)([/:]\d+)?$/i;

/** What has been searched for. It may be a secret, so the page's address has only its index. @type {string[]} */
const searches = [];

/**
 * `prominent` has the rules that have been worth showing. They stay in view afterwards, as after a reset.
 * @type {{question: object, text?: string, prominent: Set<string>, showsAll?: boolean, matches?: object[]}}
 */
let current;

/** @param {{rule: string, id: string}} ruleStatus */
const keyOf = ({ rule, id }) => `${id} ${rule}`;

/** @param {object} status */
export function drawFindForm({ envoy }) {
  write($("#find span"), envoy ? "Find a value, or a descriptor such as route=login,user=alice" : "Find an account, address or key");
}

/** Returns whether the parameters name a client. @param {URLSearchParams} parameters */
export function openClient(parameters) {
  const [id, rule, text] = [parameters.get("id"), parameters.get("rule") ?? undefined, searches[parameters.get("search")]];
  if (!id && !text) return false;
  current = { question: id ? { id, rule } : { key: valuesIn(text) }, text, prominent: new Set() };
  drawOnly("Looking it up…", "soft");
  show($("#matches"), false);
  return true;
}

/** A key of several parts takes a value for each: addresses, and texts between commas. @param {string} text */
function valuesIn(text) {
  if (instance.status.envoy || instance.status.rules.every(({ key }) => key.length < 2)) return [text];
  const words = text.split(/([\s,]+)/);
  const others = words.filter((word) => !ADDRESS.test(word)).join("").split(",").map((value) => value.trim());
  return [...others.filter(Boolean), ...words.filter((word) => ADDRESS.test(word))];
}

const refresh = poll($("#client"), async (isCurrent) => {
  const view = current;
  const [result, matches] = await Promise.all([
    call("lookup", view.question).catch((problem) => ({ problem })),
    view.text ? (view.matches ?? search(view.text)) : [],
  ]);
  if (!isCurrent()) return;
  const [isFirst, found] = [!view.matches, result.rules ?? []];
  view.matches = matches;
  const others = matches.filter(({ item }) => item.id !== result.account?.id && !found.some((it) => it.id === item.id && it.recorded));
  const isKnown = result.account || found.some(isOwnRecord);
  const isOne = others.length && others.every(({ item }) => item.id === others[0].item.id);
  if (isFirst && !isKnown && isOne) return location.replace(others[0].row.href);

  drawMatches(others, isKnown);
  if (result.problem) drawOnly(sentence(result.problem.detail), "bad");
  else draw(result);
  if (others.length && !isKnown && (result.problem || !view.showsAll)) show($("#identity"), false);
});

/** The accounts, bans and overrides that a text may mean. @param {string} text */
async function search(text) {
  const found = Object.entries(ROWS).map(async ([list, rowOf]) => {
    const { items, total } = await call("search", { list, text, limit: MAX_MATCHES }).catch(() => ({ items: [] }));
    return items.map((item) => ({ item, isCut: total > items.length, row: { ...rowOf(item), key: `${list} ${keyOf(item)}`, action: undefined } }));
  });
  return (await Promise.all(found)).flat();
}

/** @param {object[]} matches @param {unknown} isKnown */
function drawMatches(matches, isKnown) {
  show($("#matches"), matches.length);
  const more = matches.some(({ isCut }) => isCut) ? " Type more to narrow it down." : "";
  write($("#matches h2"), `${isKnown ? "It also matches these." : "It matches these."}${more}`);
  drawRows($("#matches .clients"), matches.map(({ row }) => row), true);
}

/** @param {object} result */
function draw(result) {
  const { prominent, showsAll, question, text } = current;
  const { account } = result;
  const isAddress = text ? ADDRESS.test(text) : result.rules.some(({ id, key }) => id === question.id && key);
  // A rule that counts by something else has nothing to do with an address, unless it has counted that.
  const rules = result.rules.filter((it) => it.recorded || it.kind !== "client" || !isAddress || (it.key && !it.lacking) || prominent.has(keyOf(it)));
  const matters = (it) => (isRefusing(it) && it.kind !== "everyone") || shedOf(it) || isOwnRecord(it) || (account && it.records_usage && it.id === account.id);
  rules.filter(matters).forEach((it) => prominent.add(keyOf(it)));
  if (question.rule) prominent.add(keyOf(question));
  const shown = rules.filter((it) => showsAll || prominent.has(keyOf(it))).sort((a, b) => Boolean(a.lacking) - Boolean(b.lacking));

  const own = rules.find(({ id }) => id === question.id) ?? (isAddress ? undefined : rules.find(isOwnRecord));
  const name = account?.name ?? (own ? nameOf(own.client) : isAddress ? text : text ? "This key" : `#${question.id.slice(0, 8)}`);
  show($("#identity"), true);
  write($("#identity h2"), name);
  writeOrHide($("#identity .about"), account ? describe(account) : name.includes("#") && "A key may be a secret, so only its digest is shown.");
  const tiered = account ? rules.filter(({ id, known_tiers }) => id === account.id && known_tiers.length) : [];
  show($("#change-tier"), tiered.length);
  $("#change-tier").onclick = () => askForTier(account, tiered);
  write($("#verdict"), verdict({ ...result, rules }, name));
  $("#verdict").className = "";
  writeOrHide($("#remarks"), remarks(result).join("\n"));

  drawCards(shown, rules);
  const others = new Set(rules.filter((it) => !shown.includes(it)).map(({ rule }) => rule)).size;
  const why = rules.some(({ degraded }) => degraded) ? "that cannot be read" : "with nothing of its own";
  writeOrHide($("#show-all"), others && `Show ${count(others, "more rule")} ${why}`);
  showUsageOf(shown.filter(({ records_usage, shared_as }) => records_usage && !shared_as), name);
}

/** @param {object} account */
const describe = ({ tier, keys, billing_day }) =>
  joined(["Account", tier ? `tier ${tier}` : "no tier", count(keys.length, "key"), billing_day && `its months start on day ${number(billing_day)}`]);

/** @param {RuleStatus[]} shown @param {RuleStatus[]} all */
function drawCards(shown, all) {
  drawList($("#rule-cards"), shown, { template: "#rule-card", key: keyOf, fill: (card, it) => drawRuleCard(card, it, all) });
}

/** @param {string} text @param {"soft" | "bad"} kind */
function drawOnly(text, kind) {
  show($("#identity"), true);
  write($("#identity h2"), "");
  write($("#verdict"), text);
  $("#verdict").className = kind;
  ["#identity .about", "#change-tier", "#remarks", "#show-all"].forEach((part) => show($(part), false));
  drawCards([], []);
  clearUsage();
}

$("#find").onsubmit = (event) => {
  event.preventDefault();
  location.hash = `search=${searches.push(event.target.text.value.trim()) - 1}`;
};
$("#show-all").onclick = () => {
  current.showsAll = true;
  $("#identity").hidden = false;
  $("#identity").focus({ preventScroll: true });
  refresh();
};
