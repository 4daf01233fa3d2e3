// The one tooltip, which terms, charts and the timeline share. Screen readers announce it.

import { byId, update } from "./dom.js";

/** Shows it beside a point of the window. @param {number} x @param {number} y @param {Child[]} children */
export function showTip(x, y, ...children) {
  const tip = byId("tip");
  update(tip, children);
  const left = x + 14 + tip.offsetWidth < document.documentElement.clientWidth ? x + 14 : x - 14 - tip.offsetWidth;
  tip.style.left = `${Math.max(4, left)}px`;
  tip.style.top = `${Math.max(4, y + 14 + tip.offsetHeight < innerHeight ? y + 14 : y - 14 - tip.offsetHeight)}px`;
}

export function hideTip() {
  byId("tip").replaceChildren();
}

/** Makes each element with data-tip show it. */
export function explainTerms() {
  /** @param {Event} event */
  const termOf = (event) => (event.target instanceof Element ? event.target.closest("[data-tip]") : null);
  for (const type of ["pointerover", "focusin", "click"]) {
    addEventListener(type, (event) => {
      const term = termOf(event);
      const box = term?.getBoundingClientRect();
      if (box) showTip(box.left, box.bottom - 8, term?.getAttribute("data-tip"));
    });
  }
  for (const type of ["pointerout", "focusout"]) addEventListener(type, (event) => termOf(event) && hideTip());
  addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
}
