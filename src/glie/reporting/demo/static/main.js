// Sends controls and keys to the server as commands, and renders the frames that it returns.

import { computeColorRange, getColor } from "./board.js";
import { Connection } from "./connection.js";
import { renderCurves } from "./curve.js";
import {
  $,
  ARROW_KEY_MOVES,
  clamp,
  createHtml,
  formatCompact,
  formatThreeDigits,
  getArrowGlyph,
} from "./dom.js";
import { setUpEditor } from "./editor.js";
import { Pane, renderSlider } from "./pane.js";

const STEPS_PER_SECOND = [1, 2, 5, 10, 30, 100, 300, 1e3, 1e4, 1e5, 1e6, 1e9];
const MIN_FRAME_MILLISECONDS = 40;
const KEYPAD_MOVES = Object.fromEntries(
  [..."789456123"].map((digit, index) => [digit, [Math.floor(index / 3) - 1, (index % 3) - 1]]),
);
const BUTTON_SHORTCUTS = {
  r: "run",
  s: "step",
  e: "episode",
  b: "start",
  n: "numbers",
  d: "draw",
  "?": "help",
};

let frame;
let panes;
let renderedGridJson;
let inspectedCell = null;
/** Identifies the active run loop, and is null while paused. */
let runToken = null;

const getMethodTitles = () => panes.map((pane) => pane.method.title);
const connection = new Connection({
  onFrame(newFrame) {
    frame = newFrame;
    renderFrame();
  },
  onPreparing(isPreparing) {
    const names = [...new Set(getMethodTitles())].join(" and ");
    $("#busy").textContent = isPreparing ? `Compiling ${names}, and finding the optimum…` : "";
  },
});

async function sendCommand(command, coalesceKey) {
  $("#error").textContent = "";
  try {
    await connection.send(command, coalesceKey);
  } catch (error) {
    pause();
    $("#error").textContent = error.message;
  }
}

function renderFrame() {
  panes ??= frame.panes.map((_, index) => new Pane(index, frame.methods, paneHandlers));
  if (renderedGridJson !== JSON.stringify(frame.grid)) renderGrid(frame.grid);
  const isSynced = !connection.queue.length;
  const colorRange = computeColorRange(frame.panes);
  panes.forEach((pane, index) =>
    pane.render(frame.panes[index], colorRange, inspectedCell, isSynced),
  );
  renderSlider($("#gamma"), frame.gamma, isSynced);
  if (isSynced) $("#grid").value = frame.grid.name;
  renderColorScale(colorRange);
  renderCurves($("#curve"), frame, getMethodTitles());
}

function renderColorScale(colorRange) {
  const [low, high] = colorRange;
  $("#scale-min").textContent = formatThreeDigits(low);
  $("#scale-max").textContent = formatThreeDigits(high);
  const stops = Array.from({ length: 21 }, (_, index) =>
    getColor(low + (index / 20) * (high - low), colorRange),
  );
  $("#gradient").style.background = `linear-gradient(90deg, ${stops})`;
}

function renderGrid(grid) {
  renderedGridJson = JSON.stringify(grid);
  inspectedCell = null;
  for (const pane of panes) pane.setGrid(grid);
  const listedNames = [...$("#grid").options].map((option) => option.value);
  for (const name of frame.grids)
    if (!listedNames.includes(name)) $("#grid").add(new Option(name, name));
  const createMoveButton = (move, action) => {
    const properties = { ariaLabel: `Move ${grid.actions[action]}`, onclick: () => sendMove(move) };
    const button = createHtml("button", properties, getArrowGlyph(move));
    button.style.gridArea = `${move[0] + 2} / ${move[1] + 2}`;
    return button;
  };
  $("#move-buttons").replaceChildren(...grid.moves.map(createMoveButton));
}

function inspectCell(position) {
  const isOnGrid = position && frame.grid.cells[position[0]]?.[position[1]] !== undefined;
  const cell = isOnGrid ? position : null;
  if (String(cell) === String(inspectedCell)) return;
  inspectedCell = cell;
  renderFrame();
}

const paneHandlers = {
  selectMethod(pane, method) {
    sendCommand({ command: "select_method", pane, method }, `method ${pane}`);
  },
  setParameter(paneIndex, parameter, value) {
    const pane = $("#linked").checked ? "both" : paneIndex;
    sendCommand({ command: "set_parameter", pane, parameter, value }, `${parameter} ${pane}`);
  },
  inspectCell,
};

const getSpeed = () => STEPS_PER_SECOND[$("#speed").value];

function renderSpeed(speed = getSpeed()) {
  const rate = `${formatCompact(speed)} step${speed > 1 ? "s" : ""}/s`;
  const label = speed === STEPS_PER_SECOND.at(-1) ? "maximum" : rate;
  $("#speed-control output").value = label;
  $("#speed").ariaValueText = label;
}

async function runUntilPaused() {
  const token = {};
  runToken = token;
  $("#run").textContent = "Pause";
  let pendingSteps = 1;
  let frameStart = performance.now();
  while (runToken === token) {
    const steps = Math.floor(pendingSteps);
    const previousSteps = frame.panes[0].steps;
    const minDelay = new Promise((resolve) => setTimeout(resolve, MIN_FRAME_MILLISECONDS));
    if (steps) await sendCommand({ command: "run_steps", steps });
    await minDelay;
    await new Promise(requestAnimationFrame); // Suspends the loop while the tab is hidden.
    const seconds = (performance.now() - frameStart) / 1000;
    const completedSteps = frame.panes[0].steps - previousSteps;
    const isLagging = 0 < completedSteps && completedSteps < steps;
    if (steps && runToken) renderSpeed(isLagging ? completedSteps / seconds : getSpeed());
    pendingSteps = pendingSteps - steps + getSpeed() * Math.min(seconds, 0.5);
    frameStart = performance.now();
  }
}

function pause() {
  runToken = null;
  $("#run").textContent = "Run";
  renderSpeed();
}

function pauseAndSend(command) {
  pause();
  sendCommand(command);
}

function sendMove(move) {
  const action = frame.grid.moves.findIndex((candidate) => String(candidate) === String(move));
  if (action >= 0) pauseAndSend({ command: "take_action", action });
}

function inspectAdjacentCell(move) {
  const origin = inspectedCell ?? panes[0].board.statePositions[frame.panes[0].agent] ?? [0, 0];
  const shape = [frame.grid.cells.length, frame.grid.cells[0].length];
  inspectCell(origin.map((index, axis) => clamp(index + move[axis], 0, shape[axis] - 1)));
}

function onKeyDown(event) {
  if (!frame || event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  const { key, target } = event;
  const arrowMove = !target.matches("select, [type=range]") && ARROW_KEY_MOVES[key];
  const buttonId =
    key === " " && target === document.body ? "run" : BUTTON_SHORTCUTS[key.toLowerCase()];
  if (key === "Escape") {
    target.blur();
    inspectCell(null);
    $("#error").textContent = "";
  } else if (arrowMove && event.shiftKey) inspectAdjacentCell(arrowMove);
  else if (arrowMove || KEYPAD_MOVES[key]) sendMove(arrowMove || KEYPAD_MOVES[key]);
  else if (buttonId) $(`#${buttonId}`).click();
  else if ("+=-".includes(key)) {
    $("#speed").valueAsNumber += key === "-" ? -1 : 1;
    renderSpeed();
  } else return;
  event.preventDefault();
}

$("#speed").max = STEPS_PER_SECOND.length - 1;
$("#speed").oninput = () => renderSpeed();
$("#grid").onchange = () => sendCommand({ command: "select_grid", name: $("#grid").value }, "grid");
$("#gamma").oninput = () =>
  sendCommand({ command: "set_gamma", gamma: $("#gamma").valueAsNumber }, "gamma");
$("#run").onclick = () => (runToken ? pause() : runUntilPaused());
$("#step").onclick = () => pauseAndSend({ command: "run_steps", steps: 1 });
$("#episode").onclick = () => pauseAndSend({ command: "finish_episode" });
$("#start").onclick = () => pauseAndSend({ command: "restart_episode" });
$("#reset").onclick = () => pauseAndSend({ command: "reset" });
$("#numbers").onchange = () => $("main").classList.toggle("numbered", $("#numbers").checked);
$("#help").onclick = () => $("#keys").showModal();
$("#draw").onclick = () => {
  pause();
  $("#editor").showModal();
};
for (const button of document.querySelectorAll(".close")) {
  button.onclick = () => button.closest("dialog").close();
}
setUpEditor((text) => connection.send({ command: "load_map", text }));

// Blur a control after a pointer sets it, so that the arrow keys move the agent and not the control.
let isPointerInput = false;
addEventListener("pointerdown", () => (isPointerInput = true));
addEventListener("keydown", () => (isPointerInput = false));
addEventListener("change", ({ target }) => {
  if (isPointerInput && !target.closest("dialog")) target.blur();
});
addEventListener("keydown", onKeyDown);
addEventListener("resize", () => frame && renderFrame());
renderSpeed();
sendCommand({ command: "refresh" });
