// Updates the page in place, so that focus, clicks and selections survive a refresh. Whatever comes from the
// server goes in as text, never as markup.

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement} */
export const $ = (selector, within = document) => within.querySelector(selector);

/** @param {Element} element */
function endsSelection(element) {
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  return !isCollapsed && (element.contains(anchorNode) || element.contains(focusNode));
}

/** @param {string} template @returns {HTMLElement} */
export const make = (template) => $(template).content.firstElementChild.cloneNode(true);

/** Sets an element's text, unless a selection starts or ends in it. @param {Element} element @param {string} text */
export function write(element, text) {
  if (element.textContent !== text && !endsSelection(element)) element.textContent = text;
}

/** Shows or hides an element. Focus in a hidden element moves to the nearest focusable ancestor. @param {HTMLElement} element @param {unknown} isShown */
export function show(element, isShown) {
  if (!isShown && element.contains(document.activeElement)) {
    element.parentElement.closest("[tabindex]")?.focus({ preventScroll: true });
  }
  element.hidden = !isShown;
}

/** An element without text is hidden. @param {HTMLElement} element @param {string} [text] */
export function writeOrHide(element, text) {
  write(element, text || "");
  show(element, text);
}

/** @param {HTMLSelectElement} select @param {[label: string, value: string][]} choices */
export function offer(select, choices) {
  const offered = [...select.options].map(({ text, value }) => [text, value]);
  if (JSON.stringify(offered) === JSON.stringify(choices)) return;
  const chosen = select.value;
  select.replaceChildren(...choices.map(([label, value]) => new Option(label, value, false, value === chosen)));
}

/** Whether somebody may be about to click or copy something in `element`. @param {Element} element */
export function isInUse(element) {
  const isPointedAt = matchMedia("(hover: hover)").matches && element.matches(":hover");
  return isPointedAt || element.contains(document.activeElement) || endsSelection(element);
}

const MAX_GONE = 10;

/** @type {WeakMap<Element, string>} */
const keys = new WeakMap();

/**
 * Gives `list` a child for each item, made from a template and kept for as long as its key is there.
 *
 * With `keepsOrder`, no child moves: new children go last, and those without an item get the class `gone`. Only if
 * those pile up are some removed.
 *
 * @template Item
 * @param {Element} list
 * @param {Item[]} items
 * @param {{template: string, key: (item: Item, at: number) => string, fill: (child: HTMLElement, item: Item) => void, keepsOrder?: boolean}} how
 */
export function drawList(list, items, { template, key, fill, keepsOrder = false }) {
  const unclaimed = new Map([...list.children].map((child) => [keys.get(child), child]));
  const wanted = [];
  items.forEach((item, at) => {
    const name = key(item, at);
    const child = unclaimed.get(name) ?? make(template);
    unclaimed.delete(name);
    keys.set(child, name);
    child.classList.remove("gone");
    fill(child, item);
    wanted.push(child);
  });
  if (keepsOrder) {
    unclaimed.forEach((child) => child.classList.add("gone"));
    [...unclaimed.values()].filter((child) => !isInUse(child)).slice(MAX_GONE).forEach((child) => child.remove());
    list.append(...wanted.filter((child) => child.parentNode !== list));
    return;
  }
  unclaimed.forEach((child) => {
    show(child, false);
    child.remove();
  });
  wanted.forEach((child, at) => list.children[at] === child || list.insertBefore(child, list.children[at] ?? null));
}
