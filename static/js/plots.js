// Draws each .plot element from the figure that the server put inside it.
import { placeLabels } from "./labels.js";
import { logTicks } from "./ticks.js";

const NARROW_PX = 560;
const MIN_WIDTH_PX = 120;
// One tap reaches us twice: as a touch, and as the click that the browser makes of it.
const ECHO_MS = 500;
const DIMMED = 0.1;
const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  doubleClick: "reset",
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
  toImageButtonOptions: { format: "svg", filename: "paretoboard" },
};
const byTouch = matchMedia("(pointer: coarse)");
const plots = new Map();

/** Plotly takes real colours, so the theme's variables are resolved here. */
function colourResolver() {
  const known = new Map();
  return (variable) => {
    if (!known.has(variable)) {
      const probe = document.body.appendChild(document.createElement("i"));
      probe.style.color = variable;
      known.set(variable, getComputedStyle(probe).color);
      probe.remove();
    }
    return known.get(variable);
  };
}

function themedLayout(layout, element, colour) {
  const narrow = element.clientWidth < NARROW_PX;
  const axis = (own) => ({
    gridcolor: colour("var(--grid)"),
    linecolor: colour("var(--rule)"),
    showline: true,
    zeroline: false,
    automargin: false,
    ...own,
    title: { ...own.title, standoff: 8 },
  });
  return {
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: narrow ? 58 : 72, r: 8, t: 12, b: 46 },
    font: { family: getComputedStyle(element).fontFamily, size: narrow ? 11 : 13, color: colour("var(--muted)") },
    paper_bgcolor: colour("var(--surface)"),
    plot_bgcolor: colour("var(--surface)"),
    hoverlabel: {
      align: "left",
      bgcolor: colour("var(--surface)"),
      bordercolor: colour("var(--muted)"),
      font: { color: colour("var(--ink)"), size: narrow ? 9 : 13 },
    },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: colour("var(--muted)"), activecolor: colour("var(--ink)") },
    hovermode: "closest",
    // A finger on the plot should scroll the page.
    dragmode: byTouch.matches ? false : "zoom",
    showlegend: false,
  };
}

function annotations(figure, layout) {
  if (!figure.labels) return [];
  const { l, r, t, b } = layout.margin;
  return placeLabels(figure, {
    xRange: layout.xaxis.range,
    yRange: layout.yaxis.range,
    width: layout.width - l - r,
    height: layout.height - t - b,
    fontPx: layout.font.size - 1,
    fontFamily: layout.font.family,
  });
}

/** Ticks for the ranges in `layout`, on each log axis that the server gave none. */
function ticks(figure, layout) {
  const room = { xaxis: (layout.width - 70) / 56, yaxis: (layout.height - 60) / 36 };
  return Object.entries(room).flatMap(([name, most]) => {
    const { type, tickvals, tickprefix } = figure.layout[name];
    return type === "log" && !tickvals ? [[name, logTicks(layout[name].range, Math.max(2, Math.floor(most)), tickprefix)]] : [];
  });
}

async function draw(element) {
  const plot = plots.get(element);
  const colour = colourResolver();
  const figure = JSON.parse(plot.source, (key, value) => (key === "color" ? colour(value) : value));
  const layout = themedLayout(figure.layout, element, colour);
  layout.annotations = annotations(figure, layout);
  for (const [name, marks] of ticks(figure, layout)) Object.assign(layout[name], marks);
  Object.assign(plot, { figure, width: element.clientWidth, opacities: figure.data.map((trace) => trace.opacity ?? 1) });
  await Plotly.newPlot(element, figure.data, layout, { ...CONFIG, displayModeBar: byTouch.matches ? false : "hover" });

  element.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.includes("range"))) return;
    const update = { annotations: annotations(figure, element.layout) };
    for (const [name, { tickvals, ticktext }] of ticks(figure, element.layout)) {
      Object.assign(update, { [`${name}.tickvals`]: tickvals, [`${name}.ticktext`]: ticktext });
    }
    Plotly.relayout(element, update);
  });
  element.on("plotly_click", ({ points: [{ customdata: url }] }) => {
    // A finger has no hover, so its first tap shows the details and its second opens the result.
    const again = plot.tapped === url && performance.now() - plot.tappedAtMs > ECHO_MS;
    if (url && (!byTouch.matches || again)) location.assign(url);
    Object.assign(plot, { tapped: url, tappedAtMs: performance.now() });
  });
  element.dataset.drawn = "";
}

/** Fades all but one group of traces and labels. Null brings them all back. */
export function highlight(element, group) {
  const { figure, opacities } = plots.get(element);
  const fade = (other) => (group !== null && other && other !== group ? DIMMED : 1);
  Plotly.update(
    element,
    { opacity: figure.data.map((trace, i) => opacities[i] * fade(trace.legendgroup)) },
    { annotations: element.layout.annotations.map((note) => ({ ...note, opacity: fade(note.name) })) },
  );
}

const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const width = target.clientWidth;
    if (plots.has(target) && width >= MIN_WIDTH_PX && width !== plots.get(target).width) draw(target);
  }
});

/** Draws the plots that are new on the page, and lets go of those that have left it. */
export function drawPlots() {
  for (const element of [...plots.keys()].filter((known) => !known.isConnected)) {
    resizes.unobserve(element);
    plots.delete(element);
    Plotly.purge(element);
  }
  for (const element of document.querySelectorAll(".plot")) {
    if (plots.has(element)) continue;
    plots.set(element, { source: element.querySelector("script").textContent });
    draw(element);
    resizes.observe(element);
  }
}

addEventListener("themechange", () => plots.forEach((_, element) => draw(element)));
drawPlots();
