// Lets someone whose session has expired sign in again without losing the files chosen in an upload form.

// Returns whether the form can be sent. If not, `notice` says how to sign in without leaving it.
export async function checkSignedIn(form, notice) {
  let page;
  try {
    const response = await fetch(form.action);
    // Sending the form will then report what is wrong with the site.
    if (!response.ok) return true;
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return true;
  }
  const fresh = page.getElementById(form.id)?.elements.csrfmiddlewaretoken;
  if (fresh) {
    // Signing in again makes the page's own CSRF token useless.
    form.elements.csrfmiddlewaretoken.value = fresh.value;
    return true;
  }
  const link = Object.assign(document.createElement("a"), { href: form.dataset.signInUrl, target: "_blank", textContent: "Sign in again in a new tab" });
  notice.replaceChildren("You are no longer signed in, so nothing is saved yet. ", link, ", then come back and send this form again. Everything you chose is still here.");
  notice.hidden = false;
  return false;
}
