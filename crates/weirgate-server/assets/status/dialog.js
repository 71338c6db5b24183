// The frame of every action: a dialog that says what will change, and then a message that says what did.

import { $, show, write } from "./dom.js";
import { sentence } from "./format.js";
import { refreshAll } from "./poll.js";

/**
 * @typedef {object} Action
 * @property {string} title
 * @property {string} confirm The label of the button that does it.
 * @property {string} [fields] The template of its fields.
 * @property {(form: HTMLFormElement) => void} [setUp]
 * @property {(form: HTMLFormElement) => string} effect What it would change, with the fields as they are now.
 * @property {(form: HTMLFormElement) => Promise<string>} run Returns what it did.
 */

const dialog = $("dialog");

/** The dialog stays open while `run` fails. @param {Action} action */
export function ask({ title, confirm, fields, setUp, effect, run }) {
  // A form remembers its fields by name, even after they are removed, so each action gets a new one.
  const form = $("form", dialog).cloneNode(true);
  $("form", dialog).replaceWith(form);
  const card = document.activeElement.closest("[tabindex]");
  form.ariaBusy = "false";
  write($("h2", dialog), title);
  write($(".primary", form), confirm);
  $(".primary", form).disabled = false;
  write($(".bad", form), "");
  $("#fields").replaceChildren(...(fields ? [$(fields).content.cloneNode(true)] : []));
  setUp?.(form);
  form.oninput = form.onchange = () => write($("#effect"), effect(form));
  form.oninput();

  // A refresh may have hidden the button that the focus would return to.
  function close() {
    if (!form.isConnected) return;
    dialog.close();
    if (!card?.contains(document.activeElement)) card?.focus({ preventScroll: true });
  }
  $("[type=button]", form).onclick = dialog.oncancel = close;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    try {
      tell(await run(form), "good");
      close();
      // The row that was acted on may go, and a list with the focus in it would hold still.
      if (document.activeElement.closest(".clients")) card?.focus({ preventScroll: true });
    } catch (problem) {
      if (form.isConnected && dialog.open) write($(".bad", form), failure(problem));
      else tell(failure(problem), "bad");
      form.ariaBusy = "false";
    }
    await refreshAll();
  };
  dismiss();
  dialog.showModal();
}

/** For an action that changes nothing, and so needs no dialog. @param {() => Promise<string>} run */
export async function report(run) {
  try {
    tell(await run(), "good");
  } catch ({ detail }) {
    tell(sentence(`that failed: ${detail}`), "bad");
  }
}

/** @param {import("./api.js").Problem} problem */
function failure({ code, detail }) {
  return sentence(code === "no_response" ? `${detail}, so the change may or may not have been made` : `that failed: ${detail}`);
}

/** @param {string} text @param {"good" | "bad" | ""} kind */
function tell(text, kind) {
  $("#done p").textContent = text;
  $("#done").className = kind;
  show($("#done button"), text);
}

export const dismiss = () => tell("", "");

$("#done button").onclick = dismiss;

// The second half of a double click, or a key that is held, would land on whatever the first has put there.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button, a, label") && halt(event), true);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && halt(event), true);

/** @param {Event} event */
function halt(event) {
  event.preventDefault();
  event.stopPropagation();
}
