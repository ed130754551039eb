// Talks to the server. Addresses are relative, and so carry the token.

/** @typedef {Record<string, string>} Params */
/** @typedef {{name: string, connections: string[], read_only: boolean}} Site */
/**
 * @template Item
 * @typedef {{items: Item[], has_more: boolean, now: string}} Listing
 */

/** @type {Site} */
export const site = { name: "", connections: [], read_only: true };

/** The page and its parameters, from after the `#`. */
export function route() {
  const [page, query] = location.hash.slice(1).split("?");
  return { page: page || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * A query string that stays on the chosen connection.
 * @param {Params} params
 */
export function queryString(params) {
  const all = Object.entries({ connection: route().params.connection, ...params });
  return String(new URLSearchParams(all.filter(([, value]) => value)));
}

/**
 * @param {string} page
 * @param {Params} params
 */
export function address(page, params = {}) {
  const query = queryString(params);
  return query ? `#${page}?${query}` : `#${page}`;
}

/**
 * @param {string} url
 * @param {RequestInit} [options]
 */
async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("the dashboard has stopped: run `claimtag queue:dashboard` and open the address that it prints");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * @param {string} name
 * @param {Params} params
 */
export function ask(name, params = {}) {
  return request(`api/${name}?${queryString(params)}`);
}

/**
 * @param {string} action
 * @param {string} query
 * @returns {Promise<{message: string}>}
 */
export function act(action, query) {
  return request(`do/${action}?${query}`, { method: "POST", headers: { "X-Claimtag": "1" } });
}
