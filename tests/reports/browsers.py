"""The system's Chromium and Firefox, each with its own driver, and with no way to the network."""

import json
import os
import shutil

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


_PROGRAMS = {
    "chromium": (("chromium", "chromium-browser"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}
NAMES = list(_PROGRAMS)
HEIGHT = 800

# Every visible element that leaves the window or cuts off what it holds, and every label of a chart
# that leaves its section.
_CUT_OFF = """const all = document.querySelectorAll("nav *, main :not(svg *), .chart text");
return [...all].filter((each) => {
  const { left, right, width } = each.getBoundingClientRect();
  const frame = each.matches("text") ? each.closest("section") : document.body;
  const room = frame.getBoundingClientRect();
  const clips = getComputedStyle(each).overflowX !== "visible" && !each.matches("#case-list small");
  const outside = width && (left < room.left || right > room.right + 1);
  return outside || (clips && each.scrollWidth > each.clientWidth + 1);
}).map((each) => each.outerHTML.slice(0, 80))"""
# Every decimal number that is spread over two lines.
_BROKEN_NUMBERS = r"""const broken = [], range = new Range();
const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
while (walker.nextNode()) {
  for (const { index, 0: number } of walker.currentNode.data.matchAll(/(?<!\S)[-−+]?\d+\.\d+/g)) {
    range.setStart(walker.currentNode, index);
    range.setEnd(walker.currentNode, index + number.length);
    const lines = [...range.getClientRects()].filter(({ width }) => width).map(({ top }) => top);
    if (new Set(lines).size > 1) broken.push(number);
  }
}
return broken"""


def programs(name):
    """The browser and its driver, or None. With both named, Selenium downloads nothing."""
    browsers, driver = _PROGRAMS[name]
    found = next(filter(None, map(shutil.which, browsers)), None), shutil.which(driver)
    return found if all(found) else None


def start(name):
    return {"chromium": Chromium, "firefox": Firefox}[name](*programs(name))


class Browser:
    """A report as its reader meets it. Each action waits for the case browser to settle."""

    def open(self, path, fragment="", width=1280):
        self.driver.get("about:blank")
        self.resize(width)
        self.opened.add(path.as_uri())
        self.driver.get(path.as_uri() + fragment)
        return self.settle()

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def back(self):
        self.run("history.back()")
        self.settle().settle()

    def top_of(self, selector):
        return self.run("return arguments[0].getBoundingClientRect().top", self.find(selector))

    def layout_faults(self):
        """What is cut off or broken, with every folded part open."""
        self.run("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        return self.run(_CUT_OFF) + self.run(_BROKEN_NUMBERS)

    def fits_both_widths(self):
        for width in (390, 1280):
            self.resize(width)
            assert self.settle().layout_faults() == [], f"at {width} px"

    def is_on_top(self, element):
        """Whether the middle of an element is in the window, and nothing covers it."""
        script = """const { x, y, width, height } = arguments[0].getBoundingClientRect();
        return arguments[0].contains(document.elementFromPoint(x + width / 2, y + height / 2))"""
        return self.run(script, element)

    @property
    def address(self):
        return self.run("return location.hash")

    def settle(self):
        self.driver.execute_async_script(
            """const done = arguments[0];
            const busy = () => document.querySelector("[aria-busy=true]");
            const look = () => (busy() ? setTimeout(look, 5) : done());
            setTimeout(look, 20);"""
        )
        return self

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.driver.execute_script(script, selector)

    def visible_texts(self, selector):
        found = self.driver.find_elements("css selector", selector)
        return [each.text for each in found if each.is_displayed()]

    def text(self, selector):
        [only] = self.texts(selector)
        return only

    def click(self, selector):
        target = self.find(selector)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", target)
        target.click()
        self.settle()

    def choose(self, **filters):
        for name, value in filters.items():
            self.find(f'select[name={name}] option[value="{value}"]').click()
            self.settle()

    def search(self, phrase):
        self.find("[name=search]").clear()
        self.find("[name=search]").send_keys(phrase)
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.driver.switch_to.active_element.send_keys(key)
            self.settle()

    @property
    def listed(self):
        return self.texts("#case-list code")

    @property
    def matches(self):
        return int(self.text("#count").split()[0].replace(",", ""))


class Chromium(Browser):
    def __init__(self, program, driver):
        from selenium import webdriver

        options = webdriver.ChromeOptions()
        options.binary_location = program
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        for flag in _FLAGS + ["--no-sandbox"] * as_root:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))
        self.opened = set()

    def resize(self, width, height=HEIGHT):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def prefer(self, scheme):
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)

    def faults(self):
        """Console messages, and requests for anything but the pages opened, since the last call."""
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        asked = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
        urls = [a["request"]["url"] for a in asked if a["documentURL"].startswith("file:")]
        others = [url for url in urls if url not in self.opened and url != "data:,"]
        return [entry["message"] for entry in self.driver.get_log("browser")] + others


class Firefox(Browser):
    def __init__(self, program, driver):
        from selenium import webdriver

        options = webdriver.FirefoxOptions()
        options.binary_location, options.enable_bidi = program, True
        options.add_argument("--headless")
        options.set_preference("network.dns.disabled", True)
        # One process for all pages starts and switches faster.
        options.set_preference("fission.autostart", False)
        options.set_preference("dom.ipc.processPrelaunch.enabled", False)
        self.driver = webdriver.Firefox(options, webdriver.FirefoxService(driver))
        self.opened, self._errors = set(), []
        self.driver.script.add_javascript_error_handler(self._errors.append)

    def resize(self, width, height=HEIGHT):
        """Its window cannot be as narrow as a phone, but its viewport can."""
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle, viewport={"width": width, "height": height}
        )

    def faults(self):
        """The scripts' errors since the last call."""
        found, self._errors[:] = list(self._errors), []
        return found
