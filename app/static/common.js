// DOM and HTTP helpers.

const BASE_URL = new URL("..", import.meta.url);
const DISCONNECTED_MESSAGE = "The app is not answering. This page resumes when it does.";
const RESTARTED_MESSAGE = "The app was restarted. Open the new address that it printed.";

/** A failed request. `status` is 0 if there was no response. */
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Create an element with these DOM properties. Strings in `children` become text nodes. */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Resolve `path` under the app's base URL, which holds the token. Null parameters are omitted. */
function buildUrl(path, parameters = {}) {
  const url = new URL(path, BASE_URL);
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== null && value !== undefined) url.searchParams.set(name, value);
  }
  return url;
}

/** Send a GET request, or a POST request if there is a `body`, and return the parsed response. */
export async function requestJson(path, parameters, body) {
  const options = body && { method: "POST", body: JSON.stringify(body), keepalive: true };
  let response, text;
  try {
    response = await fetch(buildUrl(path, parameters), options);
    text = await response.text();
  } catch {
    throw new RequestError(DISCONNECTED_MESSAGE, 0);
  }
  if (response.ok) return JSON.parse(text);
  throw new RequestError(response.status === 403 ? RESTARTED_MESSAGE : text, response.status);
}

export function downloadFile(jobUrl, fileName) {
  createElement("a", { href: buildUrl(`${jobUrl}/files/${fileName}`), download: fileName }).click();
}
