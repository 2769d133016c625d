from playwright.sync_api import expect

DROP = """text => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "notebook.csv"));
  const dropped = new DragEvent("drop", { dataTransfer, bubbles: true });
  document.querySelector(".drop").dispatchEvent(dropped);
}"""


def test_a_dropped_file_is_previewed_answered_and_found_on_the_chart(site, sign_in):
    page = sign_in("/import/")
    page.evaluate(DROP, "model,latency_p90_ms,throughput_per_s\ndropped net,7.5,140\n")
    expect(page.get_by_role("button", name="Remove notebook.csv")).to_be_visible()
    page.get_by_role("button", name="Preview").click()

    page.get_by_label("Hardware (needed)").fill("Tesla T4")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Import").click()
    address = page.get_by_role("link", name="See it").get_attribute("href")
    page.get_by_role("link", name="See it").click()
    page.get_by_role("button", name="Publish this model").click()
    expect(page.get_by_text("dropped net is now public.")).to_be_visible()
    points = site.json(f"pareto{address}")["points"]
    assert {(p["hardware"], p["latency_p90_ms"], p["owner"]) for p in points} == {
        ("NVIDIA T4", 7.5, "ada")
    }
