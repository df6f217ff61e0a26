// Every page works without this file. It adds live figures, select-all and the "/" key.
"use strict";

const REFRESH_MS = 5000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

async function refresh() {
  const response = await fetch(location.href, {
    headers: { "X-Refresh": "1" },
    signal: AbortSignal.timeout(15000),
  });
  if (response.redirected) return location.reload(); // the sign-in has ended
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of all("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next || next.isEqualNode(part) || getSelection().containsNode(part, true) && String(getSelection())) continue;
    const focused = all("a, button", part).indexOf(document.activeElement);
    const label = document.activeElement.textContent;
    part.replaceWith(next);
    // Keep the focus only if the label is the same. Otherwise a key meant for "Pause" could press "Resume".
    const same = all("a, button", next)[focused];
    if (same?.textContent === label) same.focus({ preventScroll: true });
  }
  // A case's form is never refreshed, so that it keeps the version that the operator saw. Warn instead.
  const seen = document.querySelector("[data-seen]");
  if (seen && seen.dataset.seen !== fresh.querySelector("[data-seen]")?.dataset.seen) {
    document.getElementById("moved").hidden = false;
  }
}

async function keepFresh() {
  if (!document.hidden) {
    const stale = document.getElementById("stale");
    await refresh().then(() => (stale.hidden = true), () => (stale.hidden = false));
  }
  setTimeout(keepFresh, REFRESH_MS);
}
if (document.querySelector("main [data-live]")) setTimeout(keepFresh, REFRESH_MS);

const tickAll = document.getElementById("tick-all");
if (tickAll) {
  const ticks = all("input[name=cases]");
  const count = () => {
    const ticked = ticks.filter((tick) => tick.checked).length;
    tickAll.checked = ticked === ticks.length;
    tickAll.indeterminate = ticked > 0 && ticked < ticks.length;
    document.getElementById("ticked").textContent = `${ticked} ticked`;
  };
  tickAll.hidden = false;
  tickAll.closest("table").addEventListener("change", (event) => {
    if (event.target === tickAll) ticks.forEach((tick) => (tick.checked = tickAll.checked));
    document.querySelector("input[name=scope][value=ticked]").checked = true;
    count();
  });
  addEventListener("pageshow", count);
}

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox], [type=radio]), textarea, select");
  if (event.key === "/" && !typing && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});
