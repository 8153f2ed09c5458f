//! Logging an error that goes on, without flooding the log.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::model::{Message, report::LastError};

const REMIND_EVERY: Duration = Duration::from_mins(1);
const MIN_INTERVAL: Duration = Duration::from_secs(2);

/// An error that lasts, such as an outage. It is logged when it begins and then once a minute, or
/// sooner if its message changes. Status reports read it from here.
#[derive(Default)]
pub struct OngoingError {
    active: Mutex<Option<Active>>,
    last: Mutex<Option<LastError>>,
}

struct Active {
    message: Message,
    logged: Message,
    logged_at: Instant,
}

impl OngoingError {
    /// Reports the error with a text that holds nothing from a record or from a user's table.
    pub fn report(&self, text: String) {
        self.report_message(Message::own(text));
    }

    pub fn report_message(&self, message: Message) {
        *self.last.lock().unwrap() = Some(LastError::now(&message));
        let mut active = self.active.lock().unwrap();
        let interval =
            |last: &Active| if last.logged == message { REMIND_EVERY } else { MIN_INTERVAL };
        match &mut *active {
            Some(last) if last.logged_at.elapsed() < interval(last) => last.message = message,
            _ => {
                tracing::warn!("{}", message.full());
                *active =
                    Some(Active { logged: message.clone(), message, logged_at: Instant::now() });
            }
        }
    }

    /// Ends the error, and returns whether there was one.
    pub fn clear(&self) -> bool {
        self.active.lock().unwrap().take().is_some()
    }

    /// The most recent error, even if it has been cleared since.
    pub fn last(&self) -> Option<LastError> {
        self.last.lock().unwrap().clone()
    }

    /// The error's message, while it lasts.
    pub fn message(&self) -> Option<Message> {
        self.active.lock().unwrap().as_ref().map(|active| active.message.clone())
    }
}
