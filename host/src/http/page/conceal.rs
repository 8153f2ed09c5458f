//! Takes users' data out of what the page gets. It has no login, and a reason can quote a payload.
//!
//! Each message is replaced by its public form. A message that an earlier release stored has none,
//! so the values in it are guessed.

use std::mem::take;

use crate::{
    handler::FAILS_TO_SUBSCRIBE,
    model::{
        Message,
        guess::{without_quotes, without_values_after_colon},
    },
    operate::{status::Status, trace::Trace},
};

pub fn status(status: &mut Status) {
    let hide = |full: &mut String, public: Option<String>| {
        *full = public.unwrap_or_else(|| without_values_after_colon(full));
    };
    for group in &mut status.groups {
        // The page does without blocked events: the group's reason names the first.
        group.blocked.clear();
        if let Some(reason) = &mut group.reason {
            hide(reason, group.public_reason.take());
        }
        if let Some(error) = &mut group.last_error {
            hide(&mut error.message, error.public_message.take());
        }
    }
    for host in &mut status.hosts {
        // The page shows only the groups' sums over all hosts.
        host.groups.clear();
        host.plugins = None;
        host.settings.refused.iter_mut().for_each(|why| *why = without_quotes(&reload_error(why)));
        host.refused.values_mut().for_each(|reason| *reason = reload_error(reason));
        if let Some(relay) = &mut host.relay
            && let Some(reason) = &mut relay.reason
        {
            hide(reason, relay.public_reason.take());
        }
    }
    for refusal in status.marked_rows.iter_mut().filter_map(|table| table.refusal.as_mut()) {
        (refusal.key, refusal.reason) = (None, take(&mut refusal.public_reason));
    }
    if let Some(failed) = &mut status.outbox_failure {
        failed.reason = failed.reason.as_deref().map(without_quotes);
    }
    status.outbox_error = status.public_outbox_error.take();
}

pub fn trace(trace: &mut Trace) {
    for failure in trace.events.iter_mut().filter_map(|traced| traced.event.failure.as_mut()) {
        let reason = Message::stored(take(&mut failure.reason), failure.public_reason.take());
        failure.reason = reason.public().into();
    }
    // The relay quotes nothing in its reasons but the values of the row.
    for row in trace.outbox.iter_mut().flatten() {
        row.reason = row.reason.as_deref().map(without_quotes);
    }
    trace.outbox_error = trace.outbox_error.as_deref().map(without_quotes);
}

/// Hides what a refused plugin's handler said, which may quote its settings. Hosts store this
/// reason as plain text, so the handler's part is found by the words that introduce it.
fn reload_error(reason: &str) -> String {
    let reason = Message::own(reason);
    let line = reason.public();
    let (own, rest) = line.split_at(line.find(FAILS_TO_SUBSCRIBE).unwrap_or(line.len()));
    format!("{own}{}", without_quotes(rest))
}
