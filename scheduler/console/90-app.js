// Handles sign-in, routes the URL fragment to a page, and refreshes that page periodically.

const MIN_REFRESH_INTERVAL_MS = 2000;
/**
 * The page factory for each route `#/<section>/<name>?<query>`. A factory receives the name and the query's
 * `URLSearchParams`, and returns `{ title, content, loadData }`. `loadData` updates `content` at every refresh.
 */
const PAGE_FACTORIES = new Map([
  ["tables", (tableName) => (tableName ? createTablePage(tableName) : createTableListPage())],
  ["backfills", createBackfillsPage],
  ["live", createLivePage],
  ["workers", createWorkersPage],
  ["failures", createFailuresPage],
  ["functions", createFunctionsPage],
]);
const ROUTE_PATTERN = /^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/;
const TOKEN_FRAGMENT_PREFIX = "#token=";

const mainElement = document.querySelector("main");
const navigationBar = document.querySelector("nav");
const outageBanner = document.querySelector("#outage");
const signOutButton = document.querySelector("#sign-out");
/** Null while the sign-in form is shown. */
let currentPage = null;
let refreshTimer;

/** Loads the current page's data and schedules the next refresh. A slow load lengthens the interval. */
async function refreshPage() {
  const page = currentPage;
  if (!page) return;
  // A refresh that is requested during a load runs as soon as the load ends.
  page.isRefreshPending = page.isLoading;
  if (page.isLoading) return;
  clearTimeout(refreshTimer);
  const startTime = performance.now();
  let error = null;
  page.isLoading = true;
  try {
    await page.loadData();
  } catch (loadError) {
    error = loadError;
  }
  page.isLoading = false;
  if (page !== currentPage) return;
  if (error?.status === 401) {
    showSignInForm("The scheduler refused that token.");
    return;
  }
  if (!error) page.loadTimeText = new Date().toLocaleTimeString();
  const ageText = page.loadTimeText ? ` This page is as it was at ${page.loadTimeText}.` : "";
  patchChildren(outageBanner, error?.isOutage ? `${error.message}${ageText} Trying again…` : null);
  patchChildren(page.errorContainer, error && !error.isOutage ? h("p.error", error.message) : null);
  const loadDurationMs = performance.now() - startTime;
  const intervalMs = error ? MIN_REFRESH_INTERVAL_MS : Math.max(MIN_REFRESH_INTERVAL_MS, 4 * loadDurationMs);
  refreshTimer = setTimeout(refreshPageIfVisible, page.isRefreshPending ? 0 : intervalMs);
}

function refreshPageIfVisible() {
  if (!document.hidden) refreshPage();
}

function setNavigationVisible(isVisible) {
  navigationBar.hidden = !isVisible;
  signOutButton.hidden = !isVisible;
}

/** Discards the stored token and shows the sign-in form, with `errorMessage` unless it is null. */
function showSignInForm(errorMessage) {
  sessionStorage.removeItem(TOKEN_KEY);
  currentPage = null;
  setNavigationVisible(false);
  patchChildren(outageBanner);
  // An HTTP header allows only printable ASCII.
  const tokenInput = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
  function handleSubmit(event) {
    event.preventDefault();
    sessionStorage.setItem(TOKEN_KEY, tokenInput.value.trim());
    showCurrentRoute();
  }
  const hint = ["Use the scheduler's ", h("code", "BLOCKX_TOKEN"), ", or the ", h("code", "token"), " file in its home."];
  mainElement.replaceChildren(
    h(
      "form.card.stack.sign-in",
      { onsubmit: handleSubmit },
      h("div", h("h1", "Sign in"), h("p.muted", hint)),
      renderFormField("Token", tokenInput),
      errorMessage && h("p.error", { role: "alert" }, errorMessage),
      h("button.primary", "Sign in"),
    ),
  );
  tokenInput.focus();
}

/** Percent-decodes `text`. Returns it unchanged if it is malformed. */
function decodeUrlComponent(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Shows the page that the URL fragment names. A `#token=` fragment is stored and removed from the URL first. */
function showCurrentRoute() {
  if (location.hash.startsWith(TOKEN_FRAGMENT_PREFIX)) {
    sessionStorage.setItem(TOKEN_KEY, decodeUrlComponent(location.hash.slice(TOKEN_FRAGMENT_PREFIX.length)));
    history.replaceState(null, "", location.pathname + location.search);
  }
  if (!sessionStorage.getItem(TOKEN_KEY)) {
    showSignInForm(null);
    return;
  }
  const [, requestedSection, name = "", queryString = ""] = location.hash.match(ROUTE_PATTERN) ?? [];
  const section = PAGE_FACTORIES.has(requestedSection) ? requestedSection : "tables";
  const createPage = PAGE_FACTORIES.get(section);
  const page = createPage(decodeUrlComponent(name), new URLSearchParams(queryString));
  page.errorContainer = h("div.stack", { role: "alert" });
  currentPage = page;
  setNavigationVisible(true);
  for (const link of navigationBar.children) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  document.title = `${page.title} · BlockX`;
  mainElement.replaceChildren(h("div.stack", h("h1", page.title), page.errorContainer, page.content));
  refreshPage();
}

signOutButton.onclick = () => showSignInForm(null);
document.addEventListener("visibilitychange", refreshPageIfVisible);
addEventListener("hashchange", () => {
  showCurrentRoute();
  if (currentPage) mainElement.focus({ preventScroll: true });
  scrollTo(0, 0);
});
showCurrentRoute();
