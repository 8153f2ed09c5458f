//! The commands that an operator needs next, after looking at failed events.

use crate::{model::text::shell_word, store::FailedEvent};

pub const FOR_ALL: &str =
    "With --all in place of a number, `retry` and `discard` take all that their flags select.";

pub fn to_show(event: &FailedEvent) -> String {
    format!("To see one in full, run `{}`.", command("show", event))
}

pub fn to_retry_or_discard(event: &FailedEvent) -> [String; 2] {
    let retry = match &*event.status {
        "waiting" => "A running host tries it again by itself. To try it at once",
        _ => "Once the cause is fixed",
    };
    [
        format!("{retry}, run `{}`.", command("retry", event)),
        format!("To drop it for good, run `{}`.", command("discard", event)),
    ]
}

pub fn to_resume(group: &str) -> String {
    let name = shell_word(group);
    format!("The group {group} is paused. Deploy a fixed plugin, or run `semel resume {name}`.")
}

fn command(verb: &str, event: &FailedEvent) -> String {
    let flag = if event.status == "waiting" { " --waiting" } else { "" };
    format!("semel dead {verb} '#{}'{flag}", event.stored.id)
}
