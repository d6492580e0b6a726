// Keeps what the reader is looking or pointing at in its place on the screen, through a refresh.

let hasActedHere = false; // Once a button is pressed, its row may go, until the pointer moves.

function pointedControls() {
  return hasActedHere ? null : document.querySelector(".controls:hover");
}

function isPointedAt(node) {
  return node.contains(pointedControls());
}

// Returns a function that puts that back where it is now.
function rememberPosition() {
  const controls = pointedControls();
  if (controls) {
    const top = controls.getBoundingClientRect().top;
    return () => controls.isConnected && holdAt(controls, top);
  }
  const visible = all(".job")
    .map((row) => ({ row, box: row.getBoundingClientRect(), classes: row.className }))
    .filter(({ box }) => scrollY > 0 && box.bottom > 0 && box.top < innerHeight);
  return () => {
    document.body.style.minHeight = document.body.style.paddingTop = "";
    const present = visible.filter(({ row }) => row.isConnected);
    const anchor =
      present.find(({ row }) => isInUse(row) || row.querySelector("[open]")) ??
      present.find(({ row, classes }) => row.className === classes); // Others have been sorted away.
    if (anchor) scrollBy(0, anchor.row.getBoundingClientRect().top - anchor.box.top);
  };
}

// A page cannot scroll past its ends, so it is made longer where need be.
function holdAt(element, top) {
  const style = document.body.style;
  style.paddingTop = "";
  const target = scrollY + element.getBoundingClientRect().top - top;
  style.paddingTop = `${Math.max(-target, 0)}px`;
  style.minHeight = `${Math.max(target, 0) + innerHeight}px`;
  scrollTo(scrollX, Math.max(target, 0));
}

addEventListener("pointermove", (event) => {
  if (event.movementX || event.movementY) hasActedHere = false;
});
