// The most refused clients, the bans and the overrides. Each client leads to its look-up.

import { endOverride, lift } from "./actions.js";
import { call } from "./api.js";
import { $, drawList, isInUse, show, write, writeOrHide } from "./dom.js";
import { lookUpListed } from "./lookup.js";
import { duration, nameOf, number, planOf, sentence } from "./format.js";

/** @typedef {{rule: ?string, id: string, client: string, dormant?: boolean}} Listed */

const FIRST_ROWS = 10;
const MORE_ROWS = 50;

/** @param {object[]} clients */
export function drawMostRefused(clients) {
  drawRows($("#most-refused"), clients, "#refused-row", "Nobody has been refused.", (row, { refused, shadow }) => {
    show($(".tag", row), shadow);
    write($(".number", row), shadow ? `would be ${number(refused)}` : number(refused));
  });
}

const refreshBans = storedList("bans", "Nobody is banned.", (row, ban) => {
  writeOrHide($(".tag", row), ban.dormant ? "dormant" : ban.shadow && "shadow");
  write($(".detail", row), ban.ttl_ms === null ? "never" : `in ${duration(ban.ttl_ms)}`);
  setEnd(row, "Lift", `Lift the ban of ${nameOf(ban.client)}`, () => lift(ban));
});

const refreshOverrides = storedList("overrides", "Nobody has an override.", (row, override) => {
  writeOrHide($(".tag", row), override.dormant && "dormant");
  write($(".detail", row), planOf(override) + (override.ttl_ms === null ? "" : `, for ${duration(override.ttl_ms)}`));
  setEnd(row, "End", `End the override of ${nameOf(override.client)}`, () => endOverride(override));
});

export async function refreshLists() {
  await Promise.all([refreshBans(), refreshOverrides()]);
}

/**
 * Sets up the list of bans or overrides, and returns the function that refreshes it.
 * @param {string} route @param {string} ifEmpty @param {(row: HTMLElement, item: object) => void} fill
 */
function storedList(route, ifEmpty, fill) {
  const section = $(`#${route}`);
  let rows = FIRST_ROWS;
  let latestCall = 0;
  async function refresh() {
    const own = ++latestCall;
    try {
      const items = await fetchMoreThan(rows, route);
      if (own !== latestCall) return;
      drawRows(section, items.slice(0, rows), "#listed-row", ifEmpty, fill);
      show($(".more", section), items.length > rows);
    } catch ({ detail }) {
      writeOrHide($("p", section), sentence(`this list may be out of date, as ${detail}`));
    }
  }
  $(".more", section).onclick = () => {
    rows += MORE_ROWS;
    refresh();
  };
  return refresh;
}

/** Fetches more than `count` items, or all if there are fewer. @param {number} count @param {string} route @returns {Promise<Listed[]>} */
async function fetchMoreThan(count, route) {
  const items = [];
  let after = "";
  while (after !== null && items.length <= count) {
    const page = await call(`${route}?${new URLSearchParams({ after })}`);
    items.push(...page.items);
    after = page.next;
  }
  return items;
}

/**
 * @param {HTMLElement} section @param {Listed[]} items @param {string} template @param {string} ifEmpty
 * @param {(row: HTMLElement, item: object) => void} fill
 */
function drawRows(section, items, template, ifEmpty, fill) {
  const body = $("tbody", section);
  drawList(body, items, {
    template,
    key: ({ rule, id }) => `${id} ${rule}`,
    keepsOrder: isInUse(body),
    fill(row, item) {
      write($(".client", row), nameOf(item.client));
      write($(".rule", row), item.rule ?? "every rule");
      $(".client", row).onclick = () => lookUpListed(item);
      fill(row, item);
    },
  });
  show($("table", section), body.children.length);
  writeOrHide($("p", section), !body.children.length && ifEmpty);
}

/** @param {HTMLElement} row @param {string} label @param {string} description @param {() => void} end */
function setEnd(row, label, description, end) {
  const button = $(".end", row);
  write(button, label);
  button.ariaLabel = description;
  button.onclick = () => row.classList.contains("gone") || end();
}
