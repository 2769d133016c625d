"""The price form hides fields as the person chooses, which only a browser shows."""

from playwright.sync_api import expect

from tests.support.documents import document


def test_staff_add_raise_correct_and_withdraw_a_price(site, sign_in):
    assert site.post(document(model="priced-net", hardware="Priced box"), site.secret)[0] == 201
    page = sign_in("/hardware/priced-box/")

    def submit(button, usd):
        page.get_by_label("Price (USD)").fill(usd)
        page.get_by_label("Source").fill("A made-up quote")
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("status")).to_contain_text(f"The price in use is ${usd} ")

    page.get_by_role("link", name="Add a price").click()
    page.get_by_label("Kind").select_option("rent")
    expect(page.get_by_label("Rated power")).to_be_hidden()
    page.get_by_label("Kind").select_option("own")
    page.get_by_label("Provider").fill("A shop")
    page.get_by_label("Rated power").fill("65")
    page.get_by_label("Host").select_option("machine")
    submit("Add the price", "500")
    expect(page.get_by_role("link", name="Complete the cost")).to_have_count(0)

    page.get_by_role("link", name="Add a price").click()
    page.get_by_label("This price is").select_option(label="A new price for: A shop, now $500")
    expect(page.get_by_label("Provider")).to_be_hidden()
    submit("Add the price", "900")

    page.get_by_role("link", name="Correct $900").click()
    submit("Save the correction", "800")

    page.get_by_role("link", name="Withdraw $800").click()
    page.get_by_label("Only this price").check()
    page.get_by_label("Reason").fill("It was another product.")
    page.get_by_role("button", name="Withdraw").click()
    expect(page.get_by_role("status")).to_contain_text("The price in use is $500 ")
