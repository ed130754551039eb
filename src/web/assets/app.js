// Shows the page that the address names, keeps it current, and carries out what its buttons ask.

import { act, address, ask, route, site } from "./api.js";
import { batches } from "./batches.js";
import { byId, element, show } from "./dom.js";
import { failures } from "./failures.js";
import { history } from "./history.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { overview } from "./overview.js";
import { badge, link } from "./parts.js";
import { workers } from "./workers.js";

/** @import { Params } from "./api.js" */
/** @typedef {{title: string, draw: (params: Params) => Promise<import("./dom.js").Child[]>, filters?: string[]}} Page */

const REFRESH_MS = 2000;
/** A slow search is repeated only after this many times as long as it took, to spare the database. */
const REST = 50;
const NOTICE_MS = 6000;

/** @type {Record<string, [label: string, example: string]>} */
const FILTERS = { job: ["Job", "ShipOrder"], queue: ["Queue", "default"], model: ["Row", "Order:6"], error: ["Error", "timed out"] };
/** @type {Map<string, Page>} */
const PAGES = new Map([
  ["overview", { title: "Overview", draw: overview }],
  ["jobs", { title: "Jobs", draw: jobs, filters: ["job", "queue", "model"] }],
  ["failures", { title: "Failures", draw: failures, filters: Object.keys(FILTERS) }],
  ["history", { title: "History", draw: history, filters: Object.keys(FILTERS) }],
  ["batches", { title: "Batches", draw: batches }],
  ["workers", { title: "Workers", draw: workers }],
  ["job", { title: "Job", draw: job }],
]);

let [refreshTimer, noticeTimer, round] = [0, 0, 0];
let shownPage = "";

function currentPage() {
  return /** @type {Page} */ (PAGES.get(route().page) ?? PAGES.get("overview"));
}

/** @param {unknown} error */
function explain(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {string} text */
function showTrouble(text) {
  Object.assign(byId("trouble"), { textContent: text, hidden: !text });
}

async function refresh() {
  clearTimeout(refreshTimer);
  const [mine, began] = [++round, performance.now()];
  const drawn = await currentPage().draw(route().params).catch(explain);
  if (mine !== round) return;
  const took = performance.now() - began;
  showTrouble(typeof drawn === "string" ? drawn : "");
  if (typeof drawn !== "string") show(byId("content"), drawn);
  const pause = typeof drawn === "string" ? REFRESH_MS : Math.max(REFRESH_MS, took * REST);
  refreshTimer = setTimeout(() => document.hidden || refresh(), pause);
}

/**
 * @param {string[]} names
 * @param {Params} params
 */
function filterForm(names, params) {
  const fields = names.map((name) => {
    const [label, example] = FILTERS[name];
    const attributes = { name, type: "search", value: params[name], placeholder: `e.g. ${example}`, autocapitalize: "off" };
    return element("label", {}, label, element("input", attributes));
  });
  const form = /** @type {HTMLFormElement} */ (element("form", { role: "search" }, ...fields, element("button", {}, "Search")));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const typed = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    location.hash = address(route().page, Object.fromEntries(typed));
  });
  return form;
}

function connectionChooser() {
  const options = site.connections.map((name) => element("option", { value: name }, name));
  const chooser = /** @type {HTMLSelectElement} */ (element("select", { "aria-label": "Connection" }, ...options));
  chooser.value = route().params.connection ?? site.connections[0];
  chooser.addEventListener("change", () => (location.hash = address("overview", { connection: chooser.value })));
  return chooser;
}

function open() {
  const [{ page: name, params }, page] = [route(), currentPage()];
  document.title = `${page.title} · ${site.name} · claimtag`;
  byId("title").textContent = page.title;
  const tabs = [...PAGES].filter(([key]) => key !== "job").map(([key, each]) => {
    const tab = link(each.title, key);
    if (each === page) tab.setAttribute("aria-current", "page");
    return tab;
  });
  show(byId("pages"), tabs);
  const marks = [site.name, site.connections.length > 1 && connectionChooser(), site.read_only && badge("read-only")];
  byId("site").replaceChildren(...element("div", {}, ...marks).childNodes);

  const typingIn = document.activeElement?.closest("input")?.name;
  byId("filters").replaceChildren(...(page.filters ? [filterForm(page.filters, params)] : []));
  [...document.querySelectorAll("input")].find((input) => input.name === typingIn)?.focus();
  if (name !== shownPage) {
    byId("content").replaceChildren();
    if (shownPage) byId("title").focus();
    shownPage = name;
  }
  refresh();
}

/**
 * @param {string} question
 * @param {string} label
 * @returns {Promise<boolean>}
 */
function confirmed(question, label) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  byId("question").textContent = question;
  byId("agree").textContent = label;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

/** @param {MouseEvent} event */
async function press({ target: pressed, detail: clicks }) {
  // The second half of a double click would land on the job that moved up.
  if (!(pressed instanceof HTMLButtonElement) || clicks > 1) return;
  const { action, target = "", question } = pressed.dataset;
  if (!action || (question && !(await confirmed(question, pressed.textContent ?? "")))) return;
  byId("notice").textContent = await act(action, target).then(({ message }) => message, explain);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), NOTICE_MS);
  refresh();
}

try {
  Object.assign(site, await ask("site"));
  byId("content").addEventListener("click", press);
  window.addEventListener("hashchange", open);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  open();
} catch (error) {
  showTrouble(explain(error));
}
