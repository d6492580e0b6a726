// Sends the controls' forms without leaving the page. Several may be on their way at once.
const ACTION_TIMEOUT_MS = 120000; // Running many failed calls again takes a while.

const busyForms = new Set();

async function post(form, button) {
  if (busyForms.has(form)) return;
  const body = new URLSearchParams(new FormData(form)); // Before the question lets the row change.
  body.set("action", button.value);
  if (button.dataset.ask && !confirm(button.dataset.ask)) return;
  const what = `${button.textContent} (${form.ariaLabel})`;
  hasActedHere = true;
  busyForms.add(form);
  showBusyForms();
  const options = { method: "POST", body, signal: AbortSignal.timeout(ACTION_TIMEOUT_MS) };
  showOutcome(what, await request("action", "", options));
  // The form stays busy until it shows the new state, or a second press could undo the first.
  await refresh();
  busyForms.delete(form);
  form.ariaBusy = null;
}

function showOutcome(what, answer) {
  const message = answer.page?.getElementById("message");
  if (message && answer.response.ok) {
    const tone = answer.page.getElementById("health").className;
    showMessage(message.textContent, tone, message.dataset.watch);
    return;
  }
  const outcome = message || isSignedOut(answer) ? "was not done" : "may or may not have been done";
  const shown = showMessage(`${what} ${outcome}. ${message?.textContent ?? causeOf(answer).text}`, "bad");
  if (!message) shown.classList.add("of-outage");
}

function showBusyForms() {
  for (const form of busyForms) form.ariaBusy = "true";
}

// The second click of a double-click may land on another button, so it never counts.
addEventListener(
  "click",
  (event) => event.detail > 1 && event.target.closest(".controls") && event.preventDefault(),
  true,
);
