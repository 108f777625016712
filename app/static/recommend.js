// The Recommend page. A click shows at once, and waits in an outbox until the server has stored it.

import { getParameter, setParameter } from "./address.js";
import { createElement, downloadFile, RequestError, requestJson, sleep } from "./common.js";

const INITIAL_COUNTS = { matches: 7, recommendations: 10, rated: 5 };
const RETRY_DELAY_MS = 1000;
// A list that the pointer has left stays fixed for this long, in case it comes back.
const RELEASE_DELAY_MS = 700;
let previousDatasetId = null;

export class RecommendPanel {
  constructor(container, url, model) {
    Object.assign(this, { url, model, similarTo: null, counts: { ...INITIAL_COUNTS } });
    if ((previousDatasetId ?? model.datasetId) !== model.datasetId) {
      for (const name of ["user", "genre", "search"]) setParameter(name, null);
    }
    previousDatasetId = model.datasetId;
    this.outboxKey = `outbox:${model.datasetId}`;
    this.outbox = JSON.parse(sessionStorage.getItem(this.outboxKey) ?? "[]");
    // The current user's ratings of the listed items, as the server last reported them.
    this.ratings = new Map();
    this.user = getParameter("user");
    this.lists = Object.fromEntries(
      Object.keys(INITIAL_COUNTS).map((name) => [name, new TitleList(this, name)]),
    );
    this.listsToReplace = new Set(Object.keys(this.lists));
    this.root = this.createLayout();
    container.replaceChildren(this.root);
    this.synchronize();
  }

  createLayout() {
    this.errorBox = createElement("div", {
      className: "message error floating",
      role: "alert",
      hidden: true,
    });
    this.noticeBox = createElement("div", {
      className: "message notice",
      role: "status",
      hidden: true,
    });
    this.userSelect = createElement("select", {
      ariaLabel: "User",
      onchange: () => this.selectUser(this.userSelect.value),
    });
    const userInput = createElement("input", {
      ariaLabel: "Other user id",
      placeholder: "Other user id",
      size: 11,
    });
    userInput.onchange = () => {
      if (userInput.value.trim()) this.selectUser(userInput.value.trim());
      userInput.value = "";
    };
    const toolbar = createElement(
      "div",
      { className: "toolbar" },
      createElement("label", {}, "User ", this.userSelect),
      userInput,
      createElement("button", { onclick: () => this.selectUser(this.nextGuest) }, "New guest"),
      createElement(
        "button",
        { className: "save", onclick: () => this.saveModel() },
        "Save the model",
      ),
    );
    this.searchInput = createElement("input", {
      type: "search",
      ariaLabel: "Search titles",
      placeholder: "Search titles",
      value: getParameter("search") ?? "",
      oninput: () => this.showMatches(null),
    });
    this.similarButton = createElement(
      "button",
      { className: "link", hidden: true, onclick: () => this.showMatches(null) },
      "Back to the search",
    );
    const genreOptions = this.model.genres.map((genre) => new Option(genre));
    this.genreSelect = createElement(
      "select",
      { ariaLabel: "Genre", hidden: !genreOptions.length },
      new Option("All genres", ""),
      ...genreOptions,
    );
    if (this.model.genres.includes(getParameter("genre")))
      this.genreSelect.value = getParameter("genre");
    this.genreSelect.onchange = () => {
      setParameter("genre", this.genreSelect.value || null);
      this.replaceLists("recommendations");
    };
    this.deleteButton = createElement("button", {
      className: "link",
      onclick: () => this.deleteStoredRatings(),
    });

    const { matches, recommendations, rated } = this.lists;
    matches.header.append(createElement("h2", {}, "Rate titles"), this.searchInput);
    matches.footer.append(this.similarButton, matches.updateButton);
    recommendations.header.append(
      createElement("h2", {}, "Recommended"),
      recommendations.updateButton,
      this.genreSelect,
    );
    rated.header.append(createElement("h2", {}, "Ratings so far"), rated.updateButton);
    const footer = createElement(
      "p",
      { className: "caption" },
      this.model.description,
      " ",
      this.deleteButton,
    );
    const columns = createElement(
      "div",
      { className: "title-lists" },
      matches.root,
      recommendations.root,
      rated.root,
    );
    return createElement(
      "div",
      { className: "content" },
      this.errorBox,
      this.noticeBox,
      toolbar,
      columns,
      footer,
    );
  }

  selectUser(user) {
    this.user = user;
    setParameter("user", user);
    this.counts.rated = INITIAL_COUNTS.rated;
    this.ratings.clear();
    this.showRatings();
    this.replaceLists(...Object.keys(this.lists));
  }

  /** List the titles that are similar to `entry`, or the search results if it is null. */
  showMatches(entry) {
    this.similarTo = entry;
    this.counts.matches = INITIAL_COUNTS.matches;
    setParameter("search", this.searchInput.value || null);
    this.replaceLists("matches");
    if (entry) this.lists.matches.root.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  showMore(name) {
    this.counts[name] *= 3;
    this.replaceLists(name);
  }

  /** Refresh, and replace the rows of the named lists even if the pointer is over them. */
  replaceLists(...names) {
    for (const name of names) this.listsToReplace.add(name);
    this.synchronize();
  }

  getRating(item) {
    const change = this.outbox.findLast((entry) => entry.user === this.user && entry.item === item);
    return change ? change.rating : (this.ratings.get(item) ?? null);
  }

  /** Set a rating, or remove it if `rating` is null. Setting the current value does nothing. */
  setRating(item, rating) {
    if (this.getRating(item) === rating) return;
    this.outbox.push({ user: this.user, item, rating });
    this.saveOutbox();
    setParameter("user", this.user);
    this.showError(null);
    this.showRatings();
    this.synchronize();
  }

  saveOutbox() {
    sessionStorage.setItem(this.outboxKey, JSON.stringify(this.outbox));
    this.root.dataset.pendingCount = this.outbox.length;
  }

  showRatings() {
    for (const list of Object.values(this.lists)) list.showRatings();
  }

  showError(message) {
    this.errorBox.hidden = !message;
    this.errorBox.textContent = message ?? "";
  }

  async saveModel() {
    while (this.outbox.length && this.root.isConnected) await sleep(50);
    downloadFile(this.url, "model.npz");
  }

  async deleteStoredRatings() {
    if (!confirm("Delete every rating that was given on this page for this data set?")) return;
    try {
      await requestJson(`${this.url}/ratings/delete`, {}, {});
    } catch (error) {
      return this.showError(error.message);
    }
    this.selectUser(this.user);
  }

  /** Send the outbox in order, then fetch the lists. One request is in flight at a time. */
  async synchronize() {
    this.isStale = true;
    if (this.isSynchronizing) return;
    this.isSynchronizing = true;
    this.root.ariaBusy = true;
    let isRetrying = false;
    // After the user has left the page, the outbox is still sent, but not retried.
    while (
      this.root.isConnected ? this.isStale || this.outbox.length : this.outbox.length && !isRetrying
    ) {
      try {
        await (this.outbox.length ? this.sendOutbox() : this.loadLists());
        if (isRetrying) this.showError(null);
        isRetrying = false;
      } catch (error) {
        if (!(error instanceof RequestError)) throw error;
        this.showError(error.message);
        isRetrying = error.status !== 400;
        if (!isRetrying) continue;
        this.isStale = true;
        await sleep(RETRY_DELAY_MS);
      }
    }
    this.isSynchronizing = false;
    this.root.ariaBusy = false;
  }

  async sendOutbox() {
    // A `keepalive` request, which survives a reload, is limited to 64 kB.
    const changes = this.outbox.slice(0, 50);
    try {
      await requestJson(`${this.url}/ratings`, {}, changes);
      for (const { user, item, rating } of changes)
        if (user === this.user) this.ratings.set(item, rating);
    } catch (error) {
      if (error.status !== 400) throw error;
      this.showError(`The rating was not stored: ${error.message}`);
    }
    this.outbox.splice(0, changes.length);
    this.saveOutbox();
    this.showRatings();
  }

  async loadLists() {
    this.isStale = false;
    const response = await requestJson(`${this.url}/lists`, {
      user: this.user,
      genre: this.genreSelect.value || null,
      search: this.searchInput.value,
      similar_to: this.similarTo?.item,
      match_count: this.counts.matches,
      rated_count: this.counts.rated,
      recommendation_count: this.counts.recommendations,
    });
    if (this.isStale) return;
    this.user = response.user;
    this.nextGuest = response.nextGuest;
    this.ratings = new Map(Object.entries(response.ratings));
    this.showUsers(response.guests);
    for (const [name, list] of Object.entries(this.lists))
      list.update(response[name], this.listsToReplace.has(name));
    this.listsToReplace.clear();
    this.similarButton.hidden = !this.similarTo;
    this.deleteButton.hidden = !response.storedCount;
    this.deleteButton.textContent = `Delete stored ratings (${response.storedCount.toLocaleString("en")})`;
    this.noticeBox.hidden = !response.notice;
    this.noticeBox.textContent = response.notice ?? "";
  }

  showUsers(guests) {
    const users = [...new Set([...guests, ...this.model.activeUsers])];
    if (!users.includes(this.user)) users.unshift(this.user);
    const signature = JSON.stringify(users);
    if (this.userSignature !== signature)
      this.userSelect.replaceChildren(...users.map((user) => new Option(user, user)));
    this.userSignature = signature;
    this.userSelect.value = this.user;
  }
}

/** Rows of titles with rating controls. Rows never move while the user may be aiming at one. */
class TitleList {
  constructor(panel, name) {
    Object.assign(this, { panel, rows: [], isHovered: false, isInUse: false });
    this.header = createElement("header");
    this.body = createElement("ol");
    this.summary = createElement("span", { className: "summary" });
    this.moreButton = createElement(
      "button",
      { className: "link", hidden: true, onclick: () => panel.showMore(name) },
      "Show more",
    );
    this.updateButton = createElement(
      "button",
      { className: "link update", onclick: () => this.showRows() },
      "Update list",
    );
    this.footer = createElement("footer", {}, this.summary, this.moreButton);
    this.root = createElement(
      "section",
      { className: `title-list ${name}` },
      this.header,
      this.body,
      this.footer,
    );

    // A mouse holds the list by hovering. A touch or a key holds it until the next input elsewhere.
    this.body.onpointerenter = (event) => (this.isHovered = event.pointerType === "mouse");
    this.body.onpointerleave = (event) => {
      if (event.pointerType !== "mouse") return;
      this.isHovered = this.isInUse = false;
      this.leaveTime = performance.now();
      setTimeout(() => this.showRowsUnlessHeld(), RELEASE_DELAY_MS + 10);
    };
    const listeners = new AbortController();
    const trackInput = (event) => {
      if (!this.root.isConnected) return listeners.abort();
      this.isInUse = this.body.contains(event.target);
      // Later than the click, since a list that changes its height moves the lists below it.
      if (event.type === "click") this.showRowsUnlessHeld();
    };
    for (const type of ["pointerdown", "click", "focusin"]) {
      addEventListener(type, trackInput, { capture: true, signal: listeners.signal });
    }
  }

  get isHeld() {
    return this.isHovered || this.isInUse || performance.now() - this.leaveTime < RELEASE_DELAY_MS;
  }

  update(content, isForced) {
    this.content = content;
    this.summary.textContent = content.summary;
    this.moreButton.hidden = !content.hasMore;
    if (isForced) this.showRows();
    else this.showRowsUnlessHeld();
    this.showRatings();
  }

  showRowsUnlessHeld() {
    if (!this.content) return;
    const { entries } = this.content;
    const hasSameOrder =
      entries.length === this.rows.length &&
      entries.every(({ item }, index) => item === this.rows[index].item);
    // In a single column, a change of height would also move the rows of another list.
    const isAboveHeldList = Object.values(this.panel.lists).some(
      (list) =>
        list.isHeld &&
        list.root.offsetLeft === this.root.offsetLeft &&
        list.root.offsetTop > this.root.offsetTop,
    );
    const movesHeldRows = this.isHeld || (isAboveHeldList && entries.length !== this.rows.length);
    if (hasSameOrder || !movesHeldRows) this.showRows();
    else this.root.classList.add("outdated");
  }

  showRows() {
    this.root.classList.remove("outdated");
    const previousRows = new Map(this.rows.map((row) => [row.item, row]));
    this.rows = this.content.entries.map((entry) => {
      const row =
        previousRows.get(entry.item) ?? new TitleRow(this.panel, entry, previousRows.size > 0);
      row.showDetails(entry);
      return row;
    });
    // Reinserting an element would drop its keyboard focus and restart its animation.
    const elements = this.rows.map((row) => row.root);
    for (const element of [...this.body.children])
      if (!elements.includes(element)) element.remove();
    elements.forEach((element, index) => {
      if (this.body.children[index] !== element)
        this.body.insertBefore(element, this.body.children[index] ?? null);
    });
    this.showRatings();
  }

  showRatings() {
    for (const row of this.rows) row.showRating(this.panel.getRating(row.item));
  }
}

class TitleRow {
  constructor(panel, entry, isNew) {
    const { item, title } = entry;
    const { levels, usesStars, scale } = panel.model;
    this.item = item;
    this.buttons = levels.map(({ value, label, name }) => {
      const button = createElement("button", {
        value,
        title: name,
        ariaLabel: `Rate ${title}: ${name}`,
      });
      if (!usesStars) button.textContent = label;
      button.onclick = () => panel.setRating(item, value);
      return button;
    });
    const className = `rating ${usesStars ? (levels.length > 5 ? "stars half" : "stars") : "numbers"}`;
    const control = createElement(
      "div",
      { className, role: "group", ariaLabel: `Rating of ${title}` },
      ...this.buttons,
    );
    if (!levels.length) {
      const [min, max] = scale;
      this.input = createElement("input", {
        type: "number",
        min,
        max,
        step: "any",
        placeholder: `${min} to ${max}`,
        ariaLabel: `Rate ${title}`,
      });
      this.input.onchange = () =>
        this.input.value &&
        this.input.reportValidity() &&
        panel.setRating(item, this.input.valueAsNumber);
      control.append(this.input);
    }
    this.removeButton = createElement(
      "button",
      {
        className: "remove",
        title: "Remove the rating",
        ariaLabel: `Remove the rating of ${title}`,
      },
      "×",
    );
    this.removeButton.onclick = () => {
      this.buttons[0]?.focus({ preventScroll: true }); // The clicked button is about to be disabled.
      panel.setRating(item, null);
    };
    const similarButton = createElement(
      "button",
      { className: "link", ariaLabel: `Similar to ${title}` },
      "Similar",
    );
    similarButton.onclick = () => panel.showMatches(entry);
    this.detail = createElement("div", { className: "detail" });
    this.prediction = createElement("span", { className: "prediction" });
    this.root = createElement(
      "li",
      { className: isNew ? "new" : "" },
      createElement("div", { className: "title", title }, title),
      this.detail,
      createElement("div", { className: "controls" }, control, this.removeButton),
      createElement("div", { className: "extras" }, this.prediction, similarButton),
    );
  }

  showDetails({ detail, prediction, interval }) {
    this.detail.textContent = this.detail.title = detail;
    this.prediction.textContent = prediction ?? "";
    this.prediction.title = interval ?? "";
  }

  showRating(rating) {
    this.root.dataset.rating = rating ?? "";
    this.removeButton.disabled = rating === null;
    if (this.input && document.activeElement !== this.input) this.input.value = rating ?? "";
    for (const button of this.buttons) {
      button.ariaPressed = Number(button.value) === rating;
      button.classList.toggle("filled", rating !== null && Number(button.value) <= rating);
    }
  }
}
