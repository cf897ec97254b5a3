// Plots each pane's episode returns against the optimal value.

import { createSvg, formatCompact, formatThreeDigits } from "./dom.js";

function computeTicks(low, high, maxIntervals, minSpacing = 0) {
  const targetSpacing = Math.max((high - low) / maxIntervals, minSpacing);
  const unit = 10 ** Math.floor(Math.log10(targetSpacing));
  const spacing = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= targetSpacing);
  const firstIndex = Math.ceil(low / spacing);
  const length = Math.floor(high / spacing) - firstIndex + 1;
  return Array.from({ length }, (_, index) => (firstIndex + index) * spacing);
}

/** Return the y limits. They clip early returns, which can be 100 times lower than the rest. */
function computeYLimits(curves, optimum) {
  const sortedReturns = curves
    .map((curve) => Float64Array.from(curve, ([, value]) => value).sort())
    .filter((values) => values.length);
  const high = Math.max(optimum, ...sortedReturns.map((values) => values.at(-1)));
  const getLowerLimit = (values) =>
    Math.max(values[0], high - 2 * (high - values[Math.floor(values.length / 5)]));
  const low = Math.min(optimum, ...sortedReturns.map(getLowerLimit));
  const span = high - low > 1e-6 * Math.abs(high) ? high - low : Math.abs(high) || 1;
  return [high - 1.05 * span, high + 0.08 * span];
}

// The two curves also differ in marker shape, for users with color blindness.
function createMarker(paneIndex, x, y, size) {
  if (paneIndex === 0) return createSvg("circle", { class: "marker", cx: x, cy: y, r: 1.15 * size });
  const width = 2 * size;
  return createSvg("rect", { class: "marker", x: x - size, y: y - size, width, height: width });
}

const createText = (content, x, y, anchor, attributes) =>
  createSvg("text", { x, y, "text-anchor": anchor, ...attributes }, content);
const createLegendLabel = (content, x, y) => createText(content, x, y, "start", { class: "label" });
const createHorizontalLine = (className, x1, x2, y) =>
  createSvg("line", { class: className, x1, x2, y1: y, y2: y });

export function renderCurves(svg, frame, titles) {
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const { width, height } = svg.getBoundingClientRect();
  const left = 4.2 * rem;
  const right = width - rem;
  const top = 1.4 * rem;
  const bottom = height - 1.3 * rem;
  const legendY = 0.6 * rem;
  const xLabelY = bottom + 0.75 * rem;
  const curves = frame.panes.map((paneFrame) => paneFrame.curve);
  const [low, high] = computeYLimits(curves, frame.optimum ?? 0);
  const lastEpisode = Math.max(10, ...curves.map((curve) => curve.at(-1)?.[0] ?? 0));
  const scaleX = (episode) => left + (episode / lastEpisode) * (right - left);
  const scaleY = (value) => bottom - ((value - low) / (high - low)) * (bottom - top);

  const axes = [
    ...computeTicks(low, high, Math.max(3, (bottom - top) / (1.6 * rem))).flatMap((value) => [
      createHorizontalLine("gridline", left, right, scaleY(value)),
      createText(formatThreeDigits(value), left - 0.3 * rem, scaleY(value), "end"),
    ]),
    ...computeTicks(0, lastEpisode, 8, 1)
      .filter((episode) => scaleX(episode) < right - 5 * rem)
      .map((episode) => createText(formatCompact(episode), scaleX(episode), xLabelY, "middle")),
    createText("episodes", right, xLabelY, "end"),
    createText("return", 0, 0, "middle", {
      transform: `translate(${0.45 * rem} ${(top + bottom) / 2}) rotate(-90)`,
    }),
  ];
  const lines = curves.map((curve, paneIndex) => {
    const points = curve.map(([episode, value]) => [scaleX(episode), scaleY(value)]);
    const markers = points
      .filter((_, index) => points.length < 30 || index % 6 === 3 * paneIndex)
      .map((point) => createMarker(paneIndex, ...point, 0.22 * rem));
    const polyline = createSvg("polyline", { points });
    return createSvg("g", { class: `side-${paneIndex}` }, polyline, ...markers);
  });
  const legend = frame.panes.map(({ recent_return: recentReturn }, paneIndex) => {
    const x = left + (0.22 + 0.4 * paneIndex) * (right - left);
    const suffix = recentReturn === null ? "" : `: ${formatThreeDigits(recentReturn)} lately`;
    const label = createLegendLabel(titles[paneIndex] + suffix, x + 0.7 * rem, legendY);
    const marker = createMarker(paneIndex, x, legendY, 0.28 * rem);
    return createSvg("g", { class: `side-${paneIndex}` }, marker, label);
  });
  const optimum =
    frame.optimum === null
      ? []
      : [
          createHorizontalLine("optimum", left, right, scaleY(frame.optimum)),
          createHorizontalLine("optimum", left - 1.7 * rem, left - 0.3 * rem, legendY),
          createLegendLabel(`optimum: ${formatThreeDigits(frame.optimum)}`, left, legendY),
        ];
  // A nested <svg> clips its children.
  const clippedLines = createSvg("svg", { height: bottom }, ...lines);
  svg.replaceChildren(...axes, clippedLines, ...optimum, ...legend);
}
