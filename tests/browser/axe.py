"""Runs Deque's axe-core on the page that is open."""

from tests.support import needs

VERSION = "4.14.1"
# It takes seconds over a long table, so rows that are built like an earlier one are left out.
_RUN = """async () => {
  const seen = new Set();
  for (const row of document.querySelectorAll("tbody tr, .reason li, .opblock-tag-section > *")) {
    const parts = [...row.querySelectorAll("*")];
    const build = String(parts.map((p) => p.tagName + p.getAttribute("class") + !p.textContent));
    if (seen.has(build)) row.remove();
    seen.add(build);
  }
  for (const details of document.querySelectorAll("main details:not(.menu)")) details.open = true;
  const root = document.documentElement;
  const found = [];
  // Only colours differ between the themes.
  const onColour = { runOnly: ["color-contrast", "link-in-text-block"] };
  for (const [theme, rules] of [["light", {}], ["dark", onColour]]) {
    root.dataset.theme = theme;
    // Links in the admin fade from one colour to the other.
    for (const animation of document.getAnimations()) animation.cancel();
    // A plot is a picture, with its name on the frame around it.
    const { violations } = await axe.run(
      { exclude: [".plot svg.main-svg"] },
      { ...rules, resultTypes: ["violations"], preload: false },
    );
    for (const { id, impact, nodes } of violations) {
      found.push({ impact, text: `${id}, ${theme}: ${nodes[0].html} ${nodes[0].failureSummary}` });
    }
  }
  delete root.dataset.theme;
  return found;
}"""


def add_axe(page):
    """Adds axe-core to every page that this tab opens from now on."""
    page.add_init_script(path=needs.npm_package("axe-core", VERSION) / "axe.min.js")


def serious_violations(page):
    """Returns the serious violations in both themes. It changes the page, so call it last."""
    found = page.evaluate(_RUN)
    return [fault["text"] for fault in found if fault["impact"] in ("serious", "critical")]
