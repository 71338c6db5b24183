// One client's month in the usage record, by day and by model.

import { call, download } from "./api.js";
import { report } from "./dialog.js";
import { $, drawList, offer, show, write } from "./dom.js";
import { count, dollars, joined, monthInName, months, number, sentence } from "./format.js";
import { poll } from "./poll.js";

/** @typedef {{name: string, requests: number, units: number, dollars: number}} Sum */

const DAY_MS = 86_400_000;
const PAUSE_MS = 5000;

const section = $("#usage");
const [ruleChoice, monthChoice] = section.querySelectorAll("select");
let clientName = "";

/** @param {{rule: string, id: string}[]} counters The client under each rule that records usage. @param {string} name */
export function showUsageOf(counters, name) {
  const before = section.hidden ? null : ruleChoice.value;
  clientName = name;
  offer(ruleChoice, counters.map(({ rule, id }) => [rule, JSON.stringify({ rule, id })]));
  show(ruleChoice, counters.length > 1);
  show(section, counters.length);
  if (ruleChoice.value !== before) refresh();
}

export function clearUsage() {
  show(section, false);
  ruleChoice.replaceChildren();
  monthChoice.value = "";
  drawOnly("");
}

/** @returns {Record<string, string>} */
const query = () => ({ ...JSON.parse(ruleChoice.value), period: monthChoice.value, by: "day,model" });

const refresh = poll(section, async (isCurrent) => {
  const [items, asked] = [[], query()];
  try {
    for (let after = ""; after !== null; ) {
      const page = await call(`usage?${new URLSearchParams({ ...asked, after })}`);
      items.push(...page.items);
      after = page.next;
    }
    if (isCurrent()) draw(items);
  } catch ({ detail }) {
    if (isCurrent()) drawOnly(sentence(`the usage record cannot be read, as ${detail}`));
  }
  return PAUSE_MS;
});

/** @param {string} text */
function drawOnly(text) {
  write($(".total", section), text);
  show($(".columns", section), false);
}

/** @param {object[]} items @param {(item: object) => string} nameOf @returns {Sum[]} */
function sums(items, nameOf) {
  const all = new Map();
  for (const item of items) {
    const name = nameOf(item);
    if (!all.has(name)) all.set(name, { name, requests: 0, units: 0, dollars: 0 });
    for (const measure of ["requests", "units", "dollars"]) all.get(name)[measure] += Number(item[measure] ?? 0);
  }
  return [...all.values()];
}

/** @param {object[]} items */
function draw(items) {
  if (!items.length) return drawOnly("Nothing is recorded in this month.");
  const [total] = sums(items, () => "");
  const has = { dollars: items.some((item) => "dollars" in item), units: items.some((item) => item.units !== item.requests) };
  const measure = has.dollars ? "dollars" : has.units ? "units" : "requests";
  write($(".total", section), joined([has.dollars && dollars(total.dollars), has.units && count(total.units, "unit"), count(total.requests, "request")]));
  show($(".columns", section), true);

  const days = sums(items, ({ day }) => day).sort((a, b) => a.name.localeCompare(b.name));
  drawChart(days, measure);
  drawTable($("#by-day"), days, has);
  drawTable($("#by-model"), sums(items, ({ model }) => model ?? "(none)").sort((a, b) => b[measure] - a[measure]), has);
  show($("#by-model"), items.some(({ model }) => model));
}

/** @param {Sum[]} days @param {keyof Sum} measure */
function drawChart(days, measure) {
  const first = Date.parse(days[0].name);
  const place = ({ name }) => (Date.parse(name) - first) / DAY_MS;
  const monthLater = new Date(first).setUTCMonth(new Date(first).getUTCMonth() + 1);
  const width = Math.max((monthLater - first) / DAY_MS, place(days.at(-1)) + 1);
  const peak = days.reduce((most, day) => (day[measure] > most[measure] ? day : most));
  const label = (time) => new Date(time).toLocaleString("en", { month: "short", day: "numeric", timeZone: "UTC" });
  const amount = measure === "dollars" ? dollars(peak.dollars) : count(peak[measure], measure.slice(0, -1));
  write($(".peak", section), `most on ${label(Date.parse(peak.name))}: ${amount}`);
  write($(".first", section), label(first));
  write($(".last", section), label(first + (width - 1) * DAY_MS));
  const height = (day) => Math.max(1, (100 * day[measure]) / peak[measure] || 0);
  $("svg", section).setAttribute("viewBox", `0 0 ${width} 100`);
  $("path", section).setAttribute("d", days.map((day) => `M${place(day)} 100v${-height(day)}h.85v${height(day)}z`).join(""));
}

/** @param {HTMLElement} part @param {Sum[]} rows @param {{units: boolean, dollars: boolean}} has */
function drawTable(part, rows, has) {
  drawList($("tbody", part), rows, {
    template: "#usage-row",
    key: ({ name }) => name,
    fill: (row, sum) => [sum.name, number(sum.requests), number(sum.units), dollars(sum.dollars)].forEach((text, at) => write(row.cells[at], text)),
  });
  for (const [measure, isShown] of Object.entries(has)) part.querySelectorAll(`.${measure}`).forEach((cell) => show(cell, isShown));
}

offer(monthChoice, months());
ruleChoice.onchange = monthChoice.onchange = refresh;
$("button", section).onclick = () =>
  report(async () => {
    const name = `usage-${clientName.replace(/[^\p{L}\p{N}.]+/gu, "-")}-${monthInName(monthChoice.value)}.csv`;
    await download(query(), name);
    return `Downloaded ${name}, with a row for each day and model.`;
  });
