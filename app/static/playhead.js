// Play, step and scrub. The position lives here, so no input waits for the server.

import { getParameter, setParameter } from "./address.js";
import { createElement } from "./common.js";

const DEFAULT_DURATION_SECONDS = 20;
// After a longer gap, such as a hidden tab, playback resumes where it was.
const MAX_TICK_SECONDS = 1;
const previousStreamIds = new Map();

export class Playhead {
  /**
   * @param parameterPrefix Precedes `round` and `speed` in the address.
   * @param onChange Called when the round or its data may have changed.
   */
  constructor(container, parameterPrefix, onChange) {
    this.roundParameter = `${parameterPrefix}round`;
    this.speedParameter = `${parameterPrefix}speed`;
    this.onChange = onChange;
    this.isPlaying = this.isDragging = false;
    this.playButton = createButton("Play", () => this.setPlaying(!this.isPlaying), "primary");
    this.scrubber = createElement("input", {
      type: "range",
      min: 1,
      ariaLabel: "Rating number",
      oninput: () => this.seek(this.scrubber.valueAsNumber),
      onpointerdown: () => this.startDrag(),
    });
    this.speedSelect = createElement("select", {
      ariaLabel: "Speed",
      onchange: () => setParameter(this.speedParameter, this.speedSelect.value),
    });
    const buttons = createElement(
      "div",
      { className: "button-row" },
      this.playButton,
      createButton("Back", () => this.pauseAt(this.round - 1)),
      createButton("Step", () => this.pauseAt(this.round + 1)),
      createButton("Reset", () => this.pauseAt(1)),
      createButton("End", () => this.pauseAt(this.roundCount)),
    );
    container.replaceChildren(buttons, this.scrubber, this.speedSelect);
  }

  get round() {
    return Math.floor(this.position);
  }

  /** Until the user chooses a round, the position follows the computation up to the middle. */
  updateStream({ streamId, roundCount, computedCount }) {
    this.computedCount = computedCount;
    if (this.roundCount === undefined) this.initializeStream(streamId, roundCount);
    this.scrubber.style.setProperty("--computed", `${(100 * computedCount) / roundCount}%`);
    const defaultPosition = Math.min(computedCount, Math.ceil(roundCount / 2));
    this.showPosition(this.followsComputation ? defaultPosition : this.position);
    this.onChange();
  }

  initializeStream(streamId, roundCount) {
    this.roundCount = this.scrubber.max = roundCount;
    if ((previousStreamIds.get(this.roundParameter) ?? streamId) !== streamId) {
      setParameter(this.roundParameter, null);
      setParameter(this.speedParameter, null);
    }
    previousStreamIds.set(this.roundParameter, streamId);
    this.position = Number(getParameter(this.roundParameter));
    this.followsComputation = !(this.position >= 1);

    const speeds = listSpeeds(roundCount);
    const speed =
      Number(getParameter(this.speedParameter)) || roundCount / DEFAULT_DURATION_SECONDS;
    const options = speeds.map(
      (value) => new Option(`${value.toLocaleString("en")} a second`, value),
    );
    this.speedSelect.append(...options);
    this.speedSelect.value = speeds.findLast((value) => value <= speed) ?? 1;
  }

  seek(position, isThrottled = false) {
    const previousRound = this.round;
    this.followsComputation = false;
    this.showPosition(position);
    setParameter(this.roundParameter, this.round, isThrottled || this.isDragging);
    if (this.round !== previousRound) this.onChange();
  }

  showPosition(position) {
    this.position = Math.min(Math.max(position, 1), this.roundCount);
    if (!this.isDragging) this.scrubber.value = this.round;
    this.scrubber.style.setProperty("--played", `${(100 * this.round) / this.roundCount}%`);
  }

  startDrag() {
    this.isDragging = true;
    const listeners = new AbortController();
    const endDrag = () => {
      listeners.abort();
      this.isDragging = false;
      this.seek(this.scrubber.valueAsNumber);
    };
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, endDrag, { signal: listeners.signal });
    }
  }

  pauseAt(round) {
    this.setPlaying(false);
    this.seek(round);
  }

  setPlaying(isPlaying) {
    if (isPlaying === this.isPlaying) return;
    this.isPlaying = isPlaying;
    this.playButton.textContent = isPlaying ? "Pause" : "Play";
    this.playButton.dataset.icon = this.playButton.textContent;
    cancelAnimationFrame(this.animationFrame);
    this.seek(isPlaying && this.round === this.roundCount ? 1 : this.round);
    if (isPlaying) this.scheduleTick();
  }

  scheduleTick() {
    const startTime = performance.now();
    this.animationFrame = requestAnimationFrame(() => {
      if (!this.scrubber.isConnected) return;
      const seconds = Math.min((performance.now() - startTime) / 1000, MAX_TICK_SECONDS);
      this.scheduleTick();
      if (this.isDragging) return;
      const limit = Math.max(this.computedCount, this.position);
      this.seek(Math.min(this.position + seconds * this.speedSelect.value, limit), true);
      if (this.round === this.roundCount) this.setPlaying(false);
    });
  }
}

function createButton(label, onclick, className = "") {
  const button = createElement("button", { className, onclick }, label);
  button.dataset.icon = label;
  return button;
}

/** Return 1, 2, 5, 10, 20, ... ratings a second, up to half of `roundCount`. */
function listSpeeds(roundCount) {
  const speeds = Array.from(
    { length: 27 },
    (_, index) => [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3),
  );
  return speeds.filter((speed) => speed <= Math.max(roundCount / 2, 1));
}
