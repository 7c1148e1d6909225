// Keeping the page up to date. A list is replaced when something happens. An item that waits for a decision never is,
// so that nobody approves what they have not read.

import { Refused, fetchDocument, request, say } from "./server.js";

/** Milliseconds between two looks for news, and after which times such as "3m ago" are renewed without any. */
const INTERVAL = 1500;
const STALE = 30_000;

let shownSeq = Number(document.querySelector("nav")?.dataset.seq);
let shownAt = Date.now();
let wasCutOff = false;

/** Fills a file's diff or a step's output. @param {HTMLDetailsElement} details */
export async function load(details) {
  const place = /** @type {HTMLElement} */ (details.lastElementChild);
  try {
    const fresh = (await fetchDocument(details.dataset.load ?? "")).body;
    if (fresh.innerHTML === place.innerHTML) {
      return;
    }
    const old = place.firstElementChild;
    const wasAtEnd = !old || old.scrollTop + old.clientHeight >= old.scrollHeight - 4;
    const [top, hadFocus] = [old?.scrollTop ?? 0, old === document.activeElement];
    place.replaceChildren(...fresh.childNodes);
    const lines = /** @type {HTMLElement} */ (place.firstElementChild);
    lines.scrollTop = wasAtEnd ? lines.scrollHeight : top;
    if (hadFocus) {
      lines.focus({ preventScroll: true });
    }
  } catch (error) {
    place.textContent = error instanceof Error ? error.message : String(error);
  }
}

/** Replaces a list, and keeps the focus and what is open. */
export async function refresh() {
  const fresh = (await fetchDocument(location.href)).querySelector("[data-live]");
  const shown = document.querySelector("[data-live]");
  shownAt = Date.now();
  if (!fresh || !shown) {
    return;
  }
  for (const details of fresh.querySelectorAll("details")) {
    const old = document.getElementById(details.id);
    if (old instanceof HTMLDetailsElement && old.lastElementChild) {
      details.open = old.open;
      details.lastElementChild?.replaceWith(old.lastElementChild.cloneNode(true));
    }
  }
  if (fresh.innerHTML !== shown.innerHTML) {
    const focused = document.activeElement?.id ?? "";
    shown.replaceWith(fresh);
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

async function lookForNews() {
  const item = /** @type {HTMLElement | null} */ (document.querySelector("[data-item]"));
  const news = await (await request(`/news?item=${encodeURIComponent(item?.dataset.item ?? "")}`)).json();
  const count = /** @type {HTMLElement} */ (document.getElementById("waiting"));
  [count.textContent, count.hidden] = [String(news.waiting), news.waiting === 0];
  document.title = document.title.replace(/^(\(\d+\) )?/, news.waiting > 0 ? `(${news.waiting}) ` : "");

  if (item && news.digest !== item.dataset.digest && !document.querySelector("[aria-busy]")) {
    const words = news.digest ? "This has changed. Load the page again to decide." : "This no longer waits for a decision.";
    say(words, "problem");
    /** @type {HTMLElement} */ (document.getElementById("decision")).inert = true;
  }
  if (document.querySelector("[data-live]") && (news.seq !== shownSeq || Date.now() - shownAt > STALE)) {
    await refresh();
    shownSeq = news.seq;
  }
  for (const output of document.querySelectorAll("details[open] [data-running]")) {
    await load(/** @type {HTMLDetailsElement} */ (output.closest("details")));
  }
}

export async function keepUpToDate() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL));
    if (document.hidden) {
      continue;
    }
    try {
      await lookForNews();
      if (wasCutOff) {
        say("");
      }
      wasCutOff = false;
    } catch (error) {
      wasCutOff = true;
      say(`This page may be out of date. ${error instanceof Refused ? error.message : ""}`, "problem");
    }
  }
}
