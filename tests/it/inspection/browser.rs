//! Drives a real browser, through `tests/fixtures/browser.cjs`.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{eventually_eq, repository};

pub struct Browser {
    driver: Child,
    answers: BufReader<ChildStdout>,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let packages = dirs::cache_dir().unwrap().join("semel/tools/node/node_modules");
        let mut driver = Command::new("node")
            .arg(repository("tests/fixtures/browser.cjs"))
            .env("NODE_PATH", packages)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Self { answers: BufReader::new(driver.stdout.take().unwrap()), driver };
        browser.tell(json!(["open", url]));
        browser
    }

    #[track_caller]
    pub fn tell(&mut self, command: Value) -> Value {
        writeln!(self.driver.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let answer: Value = serde_json::from_str(&line).expect("the browser has ended");
        assert!(answer["error"].is_null(), "{command}: {answer}");
        answer["value"].clone()
    }

    /// What each element that matches shows.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.tell(json!(["texts", selector]))).unwrap()
    }

    #[track_caller]
    pub fn expect(&mut self, selector: &str, texts: &[&str]) {
        eventually_eq(selector, || self.texts(selector), texts);
    }

    /// Waits until what matches shows this, among other things.
    #[track_caller]
    pub fn expect_part(&mut self, selector: &str, part: &str) {
        let shown = || Some(self.texts(selector).concat()).filter(|text| !text.contains(part));
        eventually_eq(&format!("{part:?} in {selector}"), shown, None);
    }

    pub fn search(&mut self, id: &str) {
        self.tell(json!(["fill", "#event-id", id]));
        self.tell(json!(["follow", "#search button"]));
    }
}

impl Drop for Browser {
    /// This closes the driver's input, upon which it closes the browser.
    fn drop(&mut self) {
        self.driver.wait().ok();
    }
}
