// Calls the HTTP API with the token in this tab's session storage.

const TOKEN_KEY = "blockx-token";
const GET_TIMEOUT_MS = 20_000;
/** The Unix time of the latest response by the scheduler's clock, which can differ from the browser's. */
let schedulerTimeMs = 0;

/** A failed request. `status` is the HTTP status, or 0 if there was no response. */
class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isOutage() {
    return this.status === 0 || this.status > 501;
  }
}

/** A template tag that percent-encodes each interpolated value as one URL component. */
const encodePath = (literals, ...values) => String.raw(literals, ...values.map(encodeURIComponent));

/** Returns `?name=value&…` for the `parameters` that are present and not empty, or "" if there are none. */
function buildQueryString(parameters) {
  const entries = Object.entries(parameters).filter(([, value]) => isPresent(value) && value !== "");
  return entries.length ? `?${new URLSearchParams(entries)}` : "";
}

/**
 * Sends a request to `v1/${path}` and returns the parsed response, or throws an `ApiError`.
 *
 * `body` is JSON text, so that its large integers are never rounded to JavaScript numbers.
 */
async function callApi(path, method = "GET", body = undefined) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const signal = method === "GET" ? AbortSignal.timeout(GET_TIMEOUT_MS) : undefined;
  let response;
  let text;
  try {
    response = await fetch(`v1/${path}`, { method, headers, body, signal, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The scheduler is unreachable.");
  }
  schedulerTimeMs = Date.parse(response.headers.get("Date")) || schedulerTimeMs;
  if (response.ok) return JSON.parse(text);
  // An error from a proxy is not JSON.
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new ApiError(response.status, isJson ? JSON.parse(text).message : `The server answered ${response.status}.`);
}

/** A `catch` handler that turns a 404 into null, for a resource that may have been deleted since it was listed. */
function ignoreNotFound(error) {
  if (error.status !== 404) throw error;
  return null;
}
