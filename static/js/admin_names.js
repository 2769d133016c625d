// Names what Django's admin leaves unnamed for screen readers: fields in tables, dates, times and hints.
// It also lets the keyboard scroll a table that has no fields.

function name() {
  for (const field of document.querySelectorAll("#content :is(input:not([type=hidden], [type=submit]), select, textarea):not([aria-label])")) {
    // "aliases-0-name" is read as "aliases 0 name".
    if (!field.labels.length) field.setAttribute("aria-label", field.name.replace(/_0$/, " date").replace(/_1$/, " time").replace(/[-_]+/g, " "));
  }
  for (const hint of document.querySelectorAll("span.help-tooltip")) hint.setAttribute("role", "img");
  for (const table of document.querySelectorAll(".inline-group:not([tabindex])")) table.tabIndex = 0;
}

name();
// Its own scripts add rows and widgets later.
new MutationObserver(name).observe(document.body, { childList: true, subtree: true });
