// Asks the proxy, or in a saved report the data that is in the file.

import { answerFromFile } from "./saved.js";

/** An answer that says that the question was wrong. Any other error means that there was no answer. */
export class Refusal extends Error {}

const embedded = document.getElementById("saved")?.textContent;
/** @type {Saved | undefined} */
const saved = embedded ? JSON.parse(embedded) : undefined;

export const isSaved = saved !== undefined;

/**
 * @template {keyof Routes} R
 * @param {R} route
 * @param {URLSearchParams} parameters
 * @returns {Promise<Routes[R]>}
 */
export async function ask(route, parameters) {
  if (saved) {
    const answer = answerFromFile[route](saved, parameters);
    if (typeof answer === "string") throw new Refusal(answer);
    return answer;
  }
  // A browser refuses to fetch relative to an address that has a password in it.
  const address = new URL(`api/${route}?${parameters}`, location.origin + location.pathname);
  const reply = await fetch(address, { signal: AbortSignal.timeout(route === "now" ? 8e3 : 60e3) });
  const body = await reply.json();
  if (!reply.ok) throw new Refusal(String(body.error.message).replace("ttftproxy: ", ""));
  return body;
}
