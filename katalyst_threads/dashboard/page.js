// Fetches the page again every few seconds and patches the differences into the DOM. A full reload
// would lose the scroll position, focus, text selection, filter and expanded rows.
const REFRESH_MS = 3000;
const MAX_OPEN_ROWS = 100; // Each expanded row adds a query parameter, so this limits the URL.
const byId = (id) => document.getElementById(id);
const rows = () => [...byId("jobs").children];
let timer;
let latestRequest = 0;

function filter() {
  const terms = byId("filter").value.toLowerCase().split(/\s+/);
  for (const row of rows()) {
    const matches = terms.every((term) => row.dataset.search.toLowerCase().includes(term));
    row.hidden = !matches || (byId("troubled").checked && !row.classList.contains("troubled"));
  }
  byId("empty").hidden = rows().some((row) => !row.hidden);
}

// Makes `old` match `fresh`, changing only the nodes that differ. The `open` and `hidden`
// attributes are left alone, because the user sets them by expanding and filtering rows.
function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) return void (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "hidden") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const oldChildren = [...old.childNodes];
  const freshChildren = [...fresh.childNodes];
  freshChildren.forEach((node, index) => {
    if (oldChildren[index]) patchNode(oldChildren[index], node);
    else old.append(node);
  });
  oldChildren.slice(freshChildren.length).forEach((node) => node.remove());
}

function show(page) {
  // Remember where the top visible row is, to keep it still if the content above it changes size.
  const anchor = scrollY > 0 && rows().find((row) => row.getBoundingClientRect().bottom > 0);
  const top = anchor && anchor.getBoundingClientRect().top;
  const freshRows = [...page.getElementById("jobs").children];
  document.title = page.title;
  for (const id of ["as-of", "health"]) patchNode(byId(id), page.getElementById(id));
  const kept = new Set(freshRows.map((row) => row.id));
  for (const row of rows()) if (!kept.has(row.id)) row.remove();
  for (const row of freshRows) {
    if (byId(row.id)) patchNode(byId(row.id), row);
    else byId("jobs").append(row);
  }
  filter();
  if (anchor && anchor.offsetParent) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest; // If requests overlap, only the newest one updates the page.
  const url = new URL(location.href);
  url.username = url.password = ""; // fetch() rejects a URL that contains credentials.
  url.searchParams.delete("open");
  const open = rows().filter((row) => row.open).slice(0, MAX_OPEN_ROWS);
  for (const row of open) url.searchParams.append("open", row.id);
  let stale = false;
  try {
    const text = await (await fetch(url, { signal: AbortSignal.timeout(10000) })).text();
    if (request === latestRequest) show(new DOMParser().parseFromString(text, "text/html"));
  } catch {
    stale = true; // The request failed, or returned some other page, such as a login form.
  }
  if (request !== latestRequest) return;
  byId("stale").hidden = !stale;
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

addEventListener("input", filter);
addEventListener("toggle", (event) => event.target.open && refresh(), true);
addEventListener("visibilitychange", () => document.hidden || refresh());
byId("health").addEventListener("click", (event) => {
  const row = event.target.hash && byId(event.target.hash.slice(1));
  if (!row) return;
  byId("filter").value = "";
  filter();
  row.open = true;
});
filter();
timer = setTimeout(refresh, REFRESH_MS);
