//! `semel run`, and the signals that stop a host or reload its settings.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    host::{Host, SettingsSource},
    settings::Settings,
};

pub async fn run(settings: Settings, source: SettingsSource) -> Result<()> {
    let start = Host::start(settings, Some(reload_on_signal(source)?));
    serve(concat!("semel ", env!("CARGO_PKG_VERSION")), start).await
}

/// Makes SIGHUP read the settings again, instead of ending the process.
pub fn reload_on_signal(source: SettingsSource) -> Result<SettingsSource> {
    Ok(SettingsSource { hangups: Some(signal(SignalKind::hangup())?), ..source })
}

/// Starts a host and runs it, until a signal.
pub async fn serve(name: &str, start: impl Future<Output = Result<Host>>) -> Result<()> {
    let stop = stop_on_signal()?;
    if let Some(host) = stop.run_until_cancelled(start).await {
        let host = host?;
        tracing::info!("{name} is running on {}", host.store().describe());
        host.run(stop).await;
    }
    Ok(())
}

/// Returns a token that the first SIGTERM or Ctrl-C cancels, for a clean stop. A second signal
/// exits at once, which is safe too.
pub fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if asked.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            asked.cancel();
        }
    });
    Ok(stop)
}
