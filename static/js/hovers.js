// The chart's hover texts. They come with the figure, or for a crowded one, when they are wanted.

const WAITING = "Fetching the details…";
const FAILED = "The details could not be fetched.<br>The point’s own page has them.";
const CHANGED = "The chart has changed.<br>Reload the page to see how.";

/** Gives each trace that has addresses its texts. */
export function addHovers({ data, hovers }, otherwise = WAITING) {
  for (const trace of data.filter(({ meta }) => meta !== undefined)) {
    trace.hovertext = hovers ? trace.customdata.map((url) => hovers[trace.meta]?.[url] ?? CHANGED) : otherwise;
  }
}

/** Never rejects: the hovers themselves tell of a failure. */
export async function fetchHovers(figure) {
  try {
    const response = await fetch(figure.hoversUrl);
    if (response.ok) figure.hovers = await response.json();
  } catch {
    // The site does not answer.
  }
  addHovers(figure, FAILED);
}
