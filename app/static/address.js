// Keeps the settings in the address. Unlike `st.query_params`, it adds no history entries.

const RETRY_DELAY_MS = 400;
const initialParameters = new URLSearchParams(location.search);
// The parameters that change in the browser, without a Streamlit run.
const browserParameters = new Map(
  [
    "round",
    "speed",
    "heatmap",
    "inside_round",
    "inside_speed",
    "playout",
    "user",
    "genre",
    "search",
  ].map((name) => [name, initialParameters.get(name)]),
);
let serverParameters = Object.fromEntries(initialParameters);
let pendingWrite = null;

export function getParameter(name) {
  return browserParameters.get(name);
}

/** Set a parameter, or remove it if `value` is null. With `isThrottled`, the write may be late. */
export function setParameter(name, value, isThrottled = false) {
  browserParameters.set(name, value === null ? null : String(value));
  if (isThrottled) scheduleWrite();
  else writeAddress();
}

export function setServerParameters(parameters) {
  serverParameters = parameters;
  writeAddress();
}

function scheduleWrite() {
  pendingWrite ??= setTimeout(() => {
    pendingWrite = null;
    writeAddress();
  }, RETRY_DELAY_MS);
}

function writeAddress() {
  const entries = Object.entries({ ...serverParameters, ...Object.fromEntries(browserParameters) });
  const url = new URL(location);
  url.search = new URLSearchParams(entries.filter(([, value]) => value !== null));
  if (url.href === location.href) return;
  // Above its rate limit, Safari throws and Chromium ignores the call, so every write is checked.
  scheduleWrite();
  try {
    history.replaceState(history.state, "", url);
  } catch (error) {
    if (error.name !== "SecurityError") throw error;
  }
}
