// Keeps the page up to date, signs in and out, and chooses the view. Each part of the page has a module of its own.

import { call, instance, isSignedIn, signIn, signOut } from "./status/api.js";
import { drawFindForm, openClient } from "./status/client.js";
import { dismiss } from "./status/dialog.js";
import { $, show } from "./status/dom.js";
import { drawHealth, drawLocked, drawUnreachable } from "./status/health.js";
import "./status/lists.js";
import { drawOverloads } from "./status/overload.js";
import { poll, refreshAll } from "./status/poll.js";
import { drawRules } from "./status/rules.js";
import "./status/standouts.js";

async function refreshStatus() {
  const hadToken = isSignedIn();
  try {
    instance.status = await call("status");
  } catch (problem) {
    if (problem.code !== "unauthorized") return drawUnreachable(problem);
    if (hadToken) {
      signOut();
      drawLocked("That is not the admin token.");
    }
    return showMain(false);
  }
  [drawHealth, drawOverloads, drawRules, drawFindForm].forEach((draw) => draw(instance.status));
  if ($("main").hidden) {
    showMain(true);
    showView();
  }
}

/** @param {boolean} isShown */
function showMain(isShown) {
  ["main", "#find"].forEach((part) => show($(part), isShown));
  show($("#sign-in"), !isShown);
  show($("#sign-out"), isSignedIn());
}

/** The address's fragment names a client, or nothing for the overview. */
function showView() {
  const isOfClient = openClient(new URLSearchParams(location.hash.slice(1)));
  show($("#overview"), !isOfClient);
  show($("#client"), isOfClient);
  refreshAll();
  return isOfClient;
}

/** @type {?HTMLElement} */
let opener = null;

window.onhashchange = () => {
  if ($("main").hidden) return;
  if (!$("#overview").hidden) opener = document.activeElement;
  $("dialog").close();
  dismiss();
  if (showView()) {
    $("#identity").focus({ preventScroll: true });
    scrollTo(0, 0);
  } else {
    $("#find").reset();
    (opener?.checkVisibility() ? opener : $("#overview")).focus();
  }
};
$("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  signIn(event.target.token.value.trim());
  event.target.reset();
  await refreshStatus();
  if (!$("main").hidden) $("#find input").focus();
};
$("#sign-out").onclick = () => {
  signOut();
  location.reload();
};
document.onvisibilitychange = refreshAll;
poll($("header"), refreshStatus)();
