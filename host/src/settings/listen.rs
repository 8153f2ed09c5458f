//! The `listen` setting.

use std::net::{Ipv4Addr, SocketAddr};

use serde::Deserialize;

/// Where a host serves HTTP.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum Listen {
    /// The default: [`Listen::USUAL`], or any free port if that one is taken.
    #[default]
    Usual,
    /// The address that the operator gave, as `HOST:PORT`.
    At(String),
    Off,
}

impl Listen {
    pub const USUAL: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7363);
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let is_port = |port: &str| port.parse::<u16>().is_ok();
        match text.rsplit_once(':') {
            None if text == "off" || text == "false" => Ok(Self::Off),
            None if is_port(&text) => Ok(Self::At(format!("{}:{text}", Self::USUAL.ip()))),
            Some((host, port)) if is_port(port) && !host.is_empty() && !host.contains('/') => {
                Ok(Self::At(text))
            }
            _ => Err(format!(
                "{text:?} is no address. Write HOST:PORT, with 0.0.0.0 for every interface, a port \
                 alone for loopback, or \"off\""
            )),
        }
    }
}
