//! `/metrics`. The host's report and the database's totals come in, and Prometheus text goes out.
//! Each scrape is built anew, so nothing is left of a group or a version that has stopped.
//!
//! Start with `families.rs`, which lists the metrics.

mod cache;
mod families;

use std::sync::Arc;

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{encoding::prometheus_text::encode, registry::Registry};

use super::HostState;
use cache::TotalsCache;
use families::Scrape;

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn router(host: Arc<HostState>) -> Router {
    let cache = TotalsCache::start(host.clone());
    let started = jiff::Timestamp::now();
    let scrape = async move || {
        let ready = host.readiness.check().is_ok();
        let totals = if ready { cache.get().await } else { Arc::default() };
        let report = host.report.borrow().clone();
        let mut registry = Registry::with_prefix("semel");
        registry.register_collector(Box::new(Scrape { report, totals, ready, started }));
        let mut text = String::new();
        encode(&mut text, &registry).expect("a string takes any text");
        ([(CONTENT_TYPE, TEXT_FORMAT)], text)
    };
    Router::new().route("/metrics", get(scrape))
}
