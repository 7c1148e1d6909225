// What the page's forms do. Each names its action in `data-action`.

import { keepUpToDate, load, refresh } from "./live.js";
import { answer, create } from "./passkeys.js";
import { Refused, post, say, sayAfterLoading, sayWhatWasLeft } from "./server.js";

/** @type {Record<string, (fields: URLSearchParams, form: HTMLFormElement) => Promise<void>>} */
const actions = {
  async enrol(fields) {
    fields.set("token", location.hash.slice(1));
    const { options } = await post("/enrol/challenge", fields);
    fields.set("credential", JSON.stringify(await create(options)));
    await post("/enrol", fields);
    sayAfterLoading("The passkey is added, and you are signed in.", "notice", "/");
  },

  async "sign-in"(fields) {
    fields.set("response", JSON.stringify(await answer(await post("/sign-in/challenge", fields))));
    await post("/sign-in", fields);
    location.reload();
  },

  async "sign-out"(fields) {
    sayAfterLoading((await post("/sign-out", fields)).message, "notice", "/");
  },

  async stop(fields, form) {
    if (!form.dataset.question || confirm(form.dataset.question)) {
      const { message } = await post("/stop", fields);
      await refresh();
      say(message);
    }
  },

  async decide(fields, form) {
    if (fields.get("action") === "grant" && hasUnseenNarrowing()) {
      throw new Error('You have changed what to grant. Press "Show it narrowed", and read it first.');
    }
    if (fileTicks().every((tick) => tick.checked)) {
      fields.delete("only");
    } else {
      fields.set("part", "on");
    }
    const response = JSON.stringify(await answer(await post("/decide/challenge", fields)));
    say("Carrying it out…");
    const { message } = await post("/decide", new URLSearchParams({ response, narrowing: fields.get("narrowing") ?? "" }));
    sayAfterLoading(message, "notice", form.dataset.then);
  },
};

function fileTicks() {
  return [.../** @type {NodeListOf<HTMLInputElement>} */ (document.querySelectorAll("input[name=only]"))];
}

/** Whether the form that narrows a job differs from what the review above it was made for. */
function hasUnseenNarrowing() {
  /** @type {NodeListOf<HTMLInputElement>} */
  const fields = document.querySelectorAll("#narrowing-form :is(input, textarea)");
  return [...fields].some((field) => field.value !== field.defaultValue || field.checked !== field.defaultChecked);
}

/** @param {unknown} error */
function report(error) {
  if (error instanceof Refused && error.status === 409) {
    sayAfterLoading(error.message, "problem");
  } else if (error instanceof DOMException && error.name === "InvalidStateError") {
    say("This device has a passkey for you already. Go to the start page, and sign in with it.", "problem");
  } else if (error instanceof DOMException) {
    say(`The passkey was not used, so nothing was done (${error.name}).`, "problem");
  } else {
    say(error instanceof Error ? error.message : String(error), "problem");
  }
}

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  const action = actions[form.dataset.action ?? ""];
  if (!action) {
    return;
  }
  event.preventDefault();
  if (form.ariaBusy) {
    return;
  }
  const fields = new URLSearchParams([...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]));
  form.ariaBusy = "true";
  say("");
  await action(fields, form).catch(report);
  form.ariaBusy = null;
});

document.addEventListener("change", (event) => {
  const all = document.getElementById("all-files");
  if (!(all instanceof HTMLInputElement)) {
    return;
  }
  if (event.target === all) {
    fileTicks().forEach((tick) => (tick.checked = all.checked));
  }
  all.checked = fileTicks().every((tick) => tick.checked);
});

// The event does not bubble.
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (target instanceof HTMLDetailsElement && target.open && target.dataset.load) {
      load(target);
    }
  },
  true,
);

document.getElementById("message")?.addEventListener("click", () => say(""));
for (const details of document.querySelectorAll("details[open][data-load]")) {
  load(/** @type {HTMLDetailsElement} */ (details));
}
sayWhatWasLeft();
if (document.querySelector("nav")) {
  keepUpToDate();
}
document.body.dataset.ready = "";
