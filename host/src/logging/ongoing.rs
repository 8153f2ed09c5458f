//! Logging an error that goes on, without flooding the log.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::model::{Message, report::LastError};

const REMIND_EVERY: Duration = Duration::from_mins(1);
const QUIET_FOR: Duration = Duration::from_secs(2);

/// A lasting problem. It is logged when it begins, and then once a minute, or sooner if it changes.
#[derive(Default)]
pub struct OngoingError {
    raised: Mutex<Option<Raised>>,
    last: Mutex<Option<LastError>>,
}

struct Raised {
    message: Message,
    logged: Message,
    logged_at: Instant,
}

impl OngoingError {
    /// For words that can hold nothing from a record or from a user's table.
    pub fn report(&self, words: String) {
        self.report_message(Message::own(words));
    }

    pub fn report_message(&self, message: Message) {
        *self.last.lock().unwrap() = Some(LastError::now(&message));
        let mut raised = self.raised.lock().unwrap();
        match &mut *raised {
            Some(last)
                if last.logged_at.elapsed()
                    < if last.logged == message { REMIND_EVERY } else { QUIET_FOR } =>
            {
                last.message = message;
            }
            _ => {
                tracing::warn!("{}", message.full());
                *raised =
                    Some(Raised { logged: message.clone(), message, logged_at: Instant::now() });
            }
        }
    }

    /// Says whether there was one.
    pub fn clear(&self) -> bool {
        self.raised.lock().unwrap().take().is_some()
    }

    /// It stays when the complaint is withdrawn.
    pub fn last(&self) -> Option<LastError> {
        self.last.lock().unwrap().clone()
    }

    pub fn message(&self) -> Option<Message> {
        self.raised.lock().unwrap().as_ref().map(|raised| raised.message.clone())
    }
}
