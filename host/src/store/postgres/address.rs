//! Reads `database` as libpq reads a URL, with its `PG*` variables for what the URL leaves out.
//!
//! sqlx is not enough for that: it knows one host only, and ignores a parameter or a variable that
//! it cannot read.

use std::{collections::BTreeMap, fs, net::IpAddr, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::tls::{Identity, Tls, certificates};
use crate::{model::text::did_you_mean, settings::Settings};

/// Each parameter, and the variable that stands in for it.
const PARAMETERS: [(&str, &str); 14] = [
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("application_name", "PGAPPNAME"),
    ("options", "PGOPTIONS"),
];
/// The parameters that sqlx reads by itself, with their variables.
const LOGIN: [&str; 5] = ["dbname", "user", "password", "application_name", "options"];

const DEFAULT_PORT: u16 = 5432;

/// The error for a URL that cannot be read. It quotes nothing, because a `/`, `?` or `#` in a
/// password would put the rest of the password in any other part.
const INVALID: &str = "`database` is no valid PostgreSQL URL. Write it as \
                       postgres://USER:PASSWORD@HOST:PORT/NAME, with special characters percent-encoded";

/// Where PostgreSQL is, and how to connect to it.
pub struct Address {
    /// The hosts in the order given. There is at least one.
    pub hosts: Vec<Host>,
    /// Whether a server that cannot write is passed over.
    pub needs_primary: bool,
    pub connect_timeout: Option<Duration>,
    /// Set if the server is checked against `sslrootcert`. Otherwise TLS is left to sqlx.
    pub tls: Option<Tls>,
}

/// One of the servers that the URL lists.
pub struct Host {
    /// A name, an IP address or the folder of a Unix socket.
    pub name: String,
    pub port: u16,
    /// `hostaddr`, which spares the lookup of the name.
    pub ip: Option<IpAddr>,
    pub options: PgConnectOptions,
}

struct Parameters {
    /// The URL with the user, the password and the database alone.
    login: Url,
    values: BTreeMap<&'static str, Value>,
}

struct Value {
    text: String,
    /// The variable that it came from. None for a value from the URL.
    variable: Option<&'static str>,
}

impl Address {
    pub fn of(settings: &Settings) -> Result<Self> {
        let parameters = Parameters::read(settings.database.expose(), |it| std::env::var(it).ok())?;
        let (mode, tls) = parameters.tls()?;
        let mut hosts = parameters.hosts()?;
        for host in &mut hosts {
            // As in libpq, a Unix socket has no TLS.
            let mode = if host.is_socket() { PgSslMode::Disable } else { mode };
            let mut options = host.options.clone().ssl_mode(mode);
            if let Some(password) = &settings.database_password {
                options = options.password(password.expose());
            }
            let name = options.get_application_name().unwrap_or("semel").to_owned();
            // PgBouncer refuses a client that sets `extra_float_digits`, whose default is exact already.
            host.options = options
                .application_name(&name)
                .extra_float_digits(None)
                .disable_statement_logging();
        }
        let needs_primary = parameters.asks_for_primary()? || hosts.len() > 1;
        Ok(Self { hosts, needs_primary, connect_timeout: parameters.connect_timeout()?, tls })
    }
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }

    pub fn describe(&self) -> String {
        match self.name.contains(':') {
            true => format!("[{}]:{}", self.name, self.port),
            false => format!("{}:{}", self.name, self.port),
        }
    }
}

impl Parameters {
    fn read(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let (_, rest) = url.trim().split_once(':').context(INVALID)?;
        let (authority, tail) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())),
            None => ("", rest),
        };
        ensure!(!tail.contains('@'), INVALID);
        let (user, servers) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let tail = tail.trim_start_matches('/');
        let url =
            Url::parse(&format!("postgres://{user}localhost/{tail}")).ok().context(INVALID)?;

        let (hosts, ports) = split_hosts(servers).context(INVALID)?;
        let mut given = vec![("host".into(), hosts.into()), ("port".into(), ports.into())];
        given.extend(url.query_pairs());
        let mut this = Self { login: url.clone(), values: BTreeMap::new() };
        this.login.set_query(None);
        for (name, text) in given {
            let names = PARAMETERS.map(|(name, _)| name);
            let Some(name) = names.into_iter().find(|known| *known == name) else {
                bail!(
                    "`database` has the parameter {name:?}, which is none of {}.{}",
                    names.join(", "),
                    did_you_mean(&name, names)
                );
            };
            if LOGIN.contains(&name) {
                this.login.query_pairs_mut().append_pair(name, &text);
            } else if !text.is_empty() || name.starts_with("ssl") {
                this.values.insert(name, Value { text: text.into(), variable: None });
            }
        }
        for (name, variable_name) in
            PARAMETERS.into_iter().filter(|(name, _)| !LOGIN.contains(name))
        {
            if let Some(text) = variable(variable_name).filter(|text| !text.is_empty()) {
                this.values.entry(name).or_insert(Value { text, variable: Some(variable_name) });
            }
        }
        Ok(this)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| &*value.text)
    }

    fn is_in_url(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|value| value.variable.is_none())
    }

    /// Where the parameter was given, for a message.
    fn source(&self, name: &str) -> String {
        match self.values.get(name).and_then(|value| value.variable) {
            Some(variable) => format!("the variable {variable}"),
            None => format!("`{name}` in `database`"),
        }
    }

    fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or_else(Vec::new, |text| text.split(',').map(str::trim).collect())
    }

    fn hosts(&self) -> Result<Vec<Host>> {
        let [names, ips, ports] = ["host", "hostaddr", "port"].map(|name| self.list(name));
        let count = if names.is_empty() { ips.len().max(1) } else { names.len() };
        ensure!(
            ips.is_empty() || ips.len() == count,
            "{} has {} addresses for {count} hosts. Give one for each",
            self.source("hostaddr"),
            ips.len()
        );
        ensure!(
            ports.len() <= 1 || ports.len() == count,
            "{} has {} ports for {count} hosts. Give one for all, or one for each",
            self.source("port"),
            ports.len()
        );
        let host = |index: usize| {
            let [name, ip, port] =
                [names.get(index), ips.get(index), ports.get(index).or(ports.first())]
                    .map(|text| text.copied().filter(|text| !text.is_empty()));
            let port = port.map_or(Ok(DEFAULT_PORT), str::parse).ok().with_context(|| {
                format!("{} must be a number up to 65535 for each host", self.source("port"))
            })?;
            let name = match name.filter(|name| ip.is_none() || !name.starts_with('/')).or(ip) {
                Some(name) => name.trim_matches(['[', ']']).to_owned(),
                None => default_host(port),
            };
            let ip = ip.map(str::parse).transpose().ok().with_context(|| {
                format!("{} must be an IP address for each host", self.source("hostaddr"))
            })?;
            // sqlx looks in ~/.pgpass as it reads the URL, so that must name this host.
            let mut url = self.login.clone();
            url.query_pairs_mut().append_pair("host", &name).append_pair("port", &port.to_string());
            for file in ["sslcert", "sslkey"].into_iter().filter(|file| self.is_in_url(file)) {
                url.query_pairs_mut().append_pair(file, &self.values[file].text);
            }
            let options = PgConnectOptions::from_url(&url).ok().context(INVALID)?;
            Ok(Host { name, port, ip, options })
        };
        (0..count).map(host).collect()
    }

    fn asks_for_primary(&self) -> Result<bool> {
        match self.get("target_session_attrs") {
            None | Some("any") => Ok(false),
            Some("read-write" | "primary") => Ok(true),
            Some(other) => bail!(
                "{} is {other:?}, and semel needs a server that it can write to. Set it to \
                 read-write, primary or any",
                self.source("target_session_attrs")
            ),
        }
    }

    /// Reads `connect_timeout`. As in libpq, zero and less set no limit.
    fn connect_timeout(&self) -> Result<Option<Duration>> {
        let Some(text) = self.get("connect_timeout") else { return Ok(None) };
        let seconds: i64 = text.trim().parse().ok().with_context(|| {
            format!("{} is {text:?}. Set it to whole seconds", self.source("connect_timeout"))
        })?;
        Ok((seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs())))
    }

    fn tls(&self) -> Result<(PgSslMode, Option<Tls>)> {
        use PgSslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};
        let roots = self.get("sslrootcert");
        let mode = match self.get("sslmode") {
            Some(text) => text.parse().ok().with_context(|| {
                format!(
                    "{} is {text:?}. Set it to disable, prefer, require, verify-ca or verify-full",
                    self.source("sslmode")
                )
            })?,
            None if roots == Some("system") => VerifyFull,
            None => Prefer,
        };
        for name in ["sslcert", "sslkey"].into_iter().filter(|name| self.is_in_url(name)) {
            self.pem(name)?;
        }
        let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let usual = usual.filter(|file| file.exists());
        let authorities = match (roots, mode) {
            (Some("system"), VerifyFull) => None,
            (Some("system"), _) => bail!(
                "{} is \"system\", and anybody can get a certificate from those authorities for \
                 some name. Set sslmode=verify-full",
                self.source("sslrootcert")
            ),
            (Some(_), Disable | Allow | Prefer | Require) if self.is_in_url("sslrootcert") => {
                bail!(
                    "`database` has `sslrootcert`, but would not check the server against it. Set \
                 sslmode=verify-full"
                )
            }
            // With a file of authorities, libpq takes `require` for `verify-ca`.
            (Some(_), Require | VerifyCa | VerifyFull) => {
                let pem = self.pem("sslrootcert")?.unwrap_or_default();
                Some(certificates(&pem).with_context(|| {
                    format!("{} must name a PEM file of certificates", self.source("sslrootcert"))
                })?)
            }
            (None, VerifyCa | VerifyFull) if let Some(file) = &usual => {
                let read = || certificates(&fs::read(file)?);
                Some(
                    read().with_context(|| {
                        format!("cannot read certificates from {}", file.display())
                    })?,
                )
            }
            _ => return Ok((mode, None)),
        };
        Ok((mode, Some(Tls::new(authorities, self.identity()?, matches!(mode, VerifyFull))?)))
    }

    fn identity(&self) -> Result<Option<Identity>> {
        let pair = self.pem("sslcert")?.zip(self.pem("sslkey")?);
        pair.map(|(chain, key)| Identity::from_pem(&chain, &key)).transpose().with_context(|| {
            format!(
                "{} and {} must name a certificate and its key, in PEM and without a passphrase",
                self.source("sslcert"),
                self.source("sslkey")
            )
        })
    }

    /// The contents of the file that a parameter names. A variable may also hold them itself.
    fn pem(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = |text: &str| match text.trim_start().starts_with("-----BEGIN") {
            true if !self.is_in_url(name) => Ok(text.into()),
            _ => fs::read(text),
        };
        self.get(name).map(read).transpose().with_context(|| {
            format!("{} must name a PEM file that semel may read", self.source(name))
        })
    }
}

/// Turns `a:1,[::1]:2` into the lists of the parameters `host` and `port`.
fn split_hosts(servers: &str) -> Option<(String, String)> {
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for server in servers.split(',') {
        let end = if server.starts_with('[') { server.find(']')? + 1 } else { 0 };
        let (host, port) =
            server.split_at(server[end..].find(':').map_or(server.len(), |at| end + at));
        let port = port.strip_prefix(':').unwrap_or(port);
        let is_valid = (end == 0 || end == host.len())
            && !host.contains(char::is_whitespace)
            && (port.is_empty() || port.parse::<u16>().is_ok());
        hosts.push(is_valid.then(|| percent_decode_str(host).decode_utf8().ok())??);
        ports.push(port);
    }
    let has_ports = ports.iter().any(|port| !port.is_empty());
    Some((hosts.join(","), if has_ports { ports.join(",") } else { String::new() }))
}

/// The local server's socket, in the folders where its packages put it, or else `localhost`.
fn default_host(port: u16) -> String {
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    let folders = ["/var/run/postgresql", "/private/tmp", "/tmp"];
    folders.into_iter().find(has_socket).unwrap_or("localhost").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(url: &str, variables: &[(&str, &str)]) -> Result<Vec<Host>> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        Parameters::read(url, variable)?.hosts()
    }

    #[test]
    fn hosts_are_read_in_each_form_that_libpq_takes() {
        let variables = [("PGHOST", "x,y"), ("PGPORT", "7,8")];
        for (url, variables, expected) in [
            ("postgres://u@a:1,b:2/d", &variables[..], "a:1 b:2"),
            ("postgresql://a,b:2?user=u", &[], "a:5432 b:2"),
            ("postgres://u:p@ss@[::1]:1,[fe80::2],c/d", &[], "[::1]:1 [fe80::2]:5432 c:5432"),
            ("postgres://u@/d?host=a,::1&port=1,2", &variables, "a:1 [::1]:2"),
            ("postgres://a,b/d?port=9", &[], "a:9 b:9"),
            ("postgres://a:1/d?host=b", &[], "b:1"),
            ("postgres://%2Frun%2Fpg:1,b/d", &[], "/run/pg:1 b:5432"),
            ("postgres:///d?hostaddr=127.0.0.1,127.0.0.2", &[], "127.0.0.1:5432 127.0.0.2:5432"),
            ("postgres:///d", &variables, "x:7 y:8"),
            ("postgres://a,b/d", &variables, "a:7 b:8"),
        ] {
            let found: Vec<_> = hosts(url, variables).unwrap().iter().map(Host::describe).collect();
            assert_eq!(found.join(" "), expected, "{url}");
        }
    }

    #[test]
    fn each_host_has_the_login_of_the_url() {
        let url = "postgres://a%40b@one,two/my%20shop?options=-c%20x%3D1&application_name=app";
        for (host, name) in hosts(url, &[]).unwrap().iter().zip(["one", "two"]) {
            let options = &host.options;
            assert_eq!((options.get_host(), options.get_username()), (name, "a@b"));
            assert_eq!(options.get_database(), Some("my shop"));
            assert_eq!(options.get_options(), Some("-c x=1"));
            assert_eq!(options.get_application_name(), Some("app"));
        }
    }

    #[test]
    fn lists_that_do_not_fit_are_refused() {
        for (url, port, part) in [
            ("postgres:///d?host=a,b,c&port=1,2", "", "2 ports for 3 hosts"),
            ("postgres://a,b/d?hostaddr=127.0.0.1", "", "1 addresses for 2 hosts"),
            ("postgres://a/d?hostaddr=b", "", "must be an IP address"),
            ("postgres://a/d", "54e2", "PGPORT must be a number"),
            ("postgres://a:70000,b/d", "", "no valid PostgreSQL URL"),
            ("postgres://[::1,b/d", "", "no valid PostgreSQL URL"),
            ("postgres://[::1]1/d", "", "no valid PostgreSQL URL"),
        ] {
            let error = hosts(url, &[("PGPORT", port)]).err().unwrap().to_string();
            assert!(error.contains(part), "{url}: {error}");
        }
    }
}
