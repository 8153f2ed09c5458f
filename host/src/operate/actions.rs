//! Records who has run which command.

use jiff::Timestamp;

use crate::store::{DbError, OperatorAction, Store};

/// Records that a command begins. [`Store::finish_action`] records its end.
pub async fn begin(
    store: &Store,
    command: &str,
    group: Option<&str>,
    detail: Option<&str>,
) -> Result<OperatorAction, DbError> {
    let user = std::env::var("SUDO_USER").ok().or_else(|| whoami::username().ok());
    let (user, machine) = (user.unwrap_or_default(), whoami::hostname().unwrap_or_default());
    let action = OperatorAction {
        id: uuid::Uuid::new_v4().to_string(),
        command: command.into(),
        group: group.map(Into::into),
        actor: format!("{user}@{machine}"),
        detail: detail.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()),
        started_at: Timestamp::now(),
        finished_at: None,
        result: None,
    };
    store.record_action(&action).await?;
    Ok(action)
}
