// One pane: a method's sliders, its grid, one state's action values and its latest update.

import { Board, getCellAtPointer } from "./board.js";
import {
  $,
  createHtml,
  formatCompact,
  formatDecimal,
  formatFourDigits,
  formatThreeDigits,
  getArrowGlyph,
  setAttributes,
} from "./dom.js";

/** Show the server's `value`, unless a later change by the user is still queued. */
export function renderSlider(input, value, isSynced) {
  if (isSynced) input.value = value;
  input.nextElementSibling.value = formatDecimal(isSynced ? value : input.valueAsNumber);
}

const formatCount = (count) => (count < 1e5 ? formatDecimal(count) : formatCompact(count));

function shrinkToFit(element) {
  element.style.setProperty("--font-scale", 1);
  const ratio = element.clientWidth / element.scrollWidth;
  if (ratio < 1) element.style.setProperty("--font-scale", 0.98 * ratio);
}

/** `term` is an operator, or a [symbol, value] pair. */
function createTerm(term, index, terms) {
  if (typeof term === "string")
    return createHtml("span", {}, createHtml("span", {}, term), createHtml("b", {}, term));
  const [symbol, value] = term;
  const text = value === null ? "any" : formatFourDigits(value);
  const needsParentheses = text.startsWith("−") && ["+", "−", "×"].includes(terms[index - 1]);
  return createHtml("span", {}, symbol, createHtml("b", {}, needsParentheses ? `(${text})` : text));
}

function formatDescription({ description, count, is_current: isCurrent }) {
  if (!isCurrent) return "From an earlier step. The next update needs more of the episode.";
  return count > 1 ? `1 of ${formatDecimal(count)} updates. ${description}` : description;
}

export class Pane {
  constructor(paneIndex, methods, { selectMethod, setParameter, inspectCell }) {
    const label = ["Left", "Right"][paneIndex];
    this.root = $("#pane").content.firstElementChild.cloneNode(true);
    setAttributes(this.root, { "aria-label": label });
    this.root.classList.add(`side-${paneIndex}`);
    this.methods = methods;
    this.methodSelect = setAttributes($(".method", this.root), { "aria-label": `${label} method` });
    this.methodSelect.append(...methods.map(({ name, title }) => new Option(title, name)));
    this.methodSelect.onchange = () => selectMethod(paneIndex, this.methodSelect.value);
    this.sliders = [...this.root.querySelectorAll(".slider input")];
    for (const slider of this.sliders) {
      setAttributes(slider, { "aria-label": `${label} ${slider.title}` });
      slider.oninput = () => setParameter(paneIndex, slider.name, slider.valueAsNumber);
    }
    this.svg = $(".board", this.root);
    this.svg.onpointermove = (event) => inspectCell(getCellAtPointer(event, this.svg));
    this.svg.onpointerleave = () => inspectCell(null);
    $("main").append(this.root);
  }

  setGrid(grid) {
    this.grid = grid;
    this.board = new Board(this.svg, grid);
  }

  render(paneFrame, colorRange, inspectedCell, isSynced) {
    this.method = this.methods.find(({ name }) => name === paneFrame.method);
    if (isSynced) this.methodSelect.value = paneFrame.method;
    for (const slider of this.sliders) {
      renderSlider(slider, paneFrame.parameters[slider.name], isSynced);
      slider.disabled = slider.name === "lam" && !this.method.uses_traces;
    }
    this.board.render(paneFrame, colorRange, inspectedCell);
    let state = this.board.cells.has(paneFrame.agent) ? paneFrame.agent : paneFrame.previous_state;
    if (inspectedCell) state = this.grid.cells[inspectedCell[0]][inspectedCell[1]];
    this.renderValues(paneFrame, state);
    this.renderUpdate(paneFrame.update);
    const episode = formatCount(paneFrame.ended ? paneFrame.episodes : paneFrame.episodes + 1);
    const step = formatCount(paneFrame.steps);
    $(".counters", this.root).textContent = `episode ${episode}, step ${step}`;
    this.root.querySelectorAll(".values, .status, .terms, .description").forEach(shrinkToFit);
  }

  renderValues({ q, greedy }, state) {
    const line = $(".values", this.root);
    line.classList.toggle("many-actions", this.grid.moves.length > 4);
    if (state === null) return line.replaceChildren("Episodes start in a random cell.");
    if (!this.board.cells.has(state)) return line.replaceChildren("No action is taken from here.");
    const createValue = (move, action) => {
      const className = greedy[state][action] ? "best" : "";
      const text = `${getArrowGlyph(move)} ${formatThreeDigits(q[state][action])}`;
      return createHtml("span", { className }, text);
    };
    const values = createHtml("div", {}, ...this.grid.moves.map(createValue));
    line.replaceChildren(`Q at ${this.grid.states[state]}`, values);
  }

  renderUpdate(update) {
    const createBinding = ([symbol, label]) => [`${symbol}=`, createHtml("b", {}, label)];
    const terms = update?.terms.map(createTerm) ?? [createHtml("span", {}, "No update yet")];
    $(".names", this.root).replaceChildren(...(update?.names.flatMap(createBinding) ?? []));
    $(".terms", this.root).replaceChildren(...terms);
    $(".description", this.root).textContent = update ? formatDescription(update) : "";
  }
}
