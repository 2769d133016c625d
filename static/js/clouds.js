// Draws each cloud of faint points as one shape. Plotly makes an element for each marker, which is slow.

/** Returns a polygon's corners around the origin, for a radius of 1, with y pointing up. */
const corners = (count, radius, turn = 0) =>
  Array.from({ length: count }, (_, i) => {
    const angle = (2 * Math.PI * (i + turn)) / count;
    return [radius(i) * Math.sin(angle), radius(i) * Math.cos(angle)];
  });
const OUTLINES = {
  circle: corners(8, () => 1.05),
  square: corners(4, () => Math.SQRT2, 0.5),
  "triangle-up": corners(3, () => 1.2),
  star: corners(10, (i) => (i % 2 ? 0.6 : 1.5)),
};

/** Returns Plotly shapes for the traces that have no markers. Both axes must be logarithmic. */
export function cloudShapes(figure, { xRange, yRange, width, height }) {
  return figure.data
    .filter((trace) => trace.mode === "none")
    .map(({ x, y, legendgroup, marker: { color, opacity, size, symbol } }) => {
      const isOpen = symbol.endsWith("-open");
      const outline = OUTLINES[symbol.replace("-open", "")].map(([dx, dy]) => [(dx * size) / 2, (dy * size) / 2]);
      let path = "";
      x.forEach((_, i) => {
        const left = ((Math.log10(x[i]) - xRange[0]) / (xRange[1] - xRange[0])) * width;
        const up = ((Math.log10(y[i]) - yRange[0]) / (yRange[1] - yRange[0])) * height;
        if (left < 0 || left > width || up < 0 || up > height) return;
        path += `M${outline.map(([dx, dy]) => `${Math.round((left + dx) * 4) / 4},${Math.round((up + dy) * 4) / 4}`).join("L")}Z`;
      });
      return {
        type: "path",
        name: legendgroup,
        // Never empty, because Plotly leaves a shape of this layer behind when it goes.
        path: path || "M0,0",
        // In pixels from the lower left corner, and tied to the axes so that it moves when they are dragged.
        xsizemode: "pixel",
        ysizemode: "pixel",
        xanchor: 10 ** xRange[0],
        yanchor: 10 ** yRange[0],
        layer: "between",
        opacity,
        fillcolor: isOpen ? "rgba(0,0,0,0)" : color,
        fillrule: "nonzero",
        line: { color, width: isOpen ? 1.5 : 0 },
      };
    });
}
