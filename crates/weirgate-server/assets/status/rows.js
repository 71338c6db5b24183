// The rows that every list is made of.

import { $, drawList, isInUse, show, write, writeOrHide } from "./dom.js";
import { joined, nameOf, number, percent, when } from "./format.js";

/**
 * @typedef {object} Row
 * @property {string} key What makes it the same row after a refresh.
 * @property {string} name
 * @property {string} [href]
 * @property {string} [figure]
 * @property {number} [share] The length of its bar, from 0 to 1.
 * @property {"near" | "out" | ""} [level]
 * @property {string} [detail]
 * @property {{label: string, description: string, run: () => void}} [action]
 */

/** The usage record sums the clients past its cap under this id. */
const OTHERS = /^0+$/;

/** The start of a row that leads to a client. @param {{client: string, id: string, rule?: ?string}} item */
export function clientRow({ client, id, rule }) {
  const href = OTHERS.test(id) ? undefined : `#${new URLSearchParams({ id, ...(rule && { rule }) })}`;
  return { key: `${id} ${rule}`, name: nameOf(client), href };
}

/** A quota's text, with a bucket's burst. @param {object} quota */
export const quotaName = ({ quota, soft, limit, burst }) => (soft || burst === limit ? quota : `${quota} burst ${number(burst)}`);

/** How much of a quota is used. A ban hides what remains, and when it renews. @param {object} quota @param {boolean} [isBanned] */
export function fullness({ used, remaining, limit, burst, soft, reset_ms, quota }, isBanned) {
  const size = Number(soft ? limit : burst);
  const share = size ? used / size : 1;
  const isOut = burst !== null && Number(used) >= Number(burst);
  const left = soft && share >= 1 ? "in overage" : `${number(remaining)} left`;
  const renewal = reset_ms > 0 && !quota.endsWith("at once") && `renews ${when(reset_ms)}`;
  return {
    share: Math.min(1, share),
    level: isOut ? "out" : share >= 0.8 ? "near" : "",
    figure: isOut ? "used up" : percent(share),
    detail: joined([`${number(used)} used`, ...(isBanned ? [] : [!isOut && left, renewal])], ", "),
  };
}

/** A list holds still while someone is in it, unless it `isNew`. @param {HTMLElement} list @param {Row[]} rows @param {boolean} [isNew] */
export function drawRows(list, rows, isNew) {
  drawList(list, rows, { template: "#row", key: ({ key }) => key, fill, keepsOrder: !isNew && isInUse(list) });
}

/** @param {HTMLElement} item @param {Row} row */
function fill(item, { name, href, figure, share, level, detail, action }) {
  const [link, button] = [$(".name", item), $("button", item)];
  write(link, name);
  if (href && link.getAttribute("href") !== href) link.href = href;
  link.style.color = href ? "" : "inherit";
  item.className = level ?? "";
  writeOrHide($(".figure", item), figure);
  show($(".meter", item), share !== undefined);
  $(".meter i", item).style.width = `${100 * (share ?? 0)}%`;
  writeOrHide($(".detail", item), detail);
  writeOrHide(button, action?.label);
  button.ariaLabel = action?.description;
  button.onclick = () => item.classList.contains("gone") || action.run();
}
