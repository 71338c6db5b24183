// Keeps the page up to date, and signs in and out. Each part of the page has a module of its own.

import { afterAction } from "./status/actions.js";
import { call, isSignedIn, signIn, signOut } from "./status/api.js";
import { drawCapacities } from "./status/capacity.js";
import { $, show } from "./status/dom.js";
import { drawHealth, drawLocked, drawUnreachable } from "./status/health.js";
import { drawMostRefused, refreshLists } from "./status/lists.js";
import { drawLookupForm, refreshLookup } from "./status/lookup.js";
import { drawRules } from "./status/rules.js";

async function refreshStatus() {
  const hadToken = isSignedIn();
  try {
    const status = await call("status");
    drawHealth(status);
    drawCapacities(status);
    drawRules(status);
    drawMostRefused(status.most_refused);
    drawLookupForm(status);
    showMain(true);
  } catch (problem) {
    if (problem.code !== "unauthorized") return drawUnreachable(problem);
    if (hadToken) {
      signOut();
      drawLocked("That is not the admin token.");
    }
    showMain(false);
  }
}

/** @param {boolean} isShown */
function showMain(isShown) {
  show($("main"), isShown);
  show($("#sign-in"), !isShown);
  show($("#sign-out"), isSignedIn());
}

/** These calls ask the store, which may be slow, so they run apart from the status refresh. */
async function refreshFromStore() {
  if (!$("main").hidden) await Promise.all([refreshLists(), refreshLookup()]);
}

/** @param {number} seconds @param {() => Promise<void>} refresh */
async function repeat(seconds, refresh) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    if (!document.hidden) await refresh();
  }
}

async function refreshAll() {
  await refreshStatus();
  await refreshFromStore();
}

$("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  signIn(event.target.token.value.trim());
  event.target.reset();
  await refreshStatus();
  if (!$("main").hidden) $("#lookup input").focus();
  await refreshFromStore();
};
$("#sign-out").onclick = () => {
  signOut();
  location.reload();
};
afterAction(refreshFromStore);
document.onvisibilitychange = () => document.hidden || refreshAll();
refreshAll();
repeat(1, refreshStatus);
repeat(2, refreshFromStore);
