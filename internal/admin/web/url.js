// All of a view's state is in its URL, so that it can be shared. A parameter that is not the page's own is a filter.

import { h } from "./dom.js";
import { iso, sender, shortId } from "./format.js";

const listParameters = ["sort", "order", "offset", "id"];
const own = ["view", "request", "window", "since", "until", "zoom", "start", "end", "slo", "rank", "at", "all", ...listParameters];

/** @typedef {Record<string, string | string[] | null>} Changes null removes a parameter */

let current = new URLSearchParams(location.search);
/** @type {(way: Way) => void} */
let onChange = () => {};
/** The end of the live window that is shown, which a reader who pages or opens a request is to come back to. */
let shownUntil = "";
/** The requests that are named, and whose records cannot be had. @type {Set<string>} */
const notHeld = new Set();

/** @param {string} until empty if what is shown does not move */
export function noteShown(until) {
  shownUntil = until;
}

/** What stops the page's time. @returns {Changes} */
export function pausing() {
  return { at: parameter("at") || shownUntil || null };
}

/** @param {string[]} [ids] */
export function noteNotHeld(ids = []) {
  for (const id of ids) notHeld.add(id);
}

/** @param {string} name */
export function parameters(name) {
  return current.getAll(name);
}

/** @param {string} name */
export function parameter(name) {
  return current.get(name) ?? "";
}

/** Reads two parameters as a stretch of time. @param {string} first @param {string} last @returns {Stretch | undefined} */
export function stretchIn(first, last) {
  const [from, to] = [Date.parse(parameter(first)), Date.parse(parameter(last))];
  return from < to ? { from, to } : undefined;
}

/** @param {Stretch} stretch */
export function between({ from, to }) {
  return { since: iso(from), until: iso(to) };
}

/** The parameters for a route: the page's filters, and further ones. @param {Record<string, string | undefined>} [further] empty ones are left out */
export function filters(further = {}) {
  const chosen = [...current].filter(([name]) => !own.includes(name));
  return new URLSearchParams([...chosen, ...Object.entries(further).flatMap(([name, value]) => (value ? [[name, value]] : []))]);
}

/** @param {URLSearchParams} given @param {string} filter the name of one to leave out */
export function without(given, filter) {
  return new URLSearchParams([...given].filter(([name, value]) => name !== filter && !(name === "where" && value.startsWith(`${filter}=`))));
}

/** @param {Changes} changes */
export function href(changes) {
  const next = new URLSearchParams(current);
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values ?? []].flat()) next.append(name, value);
  }
  return `?${next.toString().replaceAll("%3A", ":")}`;
}

/** What narrows the page to a stretch, or widens it again. @param {Stretch} [stretch] @returns {Changes} */
export function narrowing(stretch) {
  return { ...(stretch ? between(stretch) : { since: null, until: null, zoom: null }), start: null, end: null, offset: null };
}

/** What sets a filter, or with null removes it. @param {string} name @param {string | null} value @returns {Changes} */
export function filtering(name, value) {
  return name === "outcome" ? { outcome: value, offset: null } : filteringAll([[name, value]]);
}

/** @param {[name: string, value: string | null][]} values @returns {Changes} */
function filteringAll(values) {
  const others = current.getAll("where").filter((condition) => !values.some(([name]) => condition.startsWith(`${name}=`)));
  const plain = values.filter(([name]) => !own.includes(name)).map(([name]) => [name, null]);
  const conditions = values.filter(([, value]) => value !== null).map(([name, value]) => `${name}=${value}`);
  return { ...Object.fromEntries(plain), where: [...others, ...conditions], offset: null };
}

/** Narrows the page to a sender. @param {Labels} labels @param {string} sort which of its requests come first */
export function senderLink(labels, sort) {
  const values = Object.entries(labels);
  return values.length === 0 ? sender(labels) : h("a", { href: href({ ...filteringAll(values), sort, order: null }) }, sender(labels));
}

/** @param {string} id @returns {Changes} */
export function opening(id) {
  return { request: id, view: null, start: null, end: null, at: null };
}

/** @param {string} id */
export function requestLink(id) {
  return notHeld.has(id) ? `${shortId(id)} (not kept)` : h("a", { class: "id", href: href(opening(id)) }, shortId(id));
}

/** @param {string} search @param {"pushState" | "replaceState"} how */
function remember(search, how) {
  current = new URLSearchParams(search);
  try {
    history[how](null, "", search);
  } catch {
    // A report that is shown in a sandboxed frame has no URL to change, and works without.
  }
}

/** @param {string} search */
function visit(search) {
  if (!current.has("request") && new URLSearchParams(search).has("request")) note(pausing());
  remember(search, "pushState");
  onChange("link");
}

/** @param {Changes} changes */
export function go(changes) {
  if (href(changes) !== href({})) visit(href(changes));
}

/** Changes the URL of what is already shown. @param {Changes} changes */
export function note(changes) {
  remember(href(changes), "replaceState");
}

/** Follows the page's links and the browser's history without loading again. @param {(way: Way) => void} changed */
export function followLinks(changed) {
  onChange = changed;
  addEventListener("popstate", () => {
    current = new URLSearchParams(location.search);
    changed("history");
  });
  addEventListener("click", (event) => {
    const search = event.target instanceof Element ? event.target.closest("a")?.getAttribute("href") : null;
    if (!search?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    visit(search);
  });
}
