// Keeps a live page fresh and the focus in its place, and works the slider. Every page is complete without this.

const PAUSE_MS = 2000;
const PAUSE_MAX_MS = 120000;
const TIMEOUT_MS = 30000;
const FOCUS = "evenhand.focus";
let pointerMoved = -Infinity;

// What someone is typing in, aiming at or copying from must not move.
function inUse(element) {
  if (!element.matches("form, tbody, ul, ol, .verdict")) return false;
  const selection = getSelection();
  return (
    element.querySelector(":focus-visible, :active, input:focus, select:focus") !== null ||
    (element.matches(":hover") && performance.now() - pointerMoved < PAUSE_MS) ||
    (!selection.isCollapsed && selection.containsNode(element, true))
  );
}

// Changing nodes in place keeps the focus, the scrolling and what has been unfolded.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (inUse(old)) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { namespaceURI, name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttributeNS(namespaceURI, name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, place) => (place < olds.length ? patch(olds[place], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

// An element is known again by its id. A link without one is known by where it leads, whatever the moment.
function identity(element) {
  if (element.id) return `#${element.id}`;
  if (!(element instanceof HTMLAnchorElement) || !element.href) return `${element.tagName} ${element.name ?? element.textContent}`;
  const url = new URL(element.href);
  url.searchParams.delete("at");
  url.searchParams.delete("cursor");
  return `${url} ${element.rel} ${element.matches(".moment") ? element.title : ""}`;
}

function alike(name) {
  const focusable = document.querySelectorAll("a, button, input, select, summary, main");
  return [...focusable].filter((element) => identity(element) === name);
}

function placeOfFocus() {
  const element = document.activeElement;
  if (!element || element === document.body) return null;
  return { name: identity(element), index: alike(identity(element)).indexOf(element) };
}

// If the element has gone, the keyboard goes on from the content, and not from the top of the page.
function refocus(place, options) {
  const found = alike(place.name);
  (found[place.index] ?? found.at(-1) ?? document.getElementById("main"))?.focus(options);
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401 || response.redirected) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("main")) throw new Error("Something other than the console answered.");
  document.title = page.title;
  const place = placeOfFocus();
  patch(document.body, page.body);
  if (place && identity(document.activeElement) !== place.name) refocus(place, { preventScroll: true });
}

// A page that is slow to make is asked for less often: an expected start can take seconds on a large cluster.
async function follow(pause) {
  while (document.querySelector("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const began = performance.now();
    try {
      await refresh();
      pause = Math.min(Math.max(PAUSE_MS, 10 * (performance.now() - began)), PAUSE_MAX_MS);
    } catch {
      showOffline();
    }
  }
}

// The next page that arrives undoes this.
function showOffline() {
  document.getElementById("offline").hidden = false;
  document.querySelector(".time")?.classList.replace("live", "stale");
  document.getElementById("liveness")?.replaceChildren("Offline");
}

// A step in time, a filter or the next page of a list loads the same page anew, which would drop the focus.
function keepFocus(target) {
  const place = placeOfFocus();
  if (place && new URL(target).pathname === location.pathname) {
    sessionStorage.setItem(FOCUS, JSON.stringify({ ...place, path: location.pathname }));
  }
}

function resumeFocus() {
  const place = JSON.parse(sessionStorage.getItem(FOCUS));
  sessionStorage.removeItem(FOCUS);
  if (place?.path === location.pathname) refocus(place, { preventScroll: true });
}

// Sent from here, the form leaves no entry in the browser's history, to which Back would have to send it again.
async function sendToken(event) {
  event.preventDefault();
  const form = event.target;
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
  if (response?.redirected && location.pathname === "/sign-in") location.replace(response.url);
  else if (response?.redirected) location.reload();
  else if (response?.status === 401) document.getElementById("refused").hidden = false;
  else form.submit();
}

// A browser withholds the cookie when a link on another site leads here, but not from this page's own requests.
async function resume(form) {
  if (document.referrer.startsWith(`${location.origin}/`)) return;
  const target = form.elements.next.value;
  if ((await fetch(target)).status !== 401) location.replace(target);
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (link instanceof HTMLAnchorElement && !link.hash && !event.ctrlKey && !event.metaKey) keepFocus(link.href);
});

addEventListener("submit", ({ target, submitter }) => {
  if (!submitter?.hasAttribute("formaction")) keepFocus(target.action);
});

addEventListener("pointermove", () => (pointerMoved = performance.now()));

addEventListener("input", ({ target }) => {
  if (target.type !== "range") return;
  const [first, newest] = [Number(target.dataset.first), Number(target.dataset.newest)];
  const moment = new Date(first + ((newest - first) * target.value) / target.max).toISOString();
  target.form.elements.at.value = target.value === target.max ? "" : moment;
  target.setAttribute("aria-valuetext", moment);
});

// By keyboard it takes Enter, or each arrow would load a page.
addEventListener("pointerup", ({ target }) => {
  if (target.type === "range") target.form.requestSubmit();
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("find")?.focus();
  }
});

const signIn = document.getElementById("sign-in");
if (signIn) {
  signIn.addEventListener("submit", sendToken);
  resume(signIn);
} else {
  resumeFocus();
  follow(PAUSE_MS);
}
