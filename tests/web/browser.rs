//! Debian's Chromium, through WebDriver, with a virtual authenticator. Call `keep_to_loopback` first.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use writ_testkit::*;

const DRIVER: &str = "127.0.0.1:9515";
/// WebDriver's names for an element, and for two keys.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// What is wrong with the page for someone who cannot see it, or has a narrow screen.
const FAULTS: &str = r#"
    const faults = [];
    if (document.documentElement.scrollWidth > window.innerWidth) faults.push("it scrolls sideways");
    if (document.querySelectorAll("h1").length !== 1) faults.push("it has not one main heading");
    for (const control of document.querySelectorAll("a, button, summary, textarea, input:not([type=hidden])")) {
        const name = control.ariaLabel ?? control.labels?.[0]?.textContent ?? control.textContent;
        if (!name.trim()) faults.push(`no name: ${control.outerHTML}`);
    }
    return faults;
"#;

#[derive(Clone, Copy)]
pub struct Screen {
    pub name: &'static str,
    size: (u32, u32),
    pub is_dark: bool,
}

pub const PHONE: Screen = Screen { name: "phone", size: (390, 844), is_dark: false };
pub const DESKTOP: Screen = Screen { name: "desktop", size: (1280, 800), is_dark: true };

pub struct Browser {
    driver: Child,
    session: String,
    pub screen: Screen,
    _home: tempfile::TempDir,
}

impl Browser {
    pub fn open(screen: Screen, flags: &[&str]) -> Self {
        let (chromium, home) = (needs::program("chromium"), tempfile::tempdir().unwrap());
        let mut driver = Command::new(needs::program("chromedriver"));
        driver.arg("--port=9515").env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        let driver = driver.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut browser = Self { driver, session: String::new(), screen, _home: home };
        eventually("the driver listens", || TcpStream::connect(DRIVER).is_ok());

        // The namespace takes root, as which Chromium starts only without its own sandbox.
        let usual = "--headless --no-sandbox --disable-gpu --disable-quic --disable-dev-shm-usage --no-proxy-server \
            --disable-background-networking --disable-component-update";
        let args: Vec<_> = usual.split(' ').chain(flags.iter().copied()).collect();
        let options = json!({ "goog:chromeOptions": { "binary": chromium, "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session =
            browser.send("POST", "", json!({ "capabilities": { "alwaysMatch": options } })).unwrap();
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());

        let (width, height) = screen.size;
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        browser.devtools("Emulation.setDeviceMetricsOverride", metrics);
        let scheme =
            json!({ "name": "prefers-color-scheme", "value": if screen.is_dark { "dark" } else { "light" } });
        browser.devtools("Emulation.setEmulatedMedia", json!({ "features": [scheme] }));
        let device = json!({
            "protocol": "ctap2", "transport": "internal", "hasResidentKey": true, "hasUserVerification": true,
            "isUserVerified": true,
        });
        browser.post("/webauthn/authenticator", device);
        browser
    }

    pub fn enrol(&self, link: &str) {
        self.go(link);
        self.look("enrol");
        self.press("Create the passkey");
        self.shows("The passkey is added");
    }

    pub fn go(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn script(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
    }

    /// Empty until the page's scripts have started.
    pub fn text(&self) -> String {
        let script = "return 'ready' in (document.body?.dataset ?? {}) ? document.body.innerText : ''";
        let text = self.send("POST", "/execute/sync", json!({ "script": script, "args": [] }));
        text.ok().and_then(|text| text.as_str().map(str::to_owned)).unwrap_or_default()
    }

    /// Waits, and does not load the page again.
    #[track_caller]
    pub fn shows(&self, words: &str) {
        eventually(&format!("the page shows {words:?}"), || self.text().contains(words));
    }

    /// Clicks the link, button, summary or label whose text has these words.
    #[track_caller]
    pub fn press(&self, words: &str) {
        let kinds = "self::a or self::button or self::summary or self::label";
        self.act(&format!("//*[{kinds}][contains(normalize-space(), '{words}')]"), "click", json!({}));
    }

    /// Clicks the control that a screen reader calls this.
    #[track_caller]
    pub fn press_labelled(&self, label: &str) {
        self.act(&format!("//*[@aria-label = '{label}']"), "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, label: &str, text: &str) {
        self.act(
            &format!("//*[@id = //label[contains(., '{label}')]/@for]"),
            "value",
            json!({ "text": text }),
        );
    }

    pub fn type_keys(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes.collect::<Value>() }] }),
        );
    }

    /// Presses Tab until the focus is on something with these words.
    #[track_caller]
    pub fn tab_to(&self, words: &str) {
        let name =
            "const focused = document.activeElement; return (focused.labels?.[0] ?? focused).innerText";
        let is_reached = (0..40).any(|_| {
            self.type_keys(TAB);
            self.script("return document.activeElement !== document.body") == true
                && self.script(name).as_str().unwrap().contains(words)
        });
        assert!(is_reached, "the keyboard does not reach {words:?}");
    }

    pub fn agree(&self) {
        eventually("a question is asked", || self.send("POST", "/alert/accept", json!({})).is_ok());
    }

    /// Checks the screen, and keeps a picture of it in `target/tmp/screenshots`.
    #[track_caller]
    pub fn look(&self, name: &str) {
        eventually("the page has loaded", || !self.text().is_empty());
        assert_eq!(self.script(FAULTS), json!([]), "{name}");
        let log = self.post("/se/log", json!({ "type": "browser" }));
        let complaints: Vec<_> =
            log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").collect();
        assert!(complaints.is_empty(), "{name}: {complaints:?}");

        let height = self.script("return Math.min(document.documentElement.scrollHeight, 3000)");
        let clip = json!({ "x": 0, "y": 0, "width": self.screen.size.0, "height": height, "scale": 1 });
        let picture =
            self.devtools("Page.captureScreenshot", json!({ "captureBeyondViewport": true, "clip": clip }));
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        std::fs::create_dir_all(&directory).unwrap();
        let file = directory.join(format!("{}-{name}.png", self.screen.name));
        std::fs::write(file, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// Tries until the element is there, as the page may be loading or replacing it.
    #[track_caller]
    fn act(&self, path: &str, action: &str, arguments: Value) {
        eventually(&format!("{path} takes a {action}"), || {
            let found = self.send("POST", "/element", json!({ "using": "xpath", "value": path }));
            let Some(element) = found.ok().filter(|_| !self.text().is_empty()) else { return false };
            let centre =
                json!({ "script": "arguments[0].scrollIntoView({ block: 'center' })", "args": [element] });
            let action = format!("/element/{}/{action}", element[ELEMENT].as_str().unwrap());
            self.send("POST", "/execute/sync", centre).is_ok()
                && self.send("POST", &action, arguments.clone()).is_ok()
        });
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    #[track_caller]
    fn post(&self, path: &str, arguments: Value) -> Value {
        self.send("POST", path, arguments).unwrap()
    }

    fn send(&self, method: &str, path: &str, arguments: Value) -> Result<Value, Value> {
        let answer = Http::send(
            method,
            &format!("http://{DRIVER}/session{}{path}", self.session),
            &[],
            &arguments.to_string(),
        );
        let value = answer.json()["value"].take();
        if answer.status == 200 { Ok(value) } else { Err(value) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if !self.session.is_empty() {
            if std::thread::panicking() {
                eprintln!("--- the page ---\n{}", self.text());
            }
            let _ = self.send("DELETE", "", json!({}));
        }
        let group = rustix::process::Pid::from_child(&self.driver);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        let _ = self.driver.wait();
    }
}
