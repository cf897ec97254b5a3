// Helpers that create DOM elements, format numbers and map keys to moves.

export const $ = (selector, root = document) => root.querySelector(selector);

export function createHtml(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function createSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.append(...children);
  return setAttributes(element, attributes);
}

function createFormatter(options) {
  const numberFormat = new Intl.NumberFormat("en", { signDisplay: "negative", ...options });
  return (value) => numberFormat.format(value).replace("-", "−");
}

export const formatDecimal = createFormatter({ maximumFractionDigits: 2 });
export const formatSigned = createFormatter({
  maximumSignificantDigits: 3,
  signDisplay: "exceptZero",
});
export const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });

/** Format about `digitCount` significant digits at any magnitude, since early values are tiny. */
function createSignificantFormatter(digitCount) {
  const formatDefault = createFormatter({ maximumSignificantDigits: digitCount });
  const formatInteger = createFormatter({ maximumFractionDigits: 0 });
  const formatScientific = createFormatter({ notation: "scientific", maximumSignificantDigits: 2 });
  return (value) => {
    const magnitude = Math.abs(value);
    if (magnitude < 1e-12) return "0";
    if (magnitude < 1e-3) return formatScientific(value).replace("E", "e");
    if (magnitude >= 1e5) return formatCompact(value);
    return magnitude >= 10 ** digitCount ? formatInteger(value) : formatDefault(value);
  };
}

export const formatFourDigits = createSignificantFormatter(4);
export const formatThreeDigits = createSignificantFormatter(3);
const formatTwoDigits = createSignificantFormatter(2);

/** The shortest form, without a leading zero, to fit inside a grid cell. */
export function formatCellValue(value) {
  const rounded = Math.abs(value) < 1 ? Math.round(value * 100) / 100 : value;
  return formatTwoDigits(rounded).replace(/^(−?)0\./, "$1.");
}

export const getArrowGlyph = ([down, right]) => ["↖↑↗", "←•→", "↙↓↘"][down + 1][right + 1];

export const ARROW_KEY_MOVES = {
  ArrowUp: [-1, 0],
  ArrowRight: [0, 1],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
};

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
