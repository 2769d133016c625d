// Updates the home page in place. The URL holds all state, and the server renders it.
import { drawPlots, highlight, redraw } from "./plots.js";

// These belong to one model, and would hide another's results.
const TIED_TO_MODEL = ["shape", "scenario", "suite", "mlperf_scenario", "hardware", "runtime", "precision", "batch", "variant", "min_top1"];
let pending = null;
let shownQuery = location.search;

function formUrl(form, changedName) {
  const query = new URLSearchParams();
  for (const { name, value, type, checked, dataset } of form.elements) {
    const isSet = name && value !== "" && value !== dataset.default && (type !== "checkbox" || checked);
    if (isSet && !(changedName === "model" && TIED_TO_MODEL.includes(name))) query.append(name, value);
  }
  return `${location.pathname}?${query}`;
}

/** Returns a function that gives the new content the old one's focus, menus and scrolling. */
function rememberPlace(isTurningPage) {
  const { id: focusId, type, value } = document.activeElement;
  const openIds = [...document.querySelectorAll("details[id][open]")].map((menu) => menu.id);
  const scrolls = [...document.querySelectorAll("[data-keep-scroll]")].map((box) => [box.id, box.scrollLeft, box.scrollTop]);
  return () => {
    for (const id of openIds) document.getElementById(id)?.setAttribute("open", "");
    for (const [id, left, top] of scrolls) document.getElementById(id)?.scrollTo(left, isTurningPage ? 0 : top);
    // At the first and the last page, the link that was followed is gone.
    const focused = document.getElementById(focusId) ?? (isTurningPage ? document.getElementById("points") : null);
    focused?.focus({ preventScroll: true });
    if (focused && type === "number") {
      // Someone may have tabbed on and begun to type. Setting it anew puts the caret at the end.
      focused.value = "";
      focused.value = value;
    }
  };
}

/** Replaces everything in `root` but `kept` and its ancestors, by what lies around `fresh`. */
function replaceAround(root, kept, fresh) {
  for (; kept !== root; kept = kept.parentNode, fresh = fresh.parentNode) {
    for (const node of [...kept.parentNode.childNodes]) if (node !== kept) node.remove();
    const nodes = [...fresh.parentNode.childNodes];
    kept.before(...nodes.slice(0, nodes.indexOf(fresh)));
    kept.after(...nodes.slice(nodes.indexOf(fresh) + 1));
  }
}

const nextPaint = () => new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));

async function show(url, { addToHistory, isTurningPage = false }) {
  pending?.abort();
  const request = (pending = new AbortController());
  const live = document.getElementById("live");
  live.setAttribute("aria-busy", "true");
  try {
    const response = await fetch(url, { signal: request.signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) throw new Error(response.statusText);
    const [plot, freshPlot] = [document, page].map((each) => each.getElementById("pareto"));
    live.removeAttribute("aria-busy");
    if (plot && freshPlot) {
      // The plot is what people are looking at, so it does not wait for the table to be laid out.
      redraw(plot, freshPlot);
      await nextPaint();
      request.signal.throwIfAborted();
    }
    const restorePlace = rememberPlace(isTurningPage);
    if (plot && freshPlot) replaceAround(live, plot, freshPlot);
    else live.replaceWith(page.getElementById("live"));
    document.title = page.title;
    if (addToHistory) history.pushState(null, "", url);
    shownQuery = location.search;
    restorePlace();
    drawPlots();
    document.getElementById("announcer").textContent = document.getElementById("headline").textContent;
  } catch {
    // A full load shows the server's own explanation.
    if (!request.signal.aborted) location.assign(url);
  }
}

function submit(event) {
  const form = event.target.closest("#controls");
  if (!form) return;
  event.preventDefault();
  if (form.reportValidity()) show(formUrl(form, event.target.name), { addToHistory: true });
}

function showHighlight(button) {
  const chosen = button ?? document.querySelector("[data-highlight][aria-pressed=true]");
  highlight(document.getElementById("pareto"), chosen?.dataset.highlight ?? null);
}

document.addEventListener("change", submit);
document.addEventListener("submit", submit);
addEventListener("popstate", () => location.search === shownQuery || show(location.href, { addToHistory: false }));

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
  const link = event.target.closest("a[data-live]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    show(link.href, { addToHistory: true, isTurningPage: !!link.closest(".pages") });
  }
  const pressed = event.target.closest("[data-highlight]");
  if (pressed) {
    for (const button of document.querySelectorAll("[data-highlight]")) {
      button.setAttribute("aria-pressed", button === pressed && button.getAttribute("aria-pressed") === "false");
    }
    showHighlight(null);
  }
});

for (const name of ["pointerover", "pointerout"]) {
  document.addEventListener(name, ({ target, pointerType }) => {
    if (pointerType === "mouse" && target.matches("[data-highlight]")) showHighlight(name === "pointerover" ? target : null);
  });
}

document.addEventListener("keydown", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});
