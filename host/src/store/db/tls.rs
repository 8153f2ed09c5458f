//! TLS to PostgreSQL that trusts `sslrootcert` and nothing else.
//!
//! sqlx always adds the system's authorities, reads only the first certificate of a file, and takes
//! no stream from its caller. So semel makes the TLS connection, and sqlx speaks through it over a
//! Unix socket within this process.

use std::{io, net::SocketAddr, path::PathBuf, pin::Pin};

use anyhow::{Context, Result, ensure};
use openssl::{
    pkey::PKey,
    ssl::{SslConnector, SslMethod, SslVersion},
    x509::{X509, store::X509StoreBuilder},
};
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};
use tokio_openssl::SslStream;

/// The message that asks PostgreSQL for TLS: its length, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const BUFFER: usize = 64 << 10;

pub struct Tls {
    connector: SslConnector,
    checks_name: bool,
}

/// The task that carries a connection's bytes. Dropping it closes the connection.
pub type Tunnel = JoinSet<()>;

/// A client's certificate, with those that lead to its authority, and its key.
pub struct Identity {
    chain: Vec<X509>,
    key: PKey<openssl::pkey::Private>,
}

impl Identity {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain = certificates(chain)?;
        // Without a callback, OpenSSL would ask the terminal for a passphrase.
        let key = PKey::private_key_from_pem_callback(key, |_| Ok(0))?;
        ensure!(chain[0].public_key()?.public_eq(&key), "the key is not the certificate's");
        Ok(Self { chain, key })
    }
}

/// All the certificates of a PEM file, of which there must be one.
pub fn certificates(pem: &[u8]) -> Result<Vec<X509>> {
    Some(X509::stack_from_pem(pem)?).filter(|all| !all.is_empty()).context("it holds none")
}

impl Tls {
    /// Without `authorities`, it trusts the system's.
    pub fn new(
        authorities: Option<Vec<X509>>,
        identity: Option<Identity>,
        checks_name: bool,
    ) -> Result<Self> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        if let Some(authorities) = authorities {
            let mut store = X509StoreBuilder::new()?;
            authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
            builder.set_cert_store(store.build());
        }
        if let Some(Identity { mut chain, key }) = identity {
            builder.set_certificate(&chain.remove(0))?;
            builder.set_private_key(&key)?;
            chain.into_iter().try_for_each(|link| builder.add_extra_chain_cert(link))?;
        }
        Ok(Self { connector: builder.build(), checks_name })
    }

    /// Logs in at `address`, whose certificate must be for the host in `options`.
    pub async fn connect(
        &self,
        address: SocketAddr,
        options: PgConnectOptions,
    ) -> sqlx::Result<(PgConnection, Tunnel)> {
        let mut server = self.handshake(address, options.get_host()).await?;

        // Linux has sockets that need no file, and so work where no folder can be written.
        let scratch = (!cfg!(target_os = "linux")).then(tempfile::tempdir).transpose()?;
        let folder = match &scratch {
            Some(scratch) => scratch.path().to_owned(),
            None => PathBuf::from(format!("\0semel-{}", uuid::Uuid::new_v4())),
        };
        let listener = UnixListener::bind(folder.join(format!(".s.PGSQL.{}", options.get_port())))?;
        let options = options.socket(folder).ssl_mode(PgSslMode::Disable);
        let mut tunnel = Tunnel::new();
        let carry = async {
            let mut client = accept_own(listener).await?;
            tunnel.spawn(async move {
                // However this ends, sqlx finds its socket closed.
                copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await.ok();
            });
            sqlx::Result::Ok(())
        };
        let (connection, ()) = tokio::try_join!(options.connect(), carry)?;
        Ok((connection, tunnel))
    }

    async fn handshake(
        &self,
        address: SocketAddr,
        name: &str,
    ) -> sqlx::Result<SslStream<TcpStream>> {
        let mut socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        socket.write_all(&SSL_REQUEST).await?;
        match socket.read_u8().await? {
            b'S' => {}
            b'N' => return Err(sqlx::Error::Tls("server does not support TLS".into())),
            _ => return Err(sqlx::Error::Protocol("it did not answer the request for TLS".into())),
        }
        let mut stream = (self.connector.configure())
            .and_then(|session| session.verify_hostname(self.checks_name).into_ssl(name))
            .and_then(|session| SslStream::new(session, socket))
            .map_err(|error| sqlx::Error::Tls(error.into()))?;
        match Pin::new(&mut stream).connect().await {
            Ok(()) => Ok(stream),
            Err(error) => {
                Err(sqlx::Error::Tls(format!("{error} ({})", stream.ssl().verify_result()).into()))
            }
        }
    }
}

/// Accepts this process alone, as the connection may be logged in by our certificate.
async fn accept_own(listener: UnixListener) -> io::Result<UnixStream> {
    loop {
        let (client, _) = listener.accept().await?;
        if client.peer_cred()?.pid() == Some(std::process::id().cast_signed()) {
            return Ok(client);
        }
    }
}
