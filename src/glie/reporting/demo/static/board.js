// Renders one grid: a wedge per action value, overlaid with greedy arrows, traces and the agent.

import { clamp, createSvg, formatCellValue, formatSigned, setAttributes } from "./dom.js";

const MARK_CLASSES = { "#": "wall", G: "goal", C: "cliff", H: "cliff" };
// Purple, white and green are distinguishable under color blindness, and contrast with black text.
const NEGATIVE_RGB = [160, 118, 192];
const POSITIVE_RGB = [64, 172, 106];

export const getCellTransform = (row, column) =>
  `translate(${100 * column + 50} ${100 * row + 50})`;
export const createSquare = (className) =>
  createSvg("rect", { class: className, x: -50, y: -50, width: 100, height: 100 });

export function createTile(mark, row, column, label) {
  const attributes = {
    class: `tile ${MARK_CLASSES[mark] ?? ""}`,
    transform: getCellTransform(row, column),
  };
  const text = createSvg("text", {}, label);
  return createSvg("g", attributes, createSquare("background"), text, createSquare("edge"));
}

/** Return the [row, column] of the cell under the pointer. */
export function getCellAtPointer(event, svg) {
  const { x, y } = new DOMPoint(event.x, event.y).matrixTransform(svg.getScreenCTM().inverse());
  return [Math.floor(y / 100), Math.floor(x / 100)];
}

/** Return the color scale's range. It clips the lowest 12% of values, such as those at a cliff. */
export function computeColorRange(paneFrames) {
  const values = Float64Array.from(paneFrames.flatMap((paneFrame) => paneFrame.q.flat())).sort();
  const quantile = values[Math.floor(values.length * 0.12)];
  return [Math.min(quantile < 0 ? quantile : values[0], 0), Math.max(values.at(-1), 0)];
}

export function getColor(value, [low, high]) {
  const fraction = clamp(Math.abs(value) / (Math.max(-low, high) || 1), 0, 1);
  // Every nonzero value gets a minimum tint, so that the first small update is visible.
  const intensity = value ? 0.12 + 0.88 * fraction : 0;
  const rgb = value < 0 ? NEGATIVE_RGB : POSITIVE_RGB;
  return `rgb(${rgb.map((channel) => 255 + intensity * (channel - 255))})`;
}

function getWedgePoints([down, right], hasDiagonals) {
  if (!down && !right) return "-15,-15 15,-15 15,15 -15,15";
  const halfWidth = hasDiagonals ? 18 : 50;
  const corners =
    down && right
      ? [
          [50 * right, halfWidth * down],
          [50 * right, 50 * down],
          [halfWidth * right, 50 * down],
        ]
      : [-halfWidth, halfWidth].map((offset) => [50 * right || offset, 50 * down || offset]);
  return [[0, 0], ...corners].join(" ");
}

function getArrowPath([down, right], isOnlyArrow) {
  if (!down && !right) return "M-9 0a9 9 0 1 0 18 0a9 9 0 1 0 -18 0";
  const [x, y] = [right, down].map((component) => component / Math.hypot(down, right));
  const rotate = (axial, lateral) => `${axial * x - lateral * y} ${axial * y + lateral * x}`;
  const [tail, tip, barb] = isOnlyArrow ? [-24, 26, 15] : [0, 30, 8];
  const head = `M${rotate(tip - barb, barb)}L${rotate(tip, 0)}L${rotate(tip - barb, -barb)}`;
  return `M${rotate(tail, 0)}L${rotate(tip, 0)}${head}`;
}

export class Board {
  constructor(svg, grid) {
    this.moves = grid.moves;
    this.hasDiagonals = grid.moves.some(([down, right]) => down && right);
    this.wedgePoints = grid.moves.map((move) => getWedgePoints(move, this.hasDiagonals));
    this.statePositions = [];
    this.cells = new Map();
    this.labelLayer = createSvg("g", {});
    const tiles = grid.marks.flatMap((marks, row) =>
      [...marks].map((mark, column) => {
        const state = grid.cells[row][column];
        if (state >= 0) this.statePositions[state] = [row, column];
        if (state >= 0 && !MARK_CLASSES[mark]) return this.createStateCell(state, mark);
        return createTile(mark, row, column, { G: "G", C: "✕" }[mark] ?? "");
      }),
    );
    this.overlay = createSvg("g", {});
    svg.replaceChildren(...tiles, this.overlay, this.labelLayer, ...this.createAnnotations(grid));

    const width = 100 * grid.cells[0].length + 20;
    const height = 100 * grid.cells.length + (grid.wind.some(Boolean) ? 65 : 20);
    setAttributes(svg, { viewBox: `-10 -10 ${width} ${height}` });
    svg.style.setProperty("--aspect", width / height);
    svg.classList.toggle("many-actions", this.hasDiagonals);
  }

  createStateCell(state, mark) {
    const wedges = this.wedgePoints.map((points) =>
      createSvg("polygon", { class: "wedge", points }),
    );
    // The left and right values are staggered, so that they do not read as one number.
    const xOffset = this.hasDiagonals ? 32 : 23;
    const stagger = this.hasDiagonals ? 0 : 10;
    const numbers = this.moves.map(([down, right]) =>
      createSvg("text", { class: "number", x: xOffset * right, y: 34 * down + stagger * right }),
    );
    const arrows = createSvg("path", {});
    this.cells.set(state, { wedges, numbers, arrows });
    const badges = mark === "S" ? [createSvg("text", { class: "badge", x: -35, y: -33 }, "S")] : [];
    const transform = getCellTransform(...this.statePositions[state]);
    this.labelLayer.append(createSvg("g", { transform }, arrows, ...numbers, ...badges));
    return createSvg("g", { transform }, ...wedges, createSquare("edge"));
  }

  /** Create the elements that show jumps, rewards and wind. */
  createAnnotations(grid) {
    const getCenter = (state) =>
      this.statePositions[state].map((index) => 100 * index + 50).reverse();
    const createRewardLabel = (state, reward) => {
      const [x, y] = getCenter(state);
      const [row, column] = this.statePositions[state];
      const className = grid.marks[row][column] === "G" ? "badge on-goal" : "badge";
      return createSvg("text", { class: className, x, y: y + 36 }, formatSigned(reward));
    };
    const createJump = ([state, nextState, reward]) => {
      const [x, y] = getCenter(state);
      const [nextX, nextY] = getCenter(nextState);
      const controlPoint = [(x + nextX) / 2 + 80, (y + nextY) / 2];
      const d = `M${x + 30} ${y + 30}Q${controlPoint} ${nextX + 30} ${nextY - 30}`;
      const endpoint = createSvg("circle", { cx: nextX + 30, cy: nextY - 30, r: 7 });
      return [createSvg("path", { class: "jump", d }), endpoint, createRewardLabel(state, reward)];
    };
    const createWindLabel = (strength, column) => {
      if (!strength) return [];
      const attributes = { class: "wind", x: 100 * column + 50, y: 100 * grid.cells.length + 30 };
      return createSvg("text", attributes, `${strength > 0 ? "↑" : "↓"}${Math.abs(strength)}`);
    };
    return [
      ...grid.jumps.flatMap(createJump),
      ...grid.rewards.map(([state, reward]) => createRewardLabel(state, reward)),
      ...grid.wind.flatMap(createWindLabel),
    ];
  }

  render(paneFrame, colorRange, inspectedCell) {
    for (const [state, { wedges, numbers, arrows }] of this.cells) {
      paneFrame.q[state].forEach((value, action) => {
        setAttributes(wedges[action], { fill: getColor(value, colorRange) });
        const label = numbers[action];
        label.textContent = formatCellValue(value);
        label.classList.toggle("best", paneFrame.greedy[state][action]);
        label.classList.toggle("long", label.textContent.length > 3);
      });
      const greedyMoves = this.moves.filter((_, action) => paneFrame.greedy[state][action]);
      const tieClass = { 1: "", [this.moves.length]: "all-tied" }[greedyMoves.length] ?? "tied";
      const d = greedyMoves.map((move) => getArrowPath(move, greedyMoves.length === 1)).join("");
      setAttributes(arrows, { class: `arrows ${tieClass}`, d });
    }
    this.renderOverlay(paneFrame, inspectedCell);
  }

  renderOverlay({ changed, traces, agent }, inspectedCell) {
    const addAtCell = (position, element) =>
      this.overlay.append(setAttributes(element, { transform: getCellTransform(...position) }));
    this.overlay.replaceChildren();
    for (const [state, action] of changed) {
      const outline = createSvg("polygon", { class: "changed", points: this.wedgePoints[action] });
      addAtCell(this.statePositions[state], outline);
    }
    for (const [state, action, eligibility] of traces) {
      const [cy, cx] = this.moves[action].map((component) => 35 * component);
      const disc = createSvg("circle", { class: "trace", cx, cy, r: 15 * Math.sqrt(eligibility) });
      addAtCell(this.statePositions[state], disc);
    }
    if (agent !== null) {
      const rings = ["halo", "ring"].map((name) => createSvg("circle", { class: name, r: 50 }));
      addAtCell(this.statePositions[agent], createSvg("g", { class: "agent" }, ...rings));
    }
    if (inspectedCell) addAtCell(inspectedCell, createSquare("cursor"));
  }
}
