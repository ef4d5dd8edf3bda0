// Keeps an open page current, and says so plainly when it cannot.
// It fetches the same page again, and replaces the parts marked data-live. The form is not among them.
"use strict";

const RENEW_MS = 10_000;
const OVERDUE_MS = 30_000; // with no answer for this long, the page says so
const PATIENCE_MS = 120_000;
const STOPS = "a[href], summary, [tabindex]";

let clockAhead = Date.now() / 1000 - document.body.dataset.now; // of the browser, against the daemon's
let dueAt = Date.now() + RENEW_MS;
let askedAt = null;

function duration(seconds) {
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  if (seconds >= 86400) return `${Math.floor(seconds / 86400)}d${two((seconds % 86400) / 3600)}h`;
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)}h${two((seconds % 3600) / 60)}m`;
  return seconds >= 60 ? `${Math.floor(seconds / 60)}m${two(seconds % 60)}s` : `${seconds}s`;
}

function countAges() {
  const now = Math.floor(Date.now() / 1000 - clockAhead);
  for (const age of document.querySelectorAll("[data-since]")) {
    const text = duration(Math.max(0, now - age.dataset.since));
    if (age.textContent !== text) age.textContent = text;
  }
}

function showAnswering(isAnswering, trouble = "jobtail does not answer.") {
  document.getElementById("trouble").textContent = trouble;
  document.getElementById("unanswered").hidden = isAnswering;
  document.body.classList.toggle("unanswered", !isAnswering);
}

// The keyboard's place, the lists that were opened and how far they were scrolled all carry over.
function replace(part, fresh) {
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const like = (root) => [...root.querySelectorAll(STOPS)].filter((stop) => stop.href === focused.href);
  const place = focused && like(part).indexOf(focused);
  const scrolled = [...part.querySelectorAll(".long, pre")].map((box) => box.scrollTop);
  const opened = [...part.querySelectorAll("details[open]")].map((details) => details.id);
  const stop = focused && [...part.querySelectorAll(STOPS)].indexOf(focused);
  part.replaceChildren(...fresh.childNodes);
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  part.querySelectorAll(".long, pre").forEach((box, at) => (box.scrollTop = scrolled[at] ?? 0));
  if (focused) (like(part)[place] ?? part.querySelectorAll(STOPS)[stop])?.focus({ preventScroll: true });
}

async function renew() {
  askedAt = Date.now();
  let trouble;
  try {
    // An address that holds a password cannot be fetched, but the browser sends the password anyway.
    const address = location.origin + location.pathname + location.search;
    const reply = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (reply.status === 401) trouble = "jobtail no longer accepts your password. Reload the page to sign in again.";
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!page.body.dataset.now) throw new Error("not a page of jobtail's");
    clockAhead = Date.now() / 1000 - page.body.dataset.now;
    // While someone is copying text, only the warnings change, and the page keeps the time that it has.
    const isCopying = !getSelection().isCollapsed && getSelection().containsNode(document.getElementById("content"), true);
    for (const part of document.querySelectorAll(isCopying ? "#notices" : "[data-live]")) {
      replace(part, page.getElementById(part.id));
    }
    showAnswering(true);
  } catch {
    showAnswering(false, trouble);
  }
  dueAt = Date.now() + Math.max(RENEW_MS, Date.now() - askedAt);
  askedAt = null;
}

function tick() {
  if (document.hidden) return;
  countAges();
  if (askedAt === null && Date.now() >= dueAt) renew();
  if (askedAt !== null && Date.now() - askedAt > OVERDUE_MS) showAnswering(false);
}

// The lasting address has no empty filters, and has a moment in place of an age such as "2h".
history.replaceState(null, "", document.querySelector("link[rel=canonical]").href + location.hash);
document.addEventListener("visibilitychange", tick);
setInterval(tick, 1000);
