//! TLS to PostgreSQL that trusts `sslrootcert` and nothing else.
//!
//! sqlx always adds the system's authorities, reads only the first certificate of a file, and takes
//! no stream from its caller. So semel makes the TLS connection, and sqlx speaks through it over a
//! Unix socket within this process.

use std::{io, net::SocketAddr, path::PathBuf, pin::Pin};

use anyhow::{Context, Result, ensure};
use openssl::{
    pkey::PKey,
    ssl::{SslConnector, SslMethod, SslVerifyMode, SslVersion},
    x509::{X509, store::X509StoreBuilder},
};
use openssl_sys::{
    X509_V_ERR_CERT_HAS_EXPIRED, X509_V_ERR_CERT_NOT_YET_VALID, X509_V_ERR_HOSTNAME_MISMATCH,
    X509_V_ERR_IP_ADDRESS_MISMATCH, X509_V_OK,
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

use super::error::classify;
use crate::store::database::{DbError, DbErrorKind};

/// The message that asks PostgreSQL for TLS: its length, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const BUFFER: usize = 64 << 10;

/// Makes TLS connections, and checks the server's certificate as `sslmode` asks.
pub struct Tls {
    connector: SslConnector,
    checks_authority: bool,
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

/// Returns all the certificates of a PEM file, which must hold at least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<X509>> {
    Some(X509::stack_from_pem(pem)?).filter(|all| !all.is_empty()).context("it holds none")
}

impl Tls {
    /// Returns a connector that trusts these `authorities`, or else the system's.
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
        Ok(Self { connector: builder.build(), checks_authority: true, checks_name })
    }

    /// Logs in at `address`, whose certificate must be for the host in `options`.
    pub async fn connect(
        &self,
        address: SocketAddr,
        options: PgConnectOptions,
    ) -> Result<(PgConnection, Tunnel), DbError> {
        let server = self.handshake(address, options.get_host()).await?;
        Self::log_in(server, options).await.map_err(classify)
    }

    /// Says why a TLS connection that sqlx made by itself has failed. sqlx gives the cause only as
    /// text, so this repeats the handshake to get OpenSSL's code for it.
    pub async fn diagnose(address: SocketAddr, options: &PgConnectOptions) -> Option<DbError> {
        let mode = options.get_ssl_mode();
        let mut tls = Self::new(None, None, matches!(mode, PgSslMode::VerifyFull)).ok()?;
        tls.checks_authority = matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull);
        let error = tls.handshake(address, options.get_host()).await.err();
        error.filter(|error| error.kind == DbErrorKind::Setup)
    }

    async fn log_in(
        mut server: SslStream<TcpStream>,
        options: PgConnectOptions,
    ) -> sqlx::Result<(PgConnection, Tunnel)> {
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
    ) -> Result<SslStream<TcpStream>, DbError> {
        let Some(socket) = request_tls(address).await.map_err(classify)? else {
            return Err(DbError::setup(
                "it offers no TLS. Turn on `ssl` in the server, or change `sslmode` in `database`",
            ));
        };
        let start = || {
            let mut session = self.connector.configure()?.verify_hostname(self.checks_name);
            if !self.checks_authority {
                session.set_verify(SslVerifyMode::NONE);
            }
            SslStream::new(session.into_ssl(name)?, socket)
        };
        let mut stream = start().map_err(failed)?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        let verified = stream.ssl().verify_result();
        let code = if self.checks_authority { verified.as_raw() } else { X509_V_OK };
        Err(DbError::setup(match code {
            X509_V_OK => return Err(failed(format_args!("{error} ({verified})"))),
            X509_V_ERR_HOSTNAME_MISMATCH | X509_V_ERR_IP_ADDRESS_MISMATCH => {
                "its certificate is for another host name. Use a name in `database` that the certificate lists"
            }
            X509_V_ERR_CERT_HAS_EXPIRED | X509_V_ERR_CERT_NOT_YET_VALID => {
                "its certificate has expired or is not valid yet. Renew it, or set the clock"
            }
            _ => {
                "its certificate is not trusted. Name the PEM file of the authority that signed it as \
                 `sslrootcert` in `database`. The system's authorities and SSL_CERT_FILE count only \
                 where there is no such file"
            }
        }))
    }
}

/// The error for a handshake that failed for some reason other than the certificate.
pub fn failed(cause: impl std::fmt::Display) -> DbError {
    DbError::outage(format!("TLS failed: {cause}"))
}

/// Connects, and asks the server to switch to TLS. None if it has no TLS.
async fn request_tls(address: SocketAddr) -> sqlx::Result<Option<TcpStream>> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    socket.write_all(&SSL_REQUEST).await?;
    match socket.read_u8().await? {
        b'S' => Ok(Some(socket)),
        b'N' => Ok(None),
        _ => Err(sqlx::Error::Protocol("it did not answer the request for TLS".into())),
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
