"""A browser sends a whole body before it reads the reply."""

SEND = """async () => {
  const body = new Uint8Array(40 * 2 ** 20);
  const response = await fetch("/model-files/new/", { method: "POST", body });
  return [response.status, await response.text()];
}"""


def test_a_browser_is_told_why_its_large_upload_was_refused(visit):
    page = visit("/sign-in/")
    # A tab of its own, because the browser logs the 401 as an error.
    tab = page.context.new_page()
    tab.goto(page.url)
    status, text = tab.evaluate(SEND)
    tab.close()
    assert status == 401 and "You are not signed in" in text
