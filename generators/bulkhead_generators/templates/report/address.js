// Each view is a function of its address: the keys after `#`, which hold names and no numbers of
// ours, so that a link outlives the report. A notebook's frame has no address bar, and keeps its own.

const isFramed = document.body.classList.contains("framed");
let framedAddress = "";

const here = () =>
  Object.fromEntries(new URLSearchParams((isFramed ? framedAddress : location.hash).slice(1)));

const addressOf = (keys) =>
  `#${new URLSearchParams(Object.entries(keys).filter(([, value]) => value != null))}`;

function go(address) {
  if (isFramed) framedAddress = address;
  else if (address !== location.hash) return void (location.hash = address);
  show(true);
}

// Notes a setting of the view that is shown, without a step for Back.
function amend(changes) {
  const address = addressOf({ ...here(), ...changes });
  if (isFramed) framedAddress = address;
  else history.replaceState(null, "", address);
}

addEventListener("hashchange", () => show(true));
document.addEventListener("click", (event) => {
  const address = event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!address || (!isFramed && address !== location.hash)) return;
  event.preventDefault();
  go(address);
});
