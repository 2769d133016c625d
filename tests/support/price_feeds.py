"""Makes up small price feeds in each real format, and serves them on loopback."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


def days_ago(days):
    return datetime.now(UTC).date() - timedelta(days=days)


def skypilot(*rows):
    """Returns a SkyPilot table. Each row is an instance, a region, a price and a spot price."""
    header = "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region"
    lines = [f"{instance},,,{usd},{spot},{region}" for instance, region, usd, spot in rows]
    return "\n".join([header, *lines, ""])


def skypilot_gcp(*rows):
    """Returns SkyPilot's table for Google Cloud.

    Each row is a VM or (accelerator, count), a region, a price and a spot price.
    """
    lines = [
        "InstanceType,AcceleratorName,AcceleratorCount,Region,AvailabilityZone,Price,SpotPrice"
    ]
    for what, region, usd, spot in rows:
        start = f"{what},," if isinstance(what, str) else f",{what[0]},{what[1]}"
        lines.append(f"{start},{region},{region}-a,{usd},{spot}")
    return "\n".join([*lines, ""])


def aws_on_demand(prices, age_days=0):
    manifest = {"hawkFilePublicationDate": f"{days_ago(age_days)}T00:00:00Z", "currencyCode": "USD"}
    rates = {
        f"{instance} Linux": {"price": f"{usd:.10f}", "Instance Type": instance}
        for instance, usd in prices.items()
    }
    return json.dumps({"manifest": manifest, "regions": {"US East (N. Virginia)": rates}})


def aws_spot(prices):
    windows = {"name": "mswin", "prices": {"USD": "0.0100"}}
    sizes = [
        {"size": size, "valueColumns": [windows, {"name": "linux", "prices": {"USD": usd}}]}
        for size, usd in prices.items()
    ]
    regions = [{"region": "us-east-1", "instanceTypes": [{"type": "gpu", "sizes": sizes}]}]
    return json.dumps({"vers": 0.01, "config": {"rate": "perhr", "regions": regions}})


def gcp_pricing(*rows, age_days=0):
    """Returns a pricing.yml for us-central1. Each row is an instance, a price and a spot price."""
    timestamp = int(datetime.combine(days_ago(age_days), time(), UTC).timestamp())
    lines = ["---", "about:", f"  timestamp: {timestamp}", "compute:", "  instance:"]
    for instance, usd, spot in rows:
        lines += [f"    {instance}:", "      cost:", "        us-central1:"]
        lines += [f"          hour: {usd}", f"          hour_spot: {spot}", "      ram: 16"]
    return "\n".join([*lines, ""])


def azure_item(instance, usd, sku="", product="Virtual Machines N Series", **others):
    return {
        "currencyCode": "USD",
        "retailPrice": usd,
        "armRegionName": "eastus",
        "armSkuName": instance,
        "productName": product,
        "skuName": f"{instance} {sku}".strip(),
        "type": "Consumption",
        "unitOfMeasure": "1 Hour",
        "effectiveStartDate": "2025-01-01T00:00:00Z",
    } | others


def azure_page(*items, next_link=None):
    return json.dumps({"BillingCurrency": "USD", "Items": items, "NextPageLink": next_link})


def azure_table(*rows):
    return "\n".join(["region,instance,usd_per_hour", *(",".join(map(str, r)) for r in rows), ""])


def offer(provider, gpu, count, usd, notes="", **others):
    return {
        "provider": provider,
        "gpu_key": gpu,
        "gpu_count": count,
        "price_total_hr_usd": usd,
        "pricing_type": "on-demand",
        "notes": notes,
        "region": None,
    } | others


def gpu_price_feed(*offers, **others):
    about = {"schema_version": 2, "collected_at": f"{days_ago(0)}T00:00:00+00:00"}
    return json.dumps(about | {"offer_count": len(offers), "offers": offers} | others)


def gpu_price_history(cheapest, age_days=0):
    about = {"schema_version": 2, "collected_at": f"{days_ago(age_days)}T00:00:00+00:00"}
    return json.dumps(about | {"cheapest": cheapest}) + "\n"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        reply = self.server.replies.get(self.path, 404)
        if isinstance(reply, int):
            self.send_error(reply)
        elif callable(reply):
            reply(self)
        else:
            self.send(reply.encode() if isinstance(reply, str) else reply)

    def send(self, body, **headers):
        self.send_response(200)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def feed_server():
    """Serves `replies` by path: a text, bytes, an error's status, or a function of the handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies, server.requests = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
