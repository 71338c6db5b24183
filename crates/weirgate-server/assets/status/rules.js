// A card with a chart for each rule.

import { $, drawList, isInUse, show, write, writeOrHide } from "./dom.js";
import { number, withoutStore } from "./format.js";
import { capacityOf } from "./overload.js";

const SERIES = ["allowed", "refused", "shadow_refused", "unavailable"];
const SECONDS = 120;
const MAX_CARDS = 24;

const filter = $("#filter input");

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {object} status */
export function drawRules(status) {
  const { rules, exemptions, denials, envoy } = status;
  const wanted = filter.value.trim().toLowerCase();
  const found = rules.filter((rule) => rule.name.toLowerCase().includes(wanted));
  const busiest = new Set([...found].sort((a, b) => b.refused - a.refused || b.allowed - a.allowed).slice(0, MAX_CARDS));
  drawList($("#rules"), found.filter((rule) => busiest.has(rule)), {
    template: "#rule",
    key: (rule) => rule.name,
    fill: (card, rule) => fill(card, rule, status),
    keepsOrder: found.length > MAX_CARDS && isInUse($("#rules")),
  });
  filter.oninput = () => drawRules(status);
  show($("#filter"), rules.length > MAX_CARDS || filter.value || document.activeElement === filter);

  const cut = found.length > MAX_CARDS && `The busiest ${MAX_CARDS} of ${number(found.length)} are shown. `;
  const matching = wanted && `${number(found.length)} of ${number(rules.length)} match. `;
  write($("#more"), `${cut || matching}The counts are this instance's, since it started.`);
  const exemption = ({ name, requests }) => (envoy ? `No limit on ${name}.` : `Exempt by ${name}: ${requests}.`);
  const denial = ({ name, requests, denied }) => `Denied by ${name}: ${requests}; ${number(denied)} so far.`;
  writeOrHide($("#exemptions"), exemptions.map(exemption).join(" "));
  writeOrHide($("#denials"), denials.map(denial).join(" "));
}

/** @param {HTMLElement} card @param {object} rule @param {object} status */
function fill(card, rule, status) {
  write($("h3", card), rule.name);
  write($(".about", card), rule.name.endsWith(`:${rule.requests}`) ? rule.limit : `${rule.requests}: ${rule.limit}`);
  writeOrHide($(".capacity", card), rule.capacity && capacityOf(rule));
  writeOrHide($(".failing", card), status.store.error && `For now, ${withoutStore(rule, status)}.`);

  const peak = Math.max(0, ...rule.per_second.map(sum));
  const height = Math.max(peak, 1);
  const first = SECONDS - rule.per_second.length;
  write($(".peak", card), peak ? `peak ${number(peak)} a second` : "no recent requests");
  $("svg", card).setAttribute("viewBox", `0 0 ${SECONDS} ${height}`);
  SERIES.forEach((series, at) => {
    const bar = (counts, second) => `M${first + second} ${height - sum(counts.slice(0, at))}v${-counts[at]}h.85v${counts[at]}z`;
    $(`path.${series}`, card).setAttribute("d", rule.per_second.map(bar).join(""));
    const isShown = rule[series] || ["allowed", rule.shadow ? "shadow_refused" : "refused"].includes(series);
    writeOrHide($(`.legend .${series}`, card), isShown && `${number(rule[series])} ${series.replace("_", "-")}`);
  });
}
