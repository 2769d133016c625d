// Applies the light or dark theme. It runs before the first paint, so that the other theme never flashes.
(() => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  root.classList.add("scripted");
  try {
    if (localStorage.theme) root.dataset.theme = localStorage.theme;
  } catch {
    // Storage is blocked: the system's theme applies.
  }

  addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    const changed = () => {
      button.setAttribute("aria-pressed", isDark());
      dispatchEvent(new Event("themechange"));
    };
    button.hidden = false;
    button.setAttribute("aria-pressed", isDark());
    system.addEventListener("change", changed);
    button.addEventListener("click", () => {
      root.dataset.theme = isDark() ? "light" : "dark";
      changed();
      localStorage.theme = root.dataset.theme;
    });
  });
})();
