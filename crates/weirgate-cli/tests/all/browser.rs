//! Headless Chromium, through WebDriver.

use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Process, Request, eventually, free_port, post, program};

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
pub const ESCAPE: char = '\u{e00c}';

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
    profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let driver = Process::serving(
            Command::new(program(&["chromedriver"])).arg(format!("--port={port}")),
            port,
        );
        let flags = "--headless --hide-scrollbars --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";
        let mut args: Vec<String> = flags.split(' ').map(Into::into).collect();
        args.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium has no sandbox for root.
        if std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap()) == 0
            || std::env::var_os("CHROMIUM_NO_SANDBOX").is_some()
        {
            args.push("--no-sandbox".into());
        }
        let wishes =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let response = post(port, "/session", "application/json", wishes).send().json();
        let session = format!(
            "/session/{}",
            response["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{response}"))
        );
        let browser = Self { port, session, _driver: driver, profile };
        browser.visit(url);
        browser
    }

    pub fn visit(&self, url: &str) {
        self.call("url", json!({"url": url}));
    }

    fn call(&self, route: &str, body: Value) -> Value {
        let response =
            post(self.port, &format!("{}/{route}", self.session), "application/json", body).send();
        assert_eq!(response.status, 200, "{}", response.body);
        response.json()["value"].take()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the element is visible, and scrolls to it.
    fn find(&self, selector: &str) -> Value {
        let found = format!("document.querySelector({selector:?})");
        self.await_true(&format!("({found}?.closest('select') ?? {found})?.checkVisibility()"));
        self.evaluate(&format!("({found}.scrollIntoView({{block: 'center'}}), {found})"))
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.find(selector);
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("element/{id}/{action}"), body);
    }

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Both clicks land on one spot, whatever is there by then.
    pub fn double_click(&self, selector: &str) {
        let to_it = json!({"type": "pointerMove", "origin": self.find(selector), "x": 0, "y": 0});
        let [down, up] = ["pointerDown", "pointerUp"].map(|it| json!({"type": it, "button": 0}));
        let actions = json!([to_it, down, up, {"type": "pause", "duration": 120}, down, up]);
        self.call(
            "actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        );
    }

    /// Presses Tab until the focus is on an element whose text starts so.
    #[track_caller]
    pub fn tab_to(&self, text: &str) {
        let is_there = |_| {
            self.press(&[TAB]);
            self.evaluate(&format!("document.activeElement.textContent.startsWith({text:?})"))
                == true
        };
        assert!((0..40).any(is_there), "Tab does not reach {text:?}");
    }

    /// The text of the file that `start` downloads.
    pub fn download(&self, name: &str, start: impl FnOnce()) -> String {
        let behaviour = json!({"behavior": "allow", "downloadPath": self.profile.path()});
        self.devtools("Browser.setDownloadBehavior", behaviour);
        start();
        let path = self.profile.path().join(name);
        eventually("the file is saved", || path.metadata().is_ok_and(|it| it.len() > 0));
        std::fs::read_to_string(path).unwrap()
    }

    /// Switches to the styles for paper, and returns how many pages it takes.
    pub fn print(&self) -> usize {
        self.devtools("Emulation.setEmulatedMedia", json!({"media": "print"}));
        let pdf = self.devtools("Page.printToPDF", json!({}));
        let pdf = BASE64_STANDARD.decode(pdf["data"].as_str().unwrap()).unwrap();
        String::from_utf8_lossy(&pdf).matches("/Type /Page\n").count()
    }

    /// Runs `meanwhile` while the mouse button is down.
    pub fn click_slowly(&self, selector: &str, meanwhile: impl FnOnce()) {
        let point = |actions| {
            self.call(
                "actions",
                json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
            )
        };
        let to_it = json!({"type": "pointerMove", "origin": self.find(selector), "x": 0, "y": 0});
        point(json!([to_it, {"type": "pointerDown", "button": 0}]));
        meanwhile();
        point(json!([{"type": "pointerUp", "button": 0}]));
    }

    pub fn press(&self, keys: &[char]) {
        let strokes = keys
            .iter()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.call("actions", json!({"actions": [keyboard]}));
    }

    pub fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap().replace('\u{a0}', " ")
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        eventually(&format!("the page shows {text:?}"), || self.text().contains(text));
    }

    #[track_caller]
    pub fn await_texts(&self, texts: &[&str]) {
        texts.iter().for_each(|text| self.await_text(text));
    }

    #[track_caller]
    pub fn await_true(&self, expression: &str) {
        eventually(expression, || self.evaluate(expression) == true);
    }

    pub fn set_screen(&self, scheme: &str, width: u32) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Checks the page at desktop and phone sizes, and saves screenshots in `target/tmp`.
    pub fn fits_every_screen(&self, name: &str) {
        let backgrounds = [("light", 1280), ("dark", 360)].map(|(scheme, width)| {
            self.set_screen(scheme, width);
            assert_eq!(self.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
            let shot =
                self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
            let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
            std::fs::write(format!("{}/{name}-{scheme}.png", env!("CARGO_TARGET_TMPDIR")), png)
                .unwrap();
            self.evaluate("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
        assert_eq!(self.evaluate("performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin))"), json!([]));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            let route = format!("{}/execute/sync", self.session);
            eprintln!(
                "the page shows: {}",
                post(self.port, &route, "application/json", script).send().body
            );
        }
        Request::new(self.port, "DELETE", &self.session).send();
    }
}
