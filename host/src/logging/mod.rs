//! The log: `tracing` events in, one line each on standard error out, as text or as JSON.
//!
//! Start with `Log::on_event` below. It asks `throttle.rs` whether a warning or an error has been
//! repeated too often, and `line.rs` formats the rest. `ongoing.rs` is for outages.

mod line;
mod ongoing;
mod throttle;

use std::{
    io::{IsTerminal, Write},
    sync::{Mutex, OnceLock},
    time::Instant,
};

use anyhow::anyhow;
use tracing::{Event, Level, Subscriber, level_filters::LevelFilter, span};
use tracing_subscriber::{
    Layer, filter::Targets, layer::Context, prelude::*, registry::LookupSpan,
};

use crate::{
    model::Headers,
    settings::{BadSettings, LogFormat},
};
use line::LogFields;
pub use ongoing::OngoingError;
use throttle::{Admitted, Throttle};

/// The longest `traceparent` that is logged. Its first version has 55 bytes; later ones may grow.
const TRACEPARENT_BYTES: usize = 128;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// Logs a line about a record, given its event id, position and headers.
macro_rules! about {
    ($level:ident, $id:expr, $position:expr, $headers:expr, $($rest:tt)+) => {
        tracing::$level!(
            event = $id,
            position = $position.map(tracing::field::display),
            traceparent = $crate::logging::traceparent($headers),
            $($rest)+
        )
    };
}
pub(crate) use about;

/// The record's W3C `traceparent` header, which links a log line to the producer's trace.
pub fn traceparent(headers: &Headers) -> Option<&str> {
    let header = headers.last(|name| name.eq_ignore_ascii_case("traceparent"))?;
    let text = str::from_utf8(header.value?).ok()?.trim();
    (1..=TRACEPARENT_BYTES).contains(&text.len()).then_some(text)
}

/// Installs the log. With `authoring`, what a handler prints is never throttled.
pub fn start(level: &str, format: LogFormat, authoring: bool) -> Result<(), BadSettings> {
    let level: LevelFilter = level.parse().map_err(|_| {
        BadSettings(anyhow!("`log` is {level:?}. Set it to error, warn, info or debug"))
    })?;
    // Other libraries stay silent: sqlx, for one, logs parts of URLs and password files.
    let filter = Targets::new().with_target("semel", level).with_target("librdkafka", level);
    let log = Log {
        format: *FORMAT.get_or_init(|| format),
        colour: std::io::stderr().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        authoring,
        throttle: Mutex::default(),
    };
    tracing_subscriber::registry().with(log).with(filter).init();
    Ok(())
}

/// Prints the error that ends the process, whatever the log level.
pub fn print_fatal_error(error: &anyhow::Error) {
    if FORMAT.get() == Some(&LogFormat::Json) {
        let fields = LogFields { message: format!("{error:#}"), ..LogFields::default() };
        eprint!("{}", fields.json(Level::ERROR));
    } else {
        eprintln!("error: {error:#}");
    }
}

struct Log {
    format: LogFormat,
    colour: bool,
    authoring: bool,
    throttle: Mutex<Throttle>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    fn on_new_span(&self, attributes: &span::Attributes, id: &span::Id, context: Context<S>) {
        let mut fields = LogFields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let span = context.event_span(event);
        let mut fields =
            span.and_then(|span| span.extensions().get::<LogFields>().cloned()).unwrap_or_default();
        event.record(&mut fields);
        let level = *event.metadata().level();
        // Only a handler's output has the field `source`.
        let is_exempt = self.authoring && fields.named.contains_key("source");
        if level <= Level::WARN && !is_exempt {
            let text = |name| fields.named.get(name).and_then(|value| value.as_str());
            let origin = (event.metadata().callsite(), text("group"), text("file"));
            let failure = text("reason").unwrap_or(&fields.message);
            let admitted = self.throttle.lock().unwrap().admit(origin, failure, Instant::now());
            let Some(Admitted { left_out, is_last }) = admitted else { return };
            fields.named.extend((left_out > 0).then(|| ("left_out".into(), left_out.into())));
            fields.named.extend(is_last.then(|| ("throttled".into(), true.into())));
        }
        let text = match self.format {
            LogFormat::Text => fields.text(level, self.colour),
            LogFormat::Json => fields.json(level),
        };
        std::io::stderr().write_all(text.as_bytes()).ok();
    }
}
