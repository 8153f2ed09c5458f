//! Taking users' data out of messages. The page has no login, and a reason can quote a payload.

use crate::admin::{status::Status, trace::Trace};
pub use crate::model::guess::{without_quotes, without_values};

pub fn status(status: &mut Status) {
    for group in &mut status.groups {
        group.reason = group.reason.as_deref().map(complaint);
        group.last_error.iter_mut().for_each(|error| error.message = complaint(&error.message));
    }
    for host in &mut status.hosts {
        // The page shows groups as they are summed up above.
        host.groups.clear();
        host.refused.values_mut().for_each(|reason| *reason = without_quotes(reason));
        host.relay
            .iter_mut()
            .for_each(|relay| relay.reason = relay.reason.as_deref().map(complaint));
    }
    status.outbox_error = status.outbox_error.as_deref().map(without_quotes);
}

pub fn trace(trace: &mut Trace) {
    for failure in trace.events.iter_mut().filter_map(|event| event.fate.failure.as_mut()) {
        failure.reason = without_values(&failure.reason);
    }
    for row in trace.outbox.iter_mut().flatten() {
        row.reason = row.reason.as_deref().map(without_values);
    }
    trace.outbox_error = trace.outbox_error.as_deref().map(without_quotes);
}

/// The host's own words, and after a colon those of whatever failed.
fn complaint(message: &str) -> String {
    match message.lines().next().unwrap_or_default().split_once(": ") {
        Some((own, other)) => format!("{}: {}", without_quotes(own), without_values(other)),
        None => without_quotes(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn complaint_keeps_the_hosts_own_numbers() {
        let pause = "51 of its last 100 events failed, the last with: card";
        assert_eq!(complaint(&format!("{pause} 4111")), format!("{pause} …"));
    }
}
