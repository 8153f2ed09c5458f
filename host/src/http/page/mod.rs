//! The read-only page at `/`. A browser's requests come in, and the files in `assets/` and two JSON
//! answers go out. Start with `api.rs`, and in the browser with `assets/main.js`.

mod api;
mod conceal;
mod history;

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};

use super::HostState;
use crate::model::excerpt;

macro_rules! asset {
    ($file:literal, $kind:expr) => {
        (concat!("/assets/", $file), $kind, include_str!(concat!("assets/", $file)))
    };
}

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    asset!("page.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("main.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("groups.js", SCRIPT),
    asset!("panels.js", SCRIPT),
    asset!("plots.js", SCRIPT),
    asset!("summary.js", SCRIPT),
    asset!("trace.js", SCRIPT),
];

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub fn router(host: Arc<HostState>) -> Router {
    let files = FILES.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], content)))
    });
    files
        .route("/api/overview", get(api::overview))
        .route("/api/trace", get(api::trace))
        .with_state(Arc::new(api::Api::new(host.clone())))
        .route_layer(middleware::from_fn_with_state(host, protect))
}

/// Refuses a request under a foreign host name, and adds the security headers to every answer.
async fn protect(State(state): State<Arc<HostState>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host = host.and_then(|host| host.parse::<Authority>().ok());
    let name = host.as_ref().map_or("", Authority::host);
    let mut response = if is_ours(name, &state.settings().page_hosts) {
        next.run(request).await
    } else {
        let advice = format!(
            "This page is not served under the name {}. If that name is yours, add it to `page_hosts`.\n",
            excerpt(name)
        );
        (StatusCode::FORBIDDEN, advice).into_response()
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Whether the page may be served under this host name. Any website can point its own name at
/// loopback, and then read the page through a visitor's browser (DNS rebinding). But it cannot own
/// an IP address, a name under `localhost` or a name without a dot.
fn is_ours(name: &str, named: &str) -> bool {
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_local = !name.contains('.') || name.to_ascii_lowercase().ends_with(".localhost");
    let is_named = named.split(',').any(|it| it.trim().eq_ignore_ascii_case(name));
    !name.is_empty() && (is_address || is_local || is_named)
}
