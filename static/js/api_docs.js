// Starts Swagger UI on the page that documents the API.
const domNode = document.getElementById("api-docs");
// With no validator, the schema's address is not sent to Swagger's own site.
// Syntax highlighting is off, because its colours have too little contrast.
SwaggerUIBundle({ domNode, url: domNode.dataset.schemaUrl, validatorUrl: null, syntaxHighlight: false });

// Swagger UI leaves its fields without labels, and its scrolling boxes out of the keyboard's reach.
new MutationObserver(() => {
  for (const field of domNode.querySelectorAll(":is(input, select, textarea):not([aria-label], [id])")) {
    field.setAttribute("aria-label", field.closest("[data-param-name]")?.dataset.paramName ?? field.closest("[data-property-name]")?.dataset.propertyName ?? "Body");
  }
  for (const box of domNode.querySelectorAll("pre:not([tabindex])")) box.tabIndex = 0;
}).observe(domNode, { childList: true, subtree: true });
