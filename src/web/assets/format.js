// Figures as people read them.

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * The two largest units, such as `4m 10s`.
 * @param {number} seconds
 */
export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [days, hours, minutes] = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  return milliseconds < 1000 ? `${number(milliseconds)}ms` : span(milliseconds / 1000);
}

/**
 * The seconds from one RFC 3339 time to another.
 * @param {string} from
 * @param {string} to
 */
export function between(from, to) {
  return (Date.parse(to) - Date.parse(from)) / 1000;
}

/**
 * @param {string} time
 * @param {string} now
 */
export function ago(time, now) {
  return between(time, now) < 2 ? "just now" : `${span(between(time, now))} ago`;
}

/**
 * `2026-07-04 15:50:05` in the browser's zone.
 * @param {string} time
 */
export function localTime(time) {
  // Swedish writes it that way.
  return Number.isNaN(Date.parse(time)) ? time : new Date(time).toLocaleString("sv");
}

/** @param {string} name */
export function shortName(name) {
  return name.replace(/^App\\Jobs\\/, "");
}
