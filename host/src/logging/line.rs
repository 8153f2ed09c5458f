//! Formats one line of the log, as text or as JSON.

use std::fmt::Debug;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tracing::{
    Level,
    field::{Field, Visit},
};

use crate::model::text::one_line;

/// The fields of a `tracing` event and of its span, as one flat list with `group` first.
#[derive(Clone, Default)]
pub struct LogFields {
    pub message: String,
    pub named: Map<String, Value>,
}

impl LogFields {
    pub fn json(self, level: Level) -> String {
        let mut line = json!({
            "time": format!("{:.6}", Timestamp::now()),
            "level": level.as_str().to_lowercase(),
            "message": self.message,
        });
        self.named.into_iter().for_each(|(name, value)| line[name] = value);
        format!("{line}\n")
    }

    pub fn text(self, level: Level, colour: bool) -> String {
        const DIM: u8 = 2;
        let paint = |code: u8, text: String| match colour {
            true => format!("\x1b[{code}m{text}\x1b[0m"),
            false => text,
        };
        let hue = match level {
            Level::ERROR => 31,
            Level::WARN => 33,
            Level::INFO => 32,
            _ => DIM,
        };
        let field = |(name, value): (&String, &Value)| {
            let value =
                value.as_str().map_or_else(|| value.to_string(), |text| format!("{text:?}"));
            format!(" {}{value}", paint(DIM, format!("{name}=")))
        };
        format!(
            "{} {} {}{}\n",
            paint(DIM, format!("{:.3}", Timestamp::now())),
            paint(hue, format!("{:>5}", level)),
            one_line(&self.message),
            self.named.iter().map(field).collect::<String>()
        )
    }
}

impl Visit for LogFields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        match field.name() {
            "message" => self.message = text,
            "group" => drop(self.named.shift_insert(0, "group".into(), text.into())),
            name => drop(self.named.insert(name.into(), text.into())),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.named.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.named.insert(field.name().into(), value.into());
    }
}
