// The entry point of the page component: it follows one job and draws its results.

import { getParameter, setParameter, setServerParameters } from "./address.js";
import { drawChart } from "./charts.js";
import { createElement, downloadFile, RequestError, requestJson, sleep } from "./common.js";
import { Playhead } from "./playhead.js";
import { RecommendPanel } from "./recommend.js";

const RUNNING_POLL_MS = 120;
const IDLE_POLL_MS = 2000;
// A job also disappears just before a new one replaces it, which needs no further run.
const EXPIRY_DELAY_MS = 1500;
const STALL_TIMEOUT_MS = 4000;
const COMPILATION_NOTE = "A first run also compiles kernels, for up to a minute.";
const jobViews = new WeakMap();
let sessionId = null;

/** Called by Streamlit with the component's `data`, which is JSON in UTF-8. */
export function updateComponent({ parentElement, data: bytes, setTriggerValue }) {
  const data = JSON.parse(new TextDecoder().decode(bytes));
  // After a long disconnection, Streamlit starts a new session from the address that the page was
  // loaded with. The current settings are in the address bar.
  if ((sessionId ??= data.sessionId) !== data.sessionId) return location.reload();
  if (data.settings) return setServerParameters(data.settings);
  const previousView = jobViews.get(parentElement);
  if (previousView?.jobId === data.jobId) return;
  // Keep the scroll position until the new results arrive.
  const minHeight = previousView?.root.offsetHeight ?? 0;
  previousView?.root.remove();
  const requestRerun = () => setTriggerValue("expired", true);
  const view = new JobView(parentElement, data, requestRerun);
  view.root.style.minHeight = `${minHeight}px`;
  jobViews.set(parentElement, view);
}

/** Polls a job, and shows its progress and its latest view. It ends when `root` is removed. */
class JobView {
  constructor(parentElement, { jobId, kind }, requestRerun) {
    Object.assign(this, { jobId, kind, requestRerun, url: `jobs/${jobId}`, version: -1 });
    this.statusBar = this.createStatusBar();
    this.errorBox = createElement("div", {
      className: "message error",
      role: "alert",
      hidden: true,
    });
    this.content = createElement("div", { className: "content" });
    this.root = createElement(
      "div",
      { className: "job" },
      this.errorBox,
      this.statusBar,
      this.content,
    );
    this.root.addEventListener("click", (event) => this.handleClick(event));
    this.root.addEventListener("seek", (event) => this.playhead?.seek(event.detail));
    parentElement.append(this.root);
    this.pollStatus();
  }

  createStatusBar() {
    this.stageLabel = createElement("span", { className: "stage" });
    this.progressBar = createElement("progress", { max: 1, ariaLabel: "Progress" });
    this.statusButton = createElement("button", { onclick: () => this.toggleJob() });
    const parts = [this.stageLabel, this.progressBar, this.statusButton];
    return createElement("div", { className: "status-bar", hidden: true }, ...parts);
  }

  async toggleJob() {
    const action = this.root.dataset.state === "running" ? "stop" : "start";
    await requestJson(`${this.url}/${action}`, {}, {}).catch((error) =>
      this.showError(error.message),
    );
    this.wakeUp();
  }

  async pollStatus() {
    while (this.root.isConnected) {
      let delay = IDLE_POLL_MS;
      try {
        const status = await requestJson(this.url, { version: this.version });
        if (!this.root.isConnected) return;
        this.showStatus(status);
        if (status.state === "running") delay = RUNNING_POLL_MS;
      } catch (error) {
        if (!(error instanceof RequestError)) throw error;
        if (!this.root.isConnected) return;
        if (error.status !== 404) this.showError(error.message);
        else this.expiryTimer ??= setTimeout(() => this.handleExpiry(), EXPIRY_DELAY_MS);
      }
      await Promise.race([sleep(delay), new Promise((resolve) => (this.wakeUp = resolve))]);
    }
  }

  handleExpiry() {
    this.expiryTimer = null;
    if (this.root.isConnected) this.requestRerun();
  }

  showError(message) {
    this.errorBox.hidden = !message;
    if (this.errorBox.textContent !== (message ?? "")) this.errorBox.textContent = message ?? "";
  }

  showStatus({ state, version, stage, fraction, error, view }) {
    this.version = version;
    if (view !== undefined) this.showView(view);
    this.root.dataset.state = state;
    if (state !== "running") this.root.style.minHeight = "";
    this.showError(error);
    this.statusBar.hidden = state === "finished" || state === "failed";
    this.statusBar.classList.toggle("floating", this.content.childElementCount > 0);
    this.progressBar.hidden = state !== "running";
    this.progressBar.value = fraction;
    this.stageLabel.textContent =
      state === "running" ? this.describeStage(stage, fraction) : "Stopped before the end.";
    // Replacing the text node between pointerdown and pointerup can cancel a click.
    const label = state === "running" ? "Stop" : "Start again";
    if (this.statusButton.textContent !== label) this.statusButton.textContent = label;
  }

  /** Compilation reports no progress, so a stalled stage mentions it. */
  describeStage(stage, fraction) {
    const signature = `${stage} ${fraction}`;
    if (this.progressSignature !== signature) this.progressTime = performance.now();
    this.progressSignature = signature;
    const isStalled = performance.now() - this.progressTime > STALL_TIMEOUT_MS;
    const text = stage || "Starting";
    return isStalled && !stage.startsWith("Compiling") ? `${text}. ${COMPILATION_NOTE}` : text;
  }

  showView(view) {
    if (view === null) {
      this.content.replaceChildren();
      this.layout = this.playhead = this.recommendPanel = undefined;
    } else if (view.recommender) {
      this.recommendPanel ??= new RecommendPanel(this.content, this.url, view.recommender);
    } else {
      if (this.layout !== view.layout) this.content.innerHTML = this.layout = view.layout;
      this.fillSlots(view.blocks);
      if (view.playhead) {
        const parameterPrefix = this.kind === "replay" ? "" : `${this.kind}_`;
        this.playhead ??= new Playhead(this.findSlot("playhead"), parameterPrefix, () =>
          this.loadFrame(),
        );
        this.playhead.updateStream(view.playhead);
      }
    }
  }

  findSlot(key) {
    return this.content.querySelector(`[data-slot="${key}"]`);
  }

  /** Redraw the blocks that changed. The server has escaped all text in `html`. */
  fillSlots(blocks) {
    for (const [key, block] of Object.entries(blocks)) {
      const slot = this.findSlot(key);
      const signature = JSON.stringify(block);
      if (!slot || slot.signature === signature) continue;
      slot.signature = signature;
      if (slot.html !== block.html) slot.innerHTML = slot.html = block.html;
      if (block.chart) drawChart(slot.querySelector(".plot"), block.chart);
    }
  }

  handleClick(event) {
    const { file, parameter, value } = event.target.closest("button")?.dataset ?? {};
    if (file) downloadFile(this.url, file);
    if (parameter) {
      setParameter(parameter, value);
      this.loadFrame();
    }
  }

  /** Move the cursors now, and fetch the round's blocks. One request is in flight at a time. */
  async loadFrame() {
    const playhead = this.playhead;
    for (const plot of this.content.querySelectorAll(".plot")) plot.moveCursor?.(playhead.round);
    this.isFrameStale = true;
    if (this.isLoadingFrame) return;
    this.isLoadingFrame = true;
    while (this.isFrameStale && this.playhead && this.root.isConnected) {
      this.isFrameStale = false;
      const parameters = {
        round: this.playhead.round,
        heatmap: getParameter("heatmap"),
        playout: getParameter("playout"),
      };
      try {
        this.showFrame(await requestJson(`${this.url}/frame`, parameters));
      } catch (error) {
        if (!(error instanceof RequestError)) throw error;
        this.isFrameStale = true;
        this.wakeUp();
        await sleep(500);
      }
    }
    this.isLoadingFrame = false;
  }

  showFrame({ blocks, selection }) {
    this.fillSlots(blocks);
    for (const button of this.content.querySelectorAll("button[data-parameter]")) {
      button.ariaPressed = selection[button.dataset.parameter] === button.dataset.value;
    }
  }
}
