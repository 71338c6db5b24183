// The rules whose capacity has run out: who has it, and who is shed.

import { $, drawList, write, writeOrHide } from "./dom.js";
import { count, joined, number, percent } from "./format.js";
import { clientRow, drawRows } from "./rows.js";

const MAX_CARDS = 4;
/** A card stays for this long, so that it does not flicker with the queue. */
const LINGER_MS = 15_000;

/** When each rule was last seen to be short. @type {Map<string, number>} */
const lastShort = new Map();

/** @param {object} capacity */
export const isShedding = ({ clients }) => clients.some(({ shed }) => shed);

/** @param {object} status */
export function drawOverloads({ rules }) {
  const short = rules.filter(({ name, capacity }) => {
    if (capacity?.waiting || (capacity && isShedding(capacity))) lastShort.set(name, Date.now());
    return capacity && Date.now() - lastShort.get(name) < LINGER_MS;
  });
  short.sort((a, b) => isShedding(b.capacity) - isShedding(a.capacity));
  drawList($("#overloads"), short.slice(0, MAX_CARDS), { template: "#overload", key: ({ name }) => name, fill });
}

/** @param {HTMLElement} card @param {object} rule */
function fill(card, rule) {
  const { name, shadow, capacity } = rule;
  const state = isShedding(capacity) ? "shedding requests" : "delaying requests";
  write($("h2", card), `${name} ${shadow ? "would be" : capacity.waiting || isShedding(capacity) ? "is" : "has just been"} ${state}`);
  card.classList.toggle("shedding", isShedding(capacity) && !shadow);
  write($(".about", card), `${capacityOf(rule)}${shadow ? " It is a shadow rule, so all pass." : ` ${count(capacity.waiting, "request")} waiting.`}`);

  const clients = [...capacity.clients].sort((a, b) => b.shed - a.shed || b.share - a.share);
  const row = (client) => ({
    ...clientRow({ ...client, rule: name }),
    figure: client.shed ? `${number(client.shed)} shed` : "not shed",
    level: client.shed ? "out" : "",
    share: client.share,
    detail: joined([`${percent(client.share)} of recent use`, client.waiting && `${number(client.waiting)} waiting`]),
  });
  drawRows($(".clients", card), clients.map(row));
  const others = 1 - clients.reduce((sum, { share }) => sum + share, 0);
  writeOrHide($(".others", card), others >= 0.05 && others < 1 && `Other clients have ${percent(others)} of the use.`);
}

/** A rule's capacity, and what it has done on this instance. @param {object} rule */
export function capacityOf({ shadow, capacity: { capacity, limit, used, in_flight, delayed, shed_over_share, shed_no_capacity } }) {
  const found = limit === null ? "not reached yet" : `${number(limit)} at once, as found`;
  const use = capacity.includes("/") ? `${percent(used / limit)} used` : `${number(in_flight)} in progress`;
  const past = `${number(delayed)} ${shadow ? "would have been " : ""}delayed and ${number(shed_over_share + shed_no_capacity)} shed`;
  return `Capacity: ${capacity === "auto" ? found : capacity}, ${use}. So far, ${past}.`;
}
