// Refreshes the parts of the page that are in view.

const PAUSE_MS = 2000;

/** @type {(() => Promise<void>)[]} */
const all = [];

/**
 * Calls `refresh` over and over while `part` is shown. Returns a function that does so at once.
 * @param {HTMLElement} part
 * @param {(isCurrent: () => boolean) => Promise<number | void>} refresh It may return how long to pause. `isCurrent`
 * turns false once a later call has begun, whose result an earlier one must not overwrite.
 */
export function poll(part, refresh) {
  let timer;
  let calls = 0;
  async function now() {
    const own = ++calls;
    clearTimeout(timer);
    let pause;
    try {
      if (!document.hidden && part.checkVisibility()) pause = await refresh(() => own === calls);
    } finally {
      if (own === calls) timer = setTimeout(now, pause || PAUSE_MS);
    }
  }
  all.push(now);
  return now;
}

export const refreshAll = () => Promise.all(all.map((now) => now()));
