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

// A page is never replaced under a person who is deciding or has typed: they
// could approve what they had not read, or lose their words.
function held(main, next) {
  return "deciding" in main.dataset || "refused" in main.dataset ||
    "ref" in main.dataset && "deciding" in next.dataset || // one button would take another's place
    [...main.querySelectorAll("textarea")].some((field) => field.value || field === document.activeElement);
}

function update(main, page) {
  const next = page.getElementById("main");
  if (held(main, next)) {
    byID("changed").hidden = next.dataset.ref === main.dataset.ref;
    main.dataset.poll = next.dataset.poll;
    if (!byID("changed").hidden) delete main.dataset.poll;
  } else if (!next.isEqualNode(main) && getSelection().isCollapsed) {
    const focused = document.activeElement.id;
    document.title = page.title;
    main.replaceWith(next);
    if (focused) byID(focused)?.focus({ preventScroll: true });
  }
}

async function poll() {
  const main = byID("main");
  if (!main.dataset.poll) return;
  const { status, response } = await load(main.dataset.poll);
  // After a redirect to a sign-in page the status is 200 too.
  const news = status === 200 && response?.getElementById("main")?.dataset.poll;
  byID("offline").hidden = Boolean(news) || status === 204;
  if (news) update(main, response);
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

// A second click would be told "this has changed" about the first.
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sentAt < 1000) event.preventDefault();
  else sentAt = event.timeStamp;
});

// No key changes anything: an action always takes its own button.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  if (typing(event.target) || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = [...document.querySelectorAll("a.row")];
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
