//! An HTTP server that answers as a test says, for what the real registry cannot be made to do.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use openssl::ssl::SslAcceptor;

/// The status and the body for a request's path and `Authorization` header. None hangs up.
type Answers = Box<dyn Fn(&str, &str) -> Option<(u16, String)> + Send>;

pub struct StandIn {
    pub url: String,
    answers: Arc<Mutex<Answers>>,
}

impl StandIn {
    /// Starts a server that hangs up on every request, until it is told otherwise.
    pub fn start(tls: Option<SslAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let answers: Arc<Mutex<Answers>> = Arc::new(Mutex::new(Box::new(|_, _| None)));
        let shared = answers.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => tls.accept(stream).ok().and_then(|it| serve(it, &shared)),
                    None => serve(stream, &shared),
                };
            }
        });
        Self { url, answers }
    }

    pub fn answer(&self, with: impl Fn(&str, &str) -> Option<(u16, String)> + Send + 'static) {
        *self.answers.lock().unwrap() = Box::new(with);
    }

    pub fn answer_all(&self, status: u16, body: impl ToString) {
        let body = body.to_string();
        self.answer(move |_, _| Some((status, body.clone())));
    }

    /// Passes requests on to a real registry.
    pub fn forward_to(&self, url: &str) {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let (agent, url) = (config.build().new_agent(), url.to_owned());
        self.answer(move |path, _| {
            let mut response = agent.get(format!("{url}{path}")).call().ok()?;
            Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
        });
    }
}

fn serve(mut stream: impl Read + Write, answers: &Mutex<Answers>) -> Option<()> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first()?.split(' ').nth(1)?;
    let authorization = head.iter().find_map(|line| line.strip_prefix("authorization: "));
    let (status, body) = answers.lock().unwrap()(path, authorization.unwrap_or_default())?;
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all((head + &body).as_bytes()).ok()
}
