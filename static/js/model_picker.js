// Turns the text box inside a <model-picker> into a combobox that searches the site's models.
// The form's `model` becomes a hidden field, which changes only when a real model is chosen.
// With data-allows-new, the box stays the form's field, and the list only makes suggestions.
// It is a custom element so that it also starts in content that a script has swapped in.
const TYPING_PAUSE_MS = 120;

function createElement(tag, properties, attributes = {}) {
  const created = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(attributes)) created.setAttribute(name, value);
  return created;
}

class ModelPicker extends HTMLElement {
  models = [];
  activeIndex = -1;
  // This is the search whose answer is being shown or is on its way.
  latestSearch = null;

  connectedCallback() {
    if (this.box) return;
    const box = (this.box = this.querySelector("input"));
    this.list = createElement("ul", { id: `${box.id}-matches` }, { role: "listbox", "aria-label": "Models", tabindex: -1 });
    this.status = createElement("p", { className: "small soft" }, { role: "status" });
    this.popup = createElement("div", { hidden: true });
    this.popup.append(this.list, this.status);
    this.querySelector("datalist")?.remove();
    this.append(this.popup);
    box.removeAttribute("list");
    for (const [name, value] of Object.entries({ role: "combobox", "aria-autocomplete": "list", "aria-expanded": false, "aria-controls": this.list.id })) {
      box.setAttribute(name, value);
    }
    if (!("allowsNew" in this.dataset)) this.replaceWithHiddenField();

    box.addEventListener("input", (event) => event.isTrusted && this.onTyping());
    box.addEventListener("keydown", (event) => this.onKey(event));
    box.addEventListener("blur", () => this.onBlur());
    box.addEventListener("click", () => {
      if (!this.popup.hidden) return;
      if (this.field && !this.isEdited) box.select();
      this.open();
    });
    // The focus stays in the box while an option or the scroll bar is pressed.
    this.popup.addEventListener("mousedown", (event) => event.preventDefault());
    this.list.addEventListener("click", ({ target }) => {
      const index = [...this.list.children].indexOf(target.closest("li"));
      if (index >= 0) this.choose(this.models[index]);
    });
  }

  replaceWithHiddenField() {
    const { box } = this;
    this.field = createElement("input", { type: "hidden", name: box.name, value: box.defaultValue });
    this.append(this.field);
    box.removeAttribute("name");
    box.value = box.defaultValue = this.dataset.label;
    box.addEventListener("change", (event) => event.stopPropagation());
    box.form.addEventListener("submit", (event) => this.onSubmit(event), { capture: true });
  }

  get isEdited() {
    return !this.field || this.box.value !== this.dataset.label;
  }

  /** Resolves to the server's matches for what is typed, or to null if the search failed. */
  search() {
    clearTimeout(this.timer);
    const text = this.isEdited ? this.box.value.trim() : "";
    if (this.latestSearch?.text !== text) {
      const url = new URL(this.dataset.url, location);
      url.searchParams.set("format", "json");
      url.searchParams.set("q", text);
      const answer = fetch(url).then((response) => response.json()).catch(() => (this.latestSearch = null));
      this.latestSearch = { text, answer };
    }
    return this.latestSearch.answer;
  }

  async open() {
    const typed = this.box.value;
    const found = await this.search();
    if (typed !== this.box.value || document.activeElement !== this.box) return;
    const isSearch = this.isEdited && typed.trim() !== "";
    const all = "optional" in this.box.dataset && !isSearch ? [{ name: "", label: "" }] : [];
    this.models = [...all, ...(found?.models ?? [])];
    this.list.replaceChildren(...this.models.map(({ label }, index) =>
      createElement("li", { id: `${this.list.id}-${index}`, textContent: label || this.box.placeholder }, { role: "option" })));
    this.list.hidden = !this.models.length;
    this.status.textContent = this.describe(found);
    this.setOpen(true);
    this.activate(this.field && isSearch && this.models.length ? 0 : -1);
  }

  describe(found) {
    if (!found) return "The search failed. Try fewer words, or reload the page.";
    if (!found.count) return this.field ? "No model matches." : "No model matches, so this will be a new one.";
    const count = found.count.toLocaleString("en");
    if (found.count > found.models.length) return `${found.models.length} of ${count} models. Type to narrow them.`;
    return `${count} model${found.count > 1 ? "s" : ""}.`;
  }

  setOpen(isOpen) {
    this.popup.hidden = !isOpen;
    this.box.setAttribute("aria-expanded", isOpen && !this.list.hidden);
    if (isOpen) return;
    clearTimeout(this.timer);
    this.activate(-1);
  }

  activate(index) {
    this.activeIndex = index;
    [...this.list.children].forEach((option, at) => option.setAttribute("aria-selected", at === index));
    const option = this.list.children[index];
    option?.scrollIntoView({ block: "nearest" });
    if (option) this.box.setAttribute("aria-activedescendant", option.id);
    else this.box.removeAttribute("aria-activedescendant");
  }

  choose({ name, label }) {
    this.setOpen(false);
    this.box.removeAttribute("aria-invalid");
    if (!this.field) {
      this.box.value = name;
      this.box.dispatchEvent(new Event("input", { bubbles: true }));
      return;
    }
    this.box.value = this.dataset.label = label;
    if (this.field.value === name) return;
    this.field.value = name;
    this.field.dispatchEvent(new Event("change", { bubbles: true }));
  }

  /** Chooses the model that the typed text means, and resolves to whether there was one. */
  async chooseTyped({ takesFirstMatch = false } = {}) {
    const typed = this.box.value;
    if (!typed.trim()) {
      const isOptional = "optional" in this.box.dataset;
      this.choose(isOptional ? { name: "", label: "" } : { name: this.field.value, label: this.dataset.label });
      return true;
    }
    const found = await this.search();
    if (typed !== this.box.value) return !this.isEdited;
    const [first] = found?.models ?? [];
    const isMatch = Boolean(first && (takesFirstMatch || first.is_exact || found.count === 1));
    if (isMatch) this.choose(first);
    else this.box.setAttribute("aria-invalid", true);
    return isMatch;
  }

  onTyping() {
    clearTimeout(this.timer);
    // The listed options match an earlier text, so Enter must not take one of them.
    this.activate(-1);
    this.box.removeAttribute("aria-invalid");
    this.timer = setTimeout(() => this.open(), TYPING_PAUSE_MS);
  }

  async onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (this.popup.hidden) await this.open();
      const count = this.models.length;
      const from = this.activeIndex < 0 && step < 0 ? 0 : this.activeIndex;
      if (count) this.activate((from + step + count) % count);
    } else if (event.key === "Escape") {
      if (this.field) this.choose({ name: this.field.value, label: this.dataset.label });
      else this.setOpen(false);
    } else if (event.key === "Enter" && this.activeIndex >= 0) {
      event.preventDefault();
      this.choose(this.models[this.activeIndex]);
    } else if (event.key === "Enter" && this.field && this.isEdited) {
      event.preventDefault();
      if (!(await this.chooseTyped({ takesFirstMatch: true }))) this.open();
    }
  }

  onBlur() {
    this.setOpen(false);
    if (this.field && this.isEdited && this.isConnected) this.chooseTyped();
  }

  /** Holds the form back while the box shows something other than the model that it would send. */
  async onSubmit(event) {
    if (!this.isConnected || !this.isEdited) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    if (await this.chooseTyped()) {
      // A form ignores a request to submit that is made while its own submit event is running.
      setTimeout(() => this.isConnected && this.box.form.requestSubmit(event.submitter));
    } else {
      this.box.focus();
      this.open();
    }
  }
}

customElements.define("model-picker", ModelPicker);
