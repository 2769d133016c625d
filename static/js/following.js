// Polls the page, and replaces each part marked data-follow when it changes. The first part's value
// is the number of seconds between polls. Polling stops once that value is empty.
const shownHtmlById = new Map();
const regionsOf = (page) => [...page.querySelectorAll("[data-follow]")];
const announcer = document.createElement("p");
announcer.className = "unseen";
announcer.setAttribute("role", "status");

/** Swaps in a new part, and keeps the old one's focus and scroll positions. */
function replaceRegion(fresh) {
  const old = document.getElementById(fresh.id);
  const focusId = old.contains(document.activeElement) && document.activeElement.id;
  const scrolls = [...old.querySelectorAll(".scroll[id]")].map((box) => [box.id, box.scrollLeft]);
  old.replaceWith(fresh);
  for (const [id, left] of scrolls) document.getElementById(id)?.scrollTo(left, 0);
  if (focusId) document.getElementById(focusId)?.focus({ preventScroll: true });
  const announcement = fresh.querySelector("[data-announce]")?.textContent;
  if (announcement && announcement !== announcer.textContent) announcer.textContent = announcement;
  if (fresh.querySelector(".plot")) import("./plots.js").then((plots) => plots.drawPlots());
}

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const fresh of regionsOf(page)) {
    if (shownHtmlById.get(fresh.id) === fresh.outerHTML) continue;
    shownHtmlById.set(fresh.id, fresh.outerHTML);
    replaceRegion(fresh);
  }
}

async function poll() {
  const offlineNotice = Object.assign(document.createElement("p"), { className: "notice", hidden: true });
  offlineNotice.textContent = "The site does not answer, so this page may be out of date. Still trying.";
  document.querySelector("main").prepend(offlineNotice, announcer);
  for (const region of regionsOf(document)) shownHtmlById.set(region.id, region.outerHTML);
  for (let waitS; (waitS = Number(regionsOf(document)[0]?.dataset.follow)); ) {
    await new Promise((resume) => setTimeout(resume, waitS * 1000));
    if (!document.hidden) offlineNotice.hidden = await refresh().then(() => true, () => false);
  }
}

poll();
