// Adds hover texts to a figure. They come with it, except that a crowded chart fetches them on demand.

const LOADING_TEXT = "Fetching the details…";
const FAILED_TEXT = "The details could not be fetched.<br>The point’s own page has them.";
const CHANGED_TEXT = "The chart has changed.<br>Reload the page to see how.";

// A hover may take this much of the plot's width, at this many pixels for each letter.
const WIDTH_SHARE = 0.92;
const LETTER_PX = 7;
const MAX_LETTERS = 64;

/** Returns a function that breaks lines at spaces, or inside a long word. An escape such as &amp; is one letter. */
function makeLineWrapper(plotWidthPx) {
  const letters = Math.min(MAX_LETTERS, Math.floor((plotWidthPx * WIDTH_SHARE) / LETTER_PX));
  const letter = "(?:&\\w+;|[^&])";
  const pieces = new RegExp(`(?! )(?:${letter}{1,${letters}}(?= |$)|${letter}{1,${letters}})`, "gu");
  return (text) =>
    text
      .split("<br>")
      .flatMap((line) => (line.length <= letters ? line : line.match(pieces)))
      .join("<br>");
}

/** Gives each of the chart's traces its hover texts, and wraps all hover texts to the plot's width. */
export function addHovers({ data, hovers }, plotWidthPx, placeholder = LOADING_TEXT) {
  const wrap = makeLineWrapper(plotWidthPx);
  for (const trace of data) {
    if (trace.meta !== undefined) {
      trace.hovertext = hovers ? trace.customdata.map((url) => wrap(hovers[trace.meta]?.[url] ?? CHANGED_TEXT)) : placeholder;
    } else if (Array.isArray(trace.hovertext)) {
      trace.hovertext = trace.hovertext.map(wrap);
    }
  }
}

/** Fetches the figure's hover texts. It never rejects, because the texts themselves report a failure. */
export async function fetchHovers(figure, plotWidthPx) {
  try {
    const response = await fetch(figure.hoversUrl);
    if (response.ok) figure.hovers = await response.json();
  } catch {
    // The site does not answer, so the placeholder below is shown.
  }
  addHovers(figure, plotWidthPx, FAILED_TEXT);
}
