"""Opens a report, or MLflow's pages, in headless Chromium, and prints what they show as JSON.

python browser.py report FILE SCREENSHOTS
python browser.py captions FILE SCREENSHOTS
python browser.py mlflow TABLE SCREENSHOTS    # with `mlflow ui` starting on port 5000; TABLE is of the newest run
"""

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

from selenium.webdriver import Chrome, ChromeOptions, ChromeService
from selenium.webdriver.support.wait import WebDriverWait

SERVER = "http://127.0.0.1:5000"
QUIET = "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update"


def open_browser():
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", *QUIET, "disable-sync", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    # With the driver's path given, Selenium looks nothing up.
    browser = Chrome(options, ChromeService(shutil.which("chromedriver")))
    browser.set_window_size(1400, 1100)
    return browser


def each(browser, selector, expression="one.textContent"):
    return browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(one => {expression})", selector
    )


def report(browser, file, screenshots):
    browser.get(Path(file).absolute().as_uri())
    browser.save_screenshot(f"{screenshots}/report.png")
    return {
        "title": browser.title,
        "scores": each(browser, "#scores tr", "[...one.cells].map(cell => cell.textContent)"),
        "differences": each(browser, "#differences tr", "[...one.cells].map(cell => cell.textContent)"),
        "picture_widths": each(browser, "article img", "one.naturalWidth"),
        "worst": each(browser, "#worst h3"),
        "references": each(browser, "article li"),
        "attention": each(browser, "#worst .attention div", "[...one.querySelectorAll('i')].map(cell => cell.title)"),
    } | active_content(browser)


def captions(browser, file, screenshots):
    browser.get(Path(file).absolute().as_uri())
    browser.save_screenshot(f"{screenshots}/captions.png")
    texts = {name: each(browser, f"#{name} .caption") for name in ("least", "flagged")}
    texts |= {name: each(browser, f"#{name} td") for name in ("counts", "failures")}
    pictures = {"picture_widths": each(browser, "img", "one.naturalWidth"), "missing": each(browser, ".missing")}
    return texts | pictures | active_content(browser)


def active_content(browser):
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(one => one.name)")
    return {"scripts": each(browser, "script"), "fetched": fetched}


def ask(route, **body):
    for _ in range(600):
        with suppress(OSError):
            request = Request(
                f"{SERVER}/api/2.0/mlflow/{route}", json.dumps(body).encode(), {"Content-Type": "application/json"}
            )
            return json.load(urlopen(request))
        time.sleep(0.2)
    raise TimeoutError("mlflow ui did not start")


def mlflow(browser, table, screenshots):
    (experiment,) = [
        one["experiment_id"]
        for one in ask("experiments/search", max_results=9)["experiments"]
        if one["name"] == "reelcap"
    ]
    runs = [run["info"]["run_id"] for run in ask("runs/search", experiment_ids=[experiment])["runs"]]
    wait, both = WebDriverWait(browser, 60), f"runs={json.dumps(runs)}&experiments={json.dumps([experiment])}"

    def drawn(selector, expression):
        return wait.until(lambda _: (found := each(browser, selector, expression)) and all(found) and found)

    browser.get(f"{SERVER}/#/compare-runs?{both}")
    seen = {"compared": drawn(".js-plotly-plot", "one.data?.[0]?.type")}
    browser.get(f'{SERVER}/#/metric?{both}&metric="val/cider"&plot_metric_keys=["val/cider"]&x_axis=step')
    wait.until(lambda _: len(each(browser, ".scatterlayer .trace path.js-line")) >= len(runs))
    (lines,) = drawn(".js-plotly-plot", "one.data?.map(line => [line.name, [...line.x], [...line.y]])")
    seen["curves"] = list({line[0]: line for line in lines}.values())  # each is drawn twice: as it is, and smoothed
    each(browser, "button[aria-label='Close']", "one.click()")  # the assistant's panel
    time.sleep(1)
    browser.save_screenshot(f"{screenshots}/mlflow.png")
    browser.get(f"{SERVER}/#/experiments/{experiment}/runs/{runs[0]}/artifacts/{table}")
    return seen | {"picture_widths": drawn("[role=cell] img", "one.naturalWidth")}


if __name__ == "__main__":
    with open_browser() as opened:
        print(
            json.dumps({"report": report, "captions": captions, "mlflow": mlflow}[sys.argv[1]](opened, *sys.argv[2:]))
        )
