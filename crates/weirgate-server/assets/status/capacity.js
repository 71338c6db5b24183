// A card for each rule that has a capacity: how much there is, who uses it, and who is shed.

import { $, drawList, isInUse, show, write, writeOrHide } from "./dom.js";
import { count, nameOf, number } from "./format.js";
import { lookUpListed } from "./lookup.js";

const MAX_CARDS = 8;

/** @param {object} rule */
const recentlyShed = ({ capacity }) => capacity.clients.some(({ shed }) => shed);

/** @param {object} status */
export function drawCapacities({ rules }) {
  const all = rules.filter(({ capacity }) => capacity);
  const shown = all.length > MAX_CARDS ? all.sort((a, b) => recentlyShed(b) - recentlyShed(a)).slice(0, MAX_CARDS) : all;
  drawList($("#capacities"), shown, { template: "#capacity", key: ({ name }) => name, fill });
}

/** @param {HTMLElement} card @param {object} rule */
function fill(card, rule) {
  const { name, shadow, capacity } = rule;
  const { waiting, delayed, shed_over_share, shed_no_capacity, clients } = capacity;
  write($(".rule", card), name);
  show($("h2 .tag", card), shadow);
  write($(".size", card), size(capacity));
  write($(".use", card), use(capacity));

  const shed = shed_over_share + shed_no_capacity;
  const now = shadow ? "" : `${waiting ? `${count(waiting, "request")} waiting` : "Nothing is waiting"}. `;
  const past = shadow ? ["would have waited", "would have been shed"] : ["delayed", "shed"];
  write($(".queue", card), `${now}So far, ${number(delayed)} ${past[0]} and ${number(shed)} ${past[1]}.`);
  $(".queue", card).classList.toggle("bad", waiting > 0);

  const others = 1 - clients.reduce((sum, { share }) => sum + share, 0);
  writeOrHide($(".others", card), clients.length && others >= 0.05 && `Other clients have ${percent(others)}.`);
  show($("table", card), clients.length);
  drawList($("tbody", card), clients, {
    template: "#capacity-row",
    key: ({ id }) => id,
    fill: (row, client) => fillRow(row, client, name),
    keepsOrder: isInUse($("tbody", card)),
  });
}

/** @param {HTMLElement} row @param {object} client @param {string} rule */
function fillRow(row, client, rule) {
  write($(".client", row), nameOf(client.client));
  $(".client", row).onclick = () => lookUpListed({ ...client, rule });
  $("meter", row).value = client.share;
  write($(".share", row), percent(client.share));
  write($(".waiting", row), number(client.waiting));
  write($(".shed", row), number(client.shed));
  $(".shed", row).classList.toggle("bad", client.shed > 0);
}

/** @param {number} share */
const percent = (share) => (share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`);

/** @param {object} capacity */
function size({ capacity, limit }) {
  if (capacity !== "auto") return capacity;
  return limit === null ? "Not reached yet" : `${number(limit)} at once`;
}

/** @param {object} capacity */
function use({ capacity, limit, used, in_flight }) {
  if (capacity.includes("/")) return `This instance has lately used ${percent(used / limit)}.`;
  const running = `${count(in_flight, "request")} in progress.`;
  if (capacity !== "auto") return running;
  return `${limit === null ? "An overload will show it." : "Found in the last overload."} ${running}`;
}
