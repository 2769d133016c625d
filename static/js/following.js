// Keeps the parts marked data-follow up to date. The first one's value is the wait in seconds;
// with none, nothing more will change.
const shown = new Map();
const regionsOf = (page) => [...page.querySelectorAll("[data-follow]")];
const news = document.createElement("p");
news.className = "unseen";
news.setAttribute("role", "status");

function replace(fresh) {
  const old = document.getElementById(fresh.id);
  const focusId = old.contains(document.activeElement) && document.activeElement.id;
  const scrolls = [...old.querySelectorAll(".scroll[id]")].map((box) => [box.id, box.scrollLeft]);
  old.replaceWith(fresh);
  for (const [id, left] of scrolls) document.getElementById(id)?.scrollTo(left, 0);
  if (focusId) document.getElementById(focusId)?.focus({ preventScroll: true });
  const words = fresh.querySelector("[data-announce]")?.textContent;
  if (words && words !== news.textContent) news.textContent = words;
  if (fresh.querySelector(".plot")) import("./plots.js").then((plots) => plots.drawPlots());
}

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const fresh of regionsOf(page)) {
    if (shown.get(fresh.id) === fresh.outerHTML) continue;
    shown.set(fresh.id, fresh.outerHTML);
    replace(fresh);
  }
}

async function follow() {
  const stale = Object.assign(document.createElement("p"), { className: "notice", hidden: true });
  stale.textContent = "The site does not answer, so this page may be out of date. Still trying.";
  document.querySelector("main").prepend(stale, news);
  for (const region of regionsOf(document)) shown.set(region.id, region.outerHTML);
  for (let waitS; (waitS = Number(regionsOf(document)[0]?.dataset.follow)); ) {
    await new Promise((resume) => setTimeout(resume, waitS * 1000));
    if (!document.hidden) stale.hidden = await refresh().then(() => true, () => false);
  }
}

follow();
