// Keeps a page up to date. Every form works without it.
"use strict";

const LOOK_MILLISECONDS = 1500;
const NOTICE_MILLISECONDS = 30000;
const STOPPED =
  "The console has stopped. Nothing is lost. Start it again, and open the new address that it prints.";
const ownTitle = document.body.dataset.title;
const liveParts = [...document.querySelectorAll("[data-live]")];
const asServed = new Map(liveParts.map((part) => [part.id, part.innerHTML]));
let hasMovedOn = false;

function replace(part, fresh) {
  // What the person has ticked, opened or focused must survive the change.
  const focused = part.contains(document.activeElement) ? document.activeElement.id : "";
  const ticked = [...part.querySelectorAll("input[id]:checked")].map((box) => box.id);
  const opened = [...part.querySelectorAll("details[id][open]")].map((details) => details.id);
  asServed.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  for (const id of ticked) document.getElementById(id)?.setAttribute("checked", "");
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  if (focused) document.getElementById(focused)?.focus();
}

async function look() {
  const response = await fetch(document.body.dataset.follows || location.href);
  if (response.status === 403) throw new Error("Another console has this port now.");
  if (response.redirected) return location.replace(response.url);
  const latest = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = latest.body.dataset.alert + ownTitle;
  for (const part of liveParts) {
    const fresh = latest.getElementById(part.id);
    if (fresh && fresh.innerHTML !== asServed.get(part.id)) {
      replace(part, fresh);
      hasMovedOn ||= part.id !== "alerts";
    }
  }
  // "You have proposed it" would mislead above a run that has long since finished.
  if (hasMovedOn && performance.now() > NOTICE_MILLISECONDS) {
    document.querySelector("#notice.good")?.remove();
  }
}

async function keepLooking() {
  const stopped = document.getElementById("stopped");
  try {
    await look();
    stopped.hidden = true;
  } catch {
    stopped.hidden = false;
    stopped.textContent ||= STOPPED;
    document.title = `⚠ Console stopped · ${ownTitle}`;
  }
  setTimeout(keepLooking, pause);
}

const pause = document.getElementById("work") ? LOOK_MILLISECONDS / 3 : LOOK_MILLISECONDS;
setTimeout(keepLooking, pause);

for (const button of document.querySelectorAll("[data-print]")) {
  button.hidden = false;
  button.addEventListener("click", () => print());
}
document.getElementById("notice")?.focus();
