// A headline figure above a bar for each step of time.

import { element } from "./dom.js";
import { small } from "./parts.js";

const HEIGHT = 100;
/** So that one failure beside a thousand can still be seen. */
const LOWEST_BAR = 3;

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {string} figure
 * @property {string} caption
 * @property {string} tone
 * @property {number[]} values
 * @property {(value: number) => string} format
 */

/**
 * @param {{start: string, step: number}} time
 * @param {Chart} chart
 */
export function chart({ start, step }, { title, figure, caption, tone, values, format }) {
  const peak = Math.max(...values);
  const bars = values.map((value, index) => {
    const height = value && Math.max(LOWEST_BAR, (value / peak) * HEIGHT);
    const time = new Date(Date.parse(start) + index * step * 1000).toLocaleTimeString();
    const hint = element("title", {}, `${time}: ${format(value)}`);
    return element("rect", { x: index + 0.1, y: HEIGHT - height, width: 0.8, height }, hint);
  });
  const summary = peak ? `peak ${format(peak)}` : "";
  const frame = { viewBox: `0 0 ${values.length} ${HEIGHT}`, preserveAspectRatio: "none", class: tone };
  return element(
    "section",
    { class: "card padded chart" },
    element("h2", {}, title),
    element("strong", {}, figure),
    small(caption),
    element("svg", { ...frame, role: "img", "aria-label": `${title} over time: ${summary || "none"}` }, ...bars),
    element("div", { class: "axis" }, small(`${(values.length * step) / 60}m ago`), small(summary), small("now")),
  );
}
