async function refresh() {
  const current = document.querySelector("main");
  const stale = document.getElementById("stale");
  if (!current || !stale || document.hidden || String(getSelection())) return;
  try {
    const reply = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(10000) });
    const next = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    if (!reply.ok || !next) throw new Error("no page");
    next.querySelector("details")?.toggleAttribute("open", current.querySelector("details")?.open === true);
    current.replaceWith(next);
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

function schedule() {
  setTimeout(() => refresh().finally(schedule), 2000);
}

schedule();
