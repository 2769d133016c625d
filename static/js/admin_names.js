// Adds the screen-reader labels that Django's admin leaves off inline fields, dates, times and hints.
// It also lets the keyboard scroll a table that has no fields.

function addLabels() {
  for (const field of document.querySelectorAll("#content :is(input:not([type=hidden], [type=submit]), select, textarea):not([aria-label])")) {
    // "aliases-0-name" is read as "aliases 0 name".
    if (!field.labels.length) field.setAttribute("aria-label", field.name.replace(/_0$/, " date").replace(/_1$/, " time").replace(/[-_]+/g, " "));
  }
  for (const hint of document.querySelectorAll("span.help-tooltip")) hint.setAttribute("role", "img");
  for (const table of document.querySelectorAll(".inline-group:not([tabindex])")) table.tabIndex = 0;
}

addLabels();
// The admin's own scripts add rows and widgets later.
new MutationObserver(addLabels).observe(document.body, { childList: true, subtree: true });
