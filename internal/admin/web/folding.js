// Shows the first few of many, says how many more there are, and keeps in the URL whether they are shown. In print all are.

import { h } from "./dom.js";
import { number } from "./format.js";
import { href, parameters } from "./url.js";

/**
 * @param {string} name of the list, in the URL
 * @param {number} most how many show at first
 * @param {Element} list a ul or a table
 * @returns {Child}
 */
export function folded(name, most, list) {
  const items = [...(list.querySelector("tbody") ?? list).children];
  if (items.length <= most + 1) return list;
  const open = parameters("all").includes(name);
  for (const item of open ? [] : items.slice(most)) item.classList.add("folded");
  const all = open ? parameters("all").filter((other) => other !== name) : [...parameters("all"), name];
  const text = open ? `Show only the first ${most} of ${number(items.length)}` : `Show ${number(items.length - most)} more`;
  return [list, h("p", { class: "unfold" }, h("a", { href: href({ all }) }, text))];
}
