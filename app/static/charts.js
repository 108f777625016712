// Draws the chart specifications that `app/charts/blocks.py` builds.

import { createElement } from "./common.js";

const MARGIN = { top: 8, right: 14, bottom: 36 };
const DASH_PATTERNS = { dashed: "7 5", dotted: "1 5" };
const HIGHLIGHT_COLOR = "#e0218a";
let clipPathCount = 0;

const resizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (!target.isConnected) resizeObserver.unobserve(target);
    else if (target.drawnWidth !== target.clientWidth) drawChart(target, target.chart);
  }
});

/** Draw `chart` in the element `plot`, and again whenever its width changes. */
export function drawChart(plot, chart) {
  if (!plot.chart) resizeObserver.observe(plot);
  plot.chart = chart;
  plot.drawnWidth = plot.clientWidth;
  if (plot.drawnWidth) (chart.type === "heatmap" ? drawHeatmap : drawLineChart)(plot, chart);
}

function createSvgElement(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Return about `count` round numbers that cover `low` to `high`. */
function computeTicks(low, high, count, minStep = 0) {
  if (high - low <= 1e-12 * Math.abs(high))
    [low, high] = [low - (Math.abs(low) / 10 || 1), high + (Math.abs(high) / 10 || 1)];
  const roughStep = Math.max((high - low) / count, minStep);
  const power = 10 ** Math.floor(Math.log10(roughStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= roughStep * 0.999);
  const first = Math.floor(low / step + 1e-9);
  return Array.from(
    { length: Math.ceil(high / step - 1e-9) - first + 1 },
    (_, index) => (first + index) * step,
  );
}

const compactFormat = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 6,
});
const fractionFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

function formatTick(value) {
  return compactFormat.format(value).replace("-", "−").replace("K", "k");
}

function formatValue(value) {
  return (Math.abs(value) >= 1e4 ? integerFormat : fractionFormat).format(value).replace("-", "−");
}

function drawLineChart(plot, chart) {
  const [width, height] = [plot.drawnWidth, plot.clientHeight];
  const values = chart.series
    .flatMap((series) => [...series.y, ...(series.low ?? [])])
    .concat(chart.yIncludes);
  const yTicks = computeTicks(
    Math.min(...values),
    Math.max(...values),
    6,
    chart.hasIntegerY ? 1 : 0,
  );
  const left = 26 + 6.5 * Math.max(...yTicks.map((tick) => formatTick(tick).length));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const transformX = chart.isLogX ? Math.log : (x) => x;
  const [xLow, xHigh] = chart.xRange.map(transformX);
  const scaleX = (x) => left + ((transformX(x) - xLow) / (xHigh - xLow)) * (right - left);
  const scaleY = (y) =>
    bottom - ((y - yTicks[0]) / (yTicks.at(-1) - yTicks[0])) * (bottom - MARGIN.top);
  const createText = (text, x, y, anchor, attributes = {}) =>
    createSvgElement("text", { x, y, "text-anchor": anchor, ...attributes }, text);
  const createVerticalLine = (x, className) =>
    createSvgElement("line", { class: className, x1: x, x2: x, y1: MARGIN.top, y2: bottom });

  const svg = createSvgElement("svg", { width, height, "aria-hidden": true });
  for (const tick of yTicks) {
    const y = scaleY(tick);
    svg.append(
      createSvgElement("line", { class: "grid-line", x1: left, x2: right, y1: y, y2: y }),
      createText(formatTick(tick), left - 6, y + 4, "end"),
    );
  }
  let previousX = -Infinity;
  for (const tick of chart.xTicks ?? computeTicks(...chart.xRange, (right - left) / 45, 1)) {
    const x = scaleX(tick);
    if (x < left - 1 || x > right + 1 || x < previousX + 26) continue;
    svg.append(createText(formatTick(tick), (previousX = x), bottom + 15, "middle"));
  }
  svg.append(
    createText(chart.xTitle, (left + right) / 2, height - 4, "middle"),
    createText(chart.yTitle, -(MARGIN.top + bottom) / 2, 11, "middle", {
      transform: "rotate(-90)",
    }),
    ...chart.xMarkers.map((x) => createVerticalLine(scaleX(x), "marker-line")),
  );
  // The first series is drawn last, on top of the others.
  const seriesElements = chart.series.map((series) => drawSeries(series, scaleX, scaleY)).reverse();
  const seriesGroup = createSvgElement("g", {}, ...seriesElements);
  svg.append(seriesGroup);
  plot.replaceChildren(svg);

  const getPointerX = (event) => event.clientX - plot.getBoundingClientRect().left;
  attachTooltip(plot, (event) =>
    describeNearestPoints(chart, (x) => Math.abs(scaleX(x) - getPointerX(event))),
  );
  if (!chart.hasCursor) return;

  const clipRectangle = createSvgElement("rect", { height, width });
  const clipPath = createSvgElement("clipPath", { id: `played-${++clipPathCount}` }, clipRectangle);
  const cursor = createVerticalLine(0, "cursor-line");
  const playedGroup = seriesGroup.cloneNode(true);
  playedGroup.setAttribute("clip-path", `url(#${clipPath.id})`);
  seriesGroup.setAttribute("opacity", 0.35);
  svg.append(clipPath, cursor, playedGroup);
  plot.moveCursor = (round) => {
    plot.cursorRound = round;
    clipRectangle.setAttribute("width", round < chart.xRange[1] ? scaleX(round) : width);
    cursor.setAttribute("transform", `translate(${scaleX(round)})`);
  };
  plot.moveCursor(plot.cursorRound ?? chart.xRange[1]);
  plot.classList.add("seekable");
  plot.onclick = (event) => {
    const round = Math.round(
      xLow + ((getPointerX(event) - left) / (right - left)) * (xHigh - xLow),
    );
    plot.dispatchEvent(new CustomEvent("seek", { detail: round, bubbles: true }));
  };
}

function drawSeries({ x, y, low, color, style, pointRadius }, scaleX, scaleY) {
  const group = createSvgElement("g", { stroke: color, fill: color, "stroke-linecap": "round" });
  const formatPoints = (values) =>
    values.map((value, index) => `${scaleX(x[index]).toFixed(1)},${scaleY(value).toFixed(1)}`);
  if (low && style !== "points") {
    const points = [...formatPoints(y), ...formatPoints(low).reverse()].join(" ");
    group.append(
      createSvgElement("polygon", {
        points,
        stroke: "none",
        opacity: style === "area" ? 0.85 : 0.25,
      }),
    );
  }
  if (style !== "points" && style !== "area") {
    const attributes = { fill: "none", "stroke-width": 2, "stroke-linejoin": "round" };
    attributes["stroke-dasharray"] = DASH_PATTERNS[style] ?? "none";
    group.append(
      createSvgElement("polyline", { points: formatPoints(y).join(" "), ...attributes }),
    );
  }
  // A point is a round-capped line, which also spans an interval.
  const radius = pointRadius || (x.length === 1 ? 3 : 0);
  for (let index = 0; radius && index < x.length; index++) {
    const ends = {
      x1: scaleX(x[index]),
      x2: scaleX(x[index]),
      y1: scaleY(y[index]),
      y2: scaleY((low ?? y)[index]),
    };
    group.append(createSvgElement("line", { ...ends, "stroke-width": 2 * radius }));
  }
  return group;
}

function describeNearestPoints(chart, getDistance) {
  const xValues = chart.series.flatMap((series) => series.x);
  if (!xValues.length) return [];
  const nearestX = xValues.reduce((best, x) => (getDistance(x) < getDistance(best) ? x : best));
  const lines = [`${chart.xTitle}: ${formatValue(nearestX)}`];
  for (const { label, x, y, low, style } of chart.series) {
    const index = x.indexOf(nearestX);
    if (index < 0) continue;
    const ends =
      style === "area" ? [y[index] - low[index]] : low ? [low[index], y[index]] : [y[index]];
    lines.push(`${label}: ${ends.map(formatValue).join(" to ")}`);
  }
  return lines;
}

/** Show the lines that `describe(event)` returns, on the side of the plot away from the pointer. */
function attachTooltip(plot, describe) {
  const tooltip = createElement("div", { className: "tooltip", hidden: true });
  plot.append(tooltip);
  plot.onpointermove = (event) => {
    const lines = describe(event);
    tooltip.hidden = !lines.length;
    tooltip.textContent = lines.join("\n");
    tooltip.classList.toggle(
      "left",
      event.clientX - plot.getBoundingClientRect().left > plot.clientWidth / 2,
    );
  };
  plot.onpointerleave = () => (tooltip.hidden = true);
}

function interpolateColor(colors, fraction) {
  const position = Math.min(Math.max(fraction, 0), 1) * (colors.length - 1);
  const index = Math.min(Math.floor(position), colors.length - 2);
  const getChannel = (color, offset) => parseInt(color.slice(offset, offset + 2), 16);
  const channels = [1, 3, 5].map((offset) => {
    const start = getChannel(colors[index], offset);
    return Math.round(start + (getChannel(colors[index + 1], offset) - start) * (position - index));
  });
  return `rgb(${channels})`;
}

function drawHeatmap(plot, { values, users, items, highlight, colorScale }) {
  const { title, low, high, colors } = colorScale;
  const canvas = createElement("canvas");
  const colorBar = createElement("div", { className: "color-bar" });
  colorBar.style.background = `linear-gradient(to top, ${colors})`;
  const ticks = [high, (low + high) / 2, low].map((value) =>
    createElement("span", {}, formatTick(value)),
  );
  plot.replaceChildren(
    createElement("span", { className: "row-title" }, "Users"),
    canvas,
    colorBar,
    createElement("div", { className: "color-ticks" }, ...ticks),
    createElement("span", { className: "column-title" }, "Items"),
  );
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  const getRectangle = (row, column) => {
    const [left, right] = [column, column + 1].map((edge) =>
      Math.round((edge * canvas.width) / items.length),
    );
    const [top, bottom] = [row, row + 1].map((edge) =>
      Math.round((edge * canvas.height) / users.length),
    );
    return [left, top, right - left - 1, bottom - top - 1];
  };
  values.forEach((rowValues, row) =>
    rowValues.forEach((value, column) => {
      context.fillStyle =
        value === null ? "#88888820" : interpolateColor(colors, (value - low) / (high - low));
      context.fillRect(...getRectangle(row, column));
    }),
  );
  if (highlight) {
    Object.assign(context, { strokeStyle: HIGHLIGHT_COLOR, lineWidth: 2.5 * devicePixelRatio });
    context.strokeRect(...getRectangle(...highlight));
  }
  attachTooltip(plot, (event) => {
    if (event.target !== canvas) return [];
    const row = Math.floor((event.offsetY / canvas.clientHeight) * users.length);
    const column = Math.floor((event.offsetX / canvas.clientWidth) * items.length);
    const value = values[row]?.[column];
    if (value === undefined) return [];
    return [
      items[column],
      `User ${users[row]}`,
      `${title}: ${value === null ? "none" : formatValue(value)}`,
    ];
  });
}
