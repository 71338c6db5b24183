// Who uses the most, and who is near a quota.

import { askToDownload } from "./actions.js";
import { call, instance } from "./api.js";
import { $, offer, show, write, writeOrHide } from "./dom.js";
import { count, duration, joined, number, percent, sentence } from "./format.js";
import { poll } from "./poll.js";
import { clientRow, drawRows, fullness, quotaName } from "./rows.js";

/** @typedef {{about: string, rows: import("./rows.js").Row[]}} Ranking */

const FIRST_ROWS = 6;

const [heaviest, nearQuota] = [$("#heaviest"), $("#near-quota")];
const choice = $("select", heaviest);
/** The sections that show all their rows. @type {Set<HTMLElement>} */
const expanded = new Set();
/** What `/v1/clients` has last said. @type {object} */
let clients;
/** Until someone chooses a ranking, the page shows the first that has anything in it. */
let isChosen = false;

poll($("#overview"), async (isCurrent) => {
  try {
    const result = await call("clients");
    if (!isCurrent()) return;
    clients = result;
    draw();
  } catch ({ detail }) {
    [heaviest, nearQuota].forEach((section) => write($(".about", section), sentence(`this list may be out of date, as ${detail}`)));
  }
});

/** @param {boolean} [isNew] */
function draw(isNew) {
  const recording = instance.status.rules.filter(({ records_usage }) => records_usage);
  const ofMonth = recording.map(({ name }) => [recording.length > 1 ? `This month: ${name}` : "This month", `month ${name}`]);
  offer(choice, [...ofMonth, [`Last ${clients.recent_minutes} minutes`, "recent"], ["Most refused", "refused"]]);
  const withUse = ofMonth.find(([, value]) => clients.month?.rules.some(({ rule }) => value === `month ${rule}`));
  const before = choice.value;
  if (!isChosen) choice.value = withUse?.[1] ?? "recent";
  show($("#download"), recording.length);
  const ranking = { recent, refused: mostRefused }[choice.value] ?? (() => month(choice.value.slice("month ".length)));
  drawSection(heaviest, ranking(), (rows) => rows.slice(0, FIRST_ROWS), isNew || choice.value !== before);
  drawSection(nearQuota, near(), firstOfEachLevel, isNew);
}

/** @param {HTMLElement} section @param {Ranking} ranking @param {(rows: object[]) => object[]} first @param {boolean} [isNew] */
function drawSection(section, { about, rows }, first, isNew) {
  write($(".about", section), about);
  drawRows($(".clients", section), expanded.has(section) ? rows : first(rows), isNew);
  writeOrHide($(".more", section), rows.length > FIRST_ROWS && (expanded.has(section) ? "Show fewer" : `Show ${rows.length - FIRST_ROWS} more`));
}

/** Those that are about to run out must not hide all that have. @param {object[]} rows */
function firstOfEachLevel(rows) {
  const out = rows.filter(({ level }) => level === "out");
  const left = rows.filter((row) => !out.includes(row)).slice(0, FIRST_ROWS - Math.min(2, out.length));
  return [...left, ...out].slice(0, FIRST_ROWS);
}

/** @returns {Ranking} */
function recent() {
  const all = ({ allowed, refused }) => allowed + refused;
  const rows = clients.busiest.map((client) => ({
    ...clientRow(client),
    key: client.id + client.client,
    figure: count(all(client), "request"),
    share: all(client) / all(clients.busiest[0]),
    detail: client.refused ? `${number(client.refused)} refused by ${client.rule}` : "",
  }));
  const isIdle = instance.status.rules.every(({ per_second }) => !per_second.length);
  const none = isIdle ? "No client has sent a request lately." : "No client stands out from the others.";
  return { rows, about: rows.length ? "Requests to this instance." : none };
}

/** @returns {Ranking} */
function mostRefused() {
  const all = instance.status.most_refused;
  const rows = all.map((client) => ({
    ...clientRow(client),
    figure: `${number(client.refused)} ${client.shadow ? "would be " : ""}refused`,
    share: client.refused / all[0].refused,
    detail: `by ${client.rule}`,
  }));
  return { rows, about: rows.length ? "By this instance, since it started." : "Nobody has been refused." };
}

/** @param {string} rule @returns {Ranking} */
function month(rule) {
  const { as_of, error, rules } = clients.month ?? {};
  const total = rules?.find((it) => it.rule === rule);
  const failure = error && sentence(`the usage record cannot be read, as ${error}`);
  if (!total) return { rows: [], about: failure || (as_of ? "Nothing has been used this month." : "Adding up the month…") };
  const measure = total.dollars !== null ? "dollars" : total.units === total.requests ? "requests" : "units";
  const amount = (use) => (measure === "dollars" ? number(use.dollars ?? "0") : count(use[measure], measure.slice(0, -1)));
  const rows = total.heaviest.map((client) => ({
    ...clientRow(client),
    figure: amount(client),
    share: client[measure] / total.heaviest[0][measure] || 0,
    detail: joined([`${percent(client[measure] / total[measure] || 0)} of all`, measure !== "requests" && count(client.requests, "request")]),
  }));
  const age = Date.now() - Date.parse(as_of);
  return { rows, about: joined([`${amount(total)} from ${count(total.clients, "client")}${age > 20_000 ? `, as of ${duration(age)} ago` : ""}.`, failure], " ") };
}

/** @returns {Ranking} */
function near() {
  const rows = clients.near_quota.map((quota) => {
    const use = fullness(quota);
    return { ...clientRow(quota), ...use, detail: `${quotaName(quota)} in ${quota.rule}${quota.shadow ? " (shadow)" : ""}: ${use.detail}` };
  });
  if (instance.status.store.error && !rows.length) return { rows, about: "Unknown, as the store is failing." };
  return { rows, about: rows.length ? "They have used 80% or more. Those with some left come first." : "Nobody has used 80% of a quota." };
}

choice.onchange = () => {
  isChosen = true;
  draw(true);
};
$("#download").onclick = askToDownload;
for (const section of [heaviest, nearQuota]) {
  $(".more", section).onclick = () => {
    if (!expanded.delete(section)) expanded.add(section);
    draw(true);
  };
}
