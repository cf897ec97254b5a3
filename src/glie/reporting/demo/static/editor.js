// The grid editor. It produces a map's text, which the server parses and validates.

import { createSquare, createTile, getCellAtPointer, getCellTransform } from "./board.js";
import { $, ARROW_KEY_MOVES, clamp, createHtml, setAttributes } from "./dom.js";

const BRUSHES = { "#": "wall", ".": "floor", S: "start", G: "goal", C: "cliff", H: "hole" };
const canvas = $("#canvas");
const sizeInputs = [$("#rows"), $("#columns")];
let cells = ["S...#....", "....#....", "....#..#.", ".......#.", ".......#G"].map((row) => [
  ...row,
]);
let cursor = [0, 0];

function renderCanvas() {
  const getLabel = (mark) => (".#".includes(mark) ? "" : mark);
  const tiles = cells.flatMap((marks, row) =>
    marks.map((mark, column) => createTile(mark, row, column, getLabel(mark))),
  );
  const viewBox = `-5 -5 ${100 * cells[0].length + 10} ${100 * cells.length + 10}`;
  setAttributes(canvas, { viewBox });
  const transform = getCellTransform(...cursor);
  canvas.replaceChildren(...tiles, setAttributes(createSquare("cursor"), { transform }));
}

function moveCursor([row, column]) {
  cursor = [clamp(row, 0, cells.length - 1), clamp(column, 0, cells[0].length - 1)];
  renderCanvas();
}

function paintCell(mark = $("#brushes :checked").value) {
  cells[cursor[0]][cursor[1]] = mark;
  renderCanvas();
}

function resizeGrid() {
  const [rows, columns] = sizeInputs.map((input) => {
    input.value = clamp(Math.round(input.valueAsNumber) || 1, input.min, input.max);
    return input.valueAsNumber;
  });
  cells = Array.from({ length: rows }, (_, row) =>
    Array.from({ length: columns }, (_, column) => cells[row]?.[column] ?? "."),
  );
  moveCursor(cursor);
}

function onPointer(event) {
  const [row, column] = getCellAtPointer(event, canvas);
  if (event.buttons !== 1 || !cells[row]?.[column]) return;
  cursor = [row, column];
  paintCell();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey) return;
  const move = ARROW_KEY_MOVES[event.key];
  if (move) moveCursor([cursor[0] + move[0], cursor[1] + move[1]]);
  else if (event.key === " ") paintCell();
  else if (event.key === "Enter") $("#use").click();
  else if (/^[a-z#.]$/i.test(event.key)) paintCell(event.key.toUpperCase());
  else return;
  event.preventDefault();
}

/** `submitMap` receives the map's text, and throws if the server rejects it. */
export function setUpEditor(submitMap) {
  for (const [value, name] of Object.entries(BRUSHES)) {
    const checked = value === "#";
    const radio = createHtml("input", { type: "radio", name: "brush", value, checked });
    $("#brushes").append(createHtml("label", {}, radio, ` ${name} `, createHtml("kbd", {}, value)));
  }
  $("#rows").value = cells.length;
  $("#columns").value = cells[0].length;
  for (const input of sizeInputs) input.onchange = resizeGrid;
  Object.assign(canvas, { onpointerdown: onPointer, onpointermove: onPointer, onkeydown: onKey });
  $("#use").onclick = async () => {
    try {
      const rows = cells.map((marks) => marks.join(" "));
      await submitMap([$("#settings").value, "", ...rows].join("\n"));
      $("#editor-error").textContent = "";
      $("#editor").close();
    } catch (error) {
      $("#editor-error").textContent = error.message;
    }
  };
  renderCanvas();
}
