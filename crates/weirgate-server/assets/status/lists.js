// The accounts, bans and overrides: counted, in order, and with a filter.

import { askToEndOverride, askToLift } from "./actions.js";
import { call } from "./api.js";
import { $, make, show, write, writeOrHide } from "./dom.js";
import { count, joined, lasting, nameOf, number, planOf, sentence } from "./format.js";
import { poll } from "./poll.js";
import { clientRow, drawRows } from "./rows.js";

const FIRST_ROWS = 5;
const MORE_ROWS = 100;
const MAX_ROWS = 1000;
/** The pause in typing after which the filter applies. */
const TYPING_MS = 250;

/** How each list makes a row of an item. @type {Record<string, (item: object) => import("./rows.js").Row>} */
export const ROWS = {
  accounts: ({ name, id, tier, keys }) => ({
    ...clientRow({ client: name, id }),
    detail: joined([tier ? `tier ${tier}` : "no tier", count(keys.length, "key")]),
  }),
  bans: (ban) => ({
    ...clientRow(ban),
    detail: joined([`banned from ${ban.rule} ${lasting(ban.ttl_ms)}`, ban.dormant ? "dormant here, as this instance has no such rule" : ban.shadow && "in shadow"]),
    action: { label: "Lift…", description: `Lift the ban of ${nameOf(ban.client)}`, run: () => askToLift(ban) },
  }),
  overrides: (override) => ({
    ...clientRow(override),
    detail: joined([`${planOf(override)} in ${override.rule ?? "every rule"}, ${lasting(override.ttl_ms)}`, override.dormant && "dormant"]),
    action: { label: "End…", description: `End the override of ${nameOf(override.client)}`, run: () => askToEndOverride(override) },
  }),
};

/** @param {string} list @param {string} title @param {string} ifEmpty */
function addList(list, title, ifEmpty) {
  const section = Object.assign(make("#list"), { id: list });
  const filter = $("input", section);
  let limit = FIRST_ROWS;
  let drawnFor = "";
  let typing;
  $("#lists").append(section);
  write($("h2", section), title);
  filter.ariaLabel = `Filter the ${list}`;

  const refresh = poll(section, async (isCurrent) => {
    const text = filter.value.trim();
    try {
      const { total, items, refresh_ms } = await call("search", { list, text, limit });
      if (!isCurrent()) return;
      if (!text) write($("h2", section), total ? `${title} (${number(total)})` : title);
      show(filter, total > FIRST_ROWS || text || document.activeElement === filter);
      const cut = total > MAX_ROWS && items.length === MAX_ROWS && "Use the filter to find the others.";
      writeOrHide($(".about", section), text ? `${number(total)} found.` : total ? cut : ifEmpty);
      drawRows($(".clients", section), items.map(ROWS[list]), drawnFor !== text);
      drawnFor = text;
      show($(".more", section), total > items.length && limit < MAX_ROWS);
      return refresh_ms;
    } catch ({ detail }) {
      writeOrHide($(".about", section), sentence(`this list may be out of date, as ${detail}`));
    }
  });
  filter.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(refresh, TYPING_MS);
  };
  $(".more", section).onclick = () => {
    limit = Math.min(MAX_ROWS, limit + MORE_ROWS);
    refresh();
  };
}

addList("accounts", "Accounts", "There is none. An account gives a name to a customer's keys.");
addList("bans", "Bans", "Nobody is banned.");
addList("overrides", "Overrides", "Nobody has an override.");
