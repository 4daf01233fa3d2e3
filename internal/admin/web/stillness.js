// Keeps what the reader is at from changing or moving.

import { byId, fill, h } from "./dom.js";
import { clock } from "./format.js";
import { href, parameter } from "./url.js";

const pointable = "a, li, tbody tr, .plot, canvas, dd, .story p";

let byTouch = false;
addEventListener("pointerover", (event) => {
  byTouch = event.pointerType === "touch";
});

/** The element that the reader is pointing at, has reached by keyboard, is choosing in or has selected text in. */
export function beingRead() {
  const selection = getSelection();
  const hovered = byTouch ? [] : [`main :is(${pointable}):hover`]; // a touch leaves its hover behind
  const at = document.querySelector([...hovered, "main :is(a, input):focus-visible", "main .reading"].join(", "));
  return at?.closest("#paused") ? undefined : (at ?? (selection?.isCollapsed === false ? selection.anchorNode?.parentElement : undefined));
}

/** The first part of the page that is in view, unless that is its top. */
function firstInView() {
  const parts = [...document.querySelectorAll("main section, #scope")];
  return scrollY > 0 ? parts.find((part) => part.getBoundingClientRect().bottom > 0 && part.checkVisibility()) : undefined;
}

/** Makes a change, and scrolls by as much as that moves an element: by default what is being read. @param {() => void} change @param {Element | null} [anchor] */
export function keepingPlace(change, anchor = beingRead() ?? firstInView()) {
  const top = byId("now");
  const before = anchor?.getBoundingClientRect().top ?? 0;
  top.style.minHeight = anchor && scrollY < top.offsetHeight ? `${top.offsetHeight}px` : ""; // there may be no room to scroll back
  change();
  if (anchor?.checkVisibility()) scrollBy(0, anchor.getBoundingClientRect().top - before);
}

/** Says that the figures are not being refreshed, and why. @param {boolean} live @param {number | undefined} heldAt when they were last */
export function showPause(live, heldAt) {
  const at = Date.parse(parameter("at"));
  byId("paused").hidden = !live || !(at || heldAt);
  if (at) fill("paused", `Paused at ${clock(at)} UTC. `, h("a", { href: href({ at: null, offset: null }) }, "Go live"));
  else if (heldAt) fill("paused", `Paused at ${clock(heldAt)} UTC, while you read`);
}
