// Chooses round ticks for a log axis, as many as fit. Plotly's own show bare digits between the decades.

// Each set lists the ticks within one decade, from the sparsest set to the densest.
const MANTISSA_SETS = [[1], [1, 3], [1, 2, 5], [1, 1.5, 2, 3, 5, 7]];
const formatTick = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 6 }).format;

function ticksInRange(mantissas, [low, high]) {
  const values = [];
  for (let decade = Math.floor(low); decade <= high; decade++) values.push(...mantissas.map((mantissa) => mantissa * 10 ** decade));
  return values.filter((value) => Math.log10(value) >= low && Math.log10(value) <= high);
}

/** Returns evenly spaced ticks, since a log axis is nearly linear within a fraction of a decade. */
function evenSteps([low, high], maxTicks) {
  const [from, to] = [10 ** low, 10 ** high];
  const wanted = (to - from) / maxTicks;
  const step = [1, 2, 5, 10].map((mantissa) => mantissa * 10 ** Math.floor(Math.log10(wanted))).find((size) => size >= wanted);
  return Array.from({ length: maxTicks + 1 }, (_, i) => (Math.ceil(from / step) + i) * step).filter((value) => value <= to);
}

/** Returns Plotly's `tickvals` and `ticktext` for an axis. `range` holds logarithms. */
export function logTicks(range, maxTicks, prefix) {
  const fitting = MANTISSA_SETS.map((mantissas) => ticksInRange(mantissas, range)).findLast((values) => values.length <= maxTicks);
  const decades = ticksInRange([1], range);
  let tickvals = fitting ?? decades.filter((_, i) => i % Math.ceil(decades.length / maxTicks) === 0);
  if (tickvals.length < 3 && range[1] - range[0] < 1) tickvals = evenSteps(range, Math.min(maxTicks, 6));
  return { tickvals, ticktext: tickvals.map((value) => prefix + formatTick(value)) };
}
