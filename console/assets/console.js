// Keeps a page fresh and adds keys. Every page works without it.
"use strict";

const pollEvery = 2000;
const byID = (id) => document.getElementById(id);
const typing = (element) => element.matches("input, textarea, select");

// An XMLHttpRequest parses the page itself, so no script here turns text into markup.
function load(address) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", address);
    request.responseType = "document";
    request.overrideMimeType("text/html"); // or an empty answer is parsed as broken XML
    request.timeout = 15000;
    request.onloadend = () => resolve(request);
    request.send();
  });
}

// The page as it was last served, before the person opened or typed anything.
let served = byID("main").cloneNode(true);

// A page is never replaced under a person who is deciding or has typed: they
// could approve what they had not read, or lose their words.
function held(main) {
  return "deciding" in main.dataset || byID("fold")?.open || [...main.querySelectorAll("form textarea")].some(written);
}

// While the decision is the same, only the parts round the form are replaced.
function update(page) {
  const main = byID("main"), next = page.getElementById("main");
  const parts = (root) => [...root.querySelectorAll("[data-part]")];
  const same = next.dataset.decision === main.dataset.decision;
  const stale = parts(next).map((part, i) => !same || !part.isEqualNode(parts(served)[i]));
  if (!same && held(main)) {
    byID("changed").hidden = false;
    delete main.dataset.poll;
    return;
  }
  if (parts(main).some((part, i) => stale[i] && selected(part))) {
    byID("behind").hidden = false;
    return;
  }
  const focused = document.activeElement.id, buttons = main.querySelector(".choices"), top = buttons?.getBoundingClientRect().top;
  served = next.cloneNode(true);
  document.title = page.title;
  if (same) {
    const fresh = parts(next);
    parts(main).forEach((part, i) => stale[i] && part.replaceWith(fresh[i]));
    main.dataset.poll = next.dataset.poll;
    if (buttons && buttons.getBoundingClientRect().top !== top) buttons.replaceWith(buttons.cloneNode(true)); // which arms them anew
  } else {
    if (!byID("typed").hidden) next.querySelector("#typed").replaceWith(byID("typed"));
    main.replaceWith(next);
    restore();
  }
  if (focused) byID(focused)?.focus({ preventScroll: true });
}

function selected(part) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(part);
}

async function poll() {
  const address = byID("main").dataset.poll;
  if (!address) return;
  const { status, response } = await load(address);
  // After a redirect to a sign-in page the status is 200 too.
  const news = status === 200 && response?.getElementById("main")?.dataset.poll;
  byID("offline").hidden = Boolean(news) || status === 204;
  byID("behind").hidden = true;
  if (news) update(response);
  timer = setTimeout(wake, document.hidden ? 15 * pollEvery : pollEvery);
}

function wake() {
  clearTimeout(timer);
  timer = undefined;
  poll();
}

let timer = setTimeout(wake, pollEvery / 4);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && timer !== undefined) wake();
});

// What was typed stays in this tab until the history shows that it was stored. A
// post can be lost where the console never sees it: to a sign-in page, or to the network.
const written = (field) => field.name === "args" ? field.value !== field.defaultValue || "edited" in field.dataset : field.value !== "";

// sent returns the forms that were sent from this page, oldest first, and forgets them.
function sent() {
  const key = "execlayer:" + byID("main").dataset.owner;
  try {
    const forms = JSON.parse(sessionStorage.getItem(key));
    sessionStorage.removeItem(key);
    return Array.isArray(forms) ? forms : [];
  } catch { return []; }
}

function keep(form) {
  const { owner, round, checking } = byID("main").dataset;
  const fields = [...form.querySelectorAll("textarea")].filter(written).map((field) => [field.name, field.value]);
  const unchecked = checking === undefined ? [] : sent(); // an edit that may yet be turned back
  try {
    sessionStorage.setItem("execlayer:" + owner, JSON.stringify([...unchecked, { at: Number(form.elements.at.value), round, fields }]));
  } catch { /* with storage full or turned off, the console's own copy has to do */ }
}

function restore() {
  const { owner, round, stored, checking } = byID("main").dataset;
  if (!owner || checking !== undefined) return;
  const forms = sent(), texts = new Map();
  for (const form of forms) {
    const refused = form === forms.at(-1) && byID("problem");
    if (form.at < Number(stored) && !refused) continue;
    for (const [name, text] of form.fields) {
      // In the form of a later round, Submit would send an amount that was meant for an earlier request.
      const field = form.round === round && byID("act")?.elements[name] || document.querySelector(`#typed [data-for=${name}]`);
      texts.set(field, [...texts.get(field) ?? [], text]);
    }
  }
  for (const [field, lines] of texts) {
    field.value = lines.join("\n");
    for (let box = field; box; box = box.parentElement) {
      box.hidden = false;
      if (box.matches("details")) box.open = true;
    }
  }
}

restore();
// A page that answers a post would send it again when reloaded.
if ("posted" in byID("main").dataset) history.replaceState(null, "", byID("back")?.href ?? location.href);

// While one post is on its way, another would only race it.
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sentAt < 5000) return event.preventDefault();
  sentAt = event.timeStamp;
  keep(event.target);
});
addEventListener("pageshow", () => { sentAt = -Infinity; });

// No key changes anything: an action always takes its own button.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  if (typing(event.target) || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = [...document.querySelectorAll("a.row[href]")];
  const at = rows.indexOf(document.activeElement);
  switch (event.key) {
    case "/": byID("q")?.focus(); break;
    case "j": rows[at + 1]?.focus(); break;
    case "k": rows[at - 1]?.focus(); break;
    case "i": location.assign("?view=inbox"); break;
    default: return;
  }
  event.preventDefault();
});
