// Refreshes the page in place, and sends its forms without leaving it. The page works without this.
const REFRESH_MS = 3000;
const HIDDEN_REFRESH_MS = 30000; // A tab in the background still shows its title.
const TIMEOUT_MS = 10000;
const TYPING_PAUSE_MS = 150;
const RESULT_SHOWN_MS = 10000;
const MOST_OPEN = 50; // Each adds to the URL.
const SIGNED_OUT = {
  title: "Sign in again",
  text: "Your sign-in has expired or lost its access, so this page is out of date. ",
  link: "Sign in again",
};
const NO_ANSWER = {
  title: "Out of date",
  text: "The server does not answer, so this page is out of date. It keeps trying.",
};

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
let view = new URLSearchParams(location.search);
let latestRefresh = 0;
let refreshTimer;
let resultTimer;
let isPosting = false;

// Gives the response with its page. A redirect is not followed, since it leads to a sign-in.
async function request(route, query, options = {}) {
  // Unlike `location.href`, this has no credentials, which fetch() would reject.
  const url = new URL(route, location.origin + location.pathname);
  url.search = query;
  const response = await fetch(url, {
    headers: { "X-Katalyst-Page": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
    ...options,
  });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

function refreshIn(delay) {
  latestRefresh++; // An answer that is on its way no longer counts.
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refresh, delay);
}

async function refresh() {
  const number = latestRefresh;
  const answer = await request("", currentQuery()).catch(() => null);
  if (number !== latestRefresh) return;
  refreshIn(document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  if (answer?.page.getElementById("listing")) showPage(answer.page);
  else showOutage(answer && asksForSignIn(answer.response) ? SIGNED_OUT : NO_ANSWER);
}

// Some sites answer 200 with their sign-in form.
function asksForSignIn(response) {
  return response.ok || response.type === "opaqueredirect" || [401, 403].includes(response.status);
}

// Also puts the view in the address bar, so that a reload or a shared link shows the same.
function currentQuery() {
  view.delete("open");
  for (const details of all("details[open]").slice(0, MOST_OPEN)) view.append("open", details.id);
  const search = String(view) && `?${view}`;
  if (search !== location.search) history.replaceState(null, "", `./${search}`);
  const query = new URLSearchParams(view);
  for (const row of all(".job").filter(isInUse).slice(0, 2)) query.append("keep", row.dataset.key);
  return query;
}

function showPage(page) {
  const focusedRow = document.activeElement.closest(".job");
  const restoreScroll = rememberScroll();
  document.title = page.title;
  document.body.classList.remove("out-of-date");
  byId("outage").replaceChildren();
  document.querySelector("main").className = page.querySelector("main").className;
  for (const part of all("[data-live]", page)) patch(byId(part.id), part);
  restoreScroll();
  // The button that had the focus may be gone, as after Remove.
  if (focusedRow?.isConnected && document.activeElement === document.body) {
    focusedRow.querySelector("summary").focus({ preventScroll: true });
  }
}

// Gives a function that scrolls the row being read back to where it is now.
function rememberScroll() {
  const visible = all(".job")
    .map((row) => ({ row, box: row.getBoundingClientRect(), classes: row.className }))
    .filter(({ box }) => scrollY > 0 && box.bottom > 0 && box.top < innerHeight);
  return () => {
    const present = visible.filter(({ row }) => row.isConnected);
    const anchor =
      present.find(({ row }) => isInUse(row) || row.querySelector("[open]")) ??
      present.find(({ row, classes }) => row.className === classes); // Others have been sorted away.
    if (anchor) scrollBy(0, anchor.row.getBoundingClientRect().top - anchor.box.top);
  };
}

function showOutage({ title, text, link }) {
  if (document.title === `${title} · Jobs`) return;
  document.title = `${title} · Jobs`;
  document.body.classList.add("out-of-date");
  byId("health").className = "doubtful";
  byId("health").querySelector("h2").textContent = title;
  byId("outage").replaceChildren(text);
  if (link) {
    const reload = Object.assign(document.createElement("a"), { href: "", textContent: link });
    byId("outage").append(reload);
  }
}

function showResult(text, succeeded) {
  const result = byId("result");
  result.textContent = text;
  result.className = succeeded ? "good" : "bad";
  clearTimeout(resultTimer);
  if (succeeded) resultTimer = setTimeout(hideResult, RESULT_SHOWN_MS);
}

function hideResult() {
  byId("result").replaceChildren();
}

async function post(form, button) {
  if (isPosting) return;
  isPosting = true;
  hideResult();
  form.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form));
  body.set("action", button.value);
  const answer = await request("action", "", { method: "POST", body }).catch(() => null);
  const message = answer?.page.getElementById("message");
  if (message) showResult(message.textContent, answer.response.ok);
  else if (answer && asksForSignIn(answer.response)) showResult("Not done: sign in again.", false);
  else showResult("The server did not answer, so this may or may not have been done.", false);
  form.ariaBusy = null;
  isPosting = false;
  refreshIn(0);
}

function search() {
  view = new URLSearchParams([...new FormData(byId("search"))].filter(([, value]) => value));
  for (const details of all(".job details[open]")) details.open = false; // An open row would stay.
  refreshIn(TYPING_PAUSE_MS);
}

function lookUpCall(form) {
  for (const name of ["task", "key"]) view.set(name, form.elements[name].value);
  refreshIn(0);
}

function onSubmit(event) {
  event.preventDefault();
  const form = event.target;
  if (form.matches(".controls")) post(form, event.submitter);
  else if (form.matches(".look-up")) lookUpCall(form);
  else search();
}

function onToggle({ target }) {
  if (target.open && target.querySelector(":scope > .more > .load")) refreshIn(0);
  else currentQuery();
}

function onKey(event) {
  if (event.key === "Escape") hideResult();
  if (event.key === "/" && !event.target.matches("input") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("search").elements.q.focus();
  }
}

addEventListener("submit", onSubmit);
addEventListener("toggle", onToggle, true);
addEventListener("keydown", onKey);
addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
byId("search").addEventListener("input", search);
byId("result").addEventListener("click", hideResult);
document.body.classList.add("scripted");
refreshIn(REFRESH_MS);
