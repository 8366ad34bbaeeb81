//! Single requests to a gateway. Nothing here retries, but for once with a renewed credential.

mod credential;
mod failure;
mod lobby;

use std::{error::Error, sync::Arc, time::Duration};

use lobby_protocol::{ProjectId, directory::HostName};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{AUTHORIZATION, ETAG, HeaderValue, IF_NONE_MATCH},
    redirect::Policy,
};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
    tungstenite::{self, client::IntoClientRequest, protocol::WebSocketConfig},
};

pub(crate) use self::lobby::{next_text, send_text};
pub use self::{credential::Credential, failure::Failure, lobby::EmitError};
use crate::BaseUrl;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Counted after unpacking.
const MOST_DIRECTORY_BYTES: usize = 1 << 30;
const MOST_REFUSAL_BYTES: usize = 64 << 10;
/// tungstenite's default is 128 KiB, and it clears the whole buffer for each read.
const READ_BUFFER_BYTES: usize = 8 << 10;

/// An open lobby socket, before hello.
pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// An answer to `GET /`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    pub body: String,
    pub etag: Option<String>,
}

impl Reading {
    pub fn new(body: String, etag: Option<String>) -> Self {
        Self { body, etag }
    }
}

/// Talks to one gateway, and gives each request 10 s. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    url: BaseUrl,
    credential: Credential,
    http: reqwest::Client,
    tls: Arc<ClientConfig>,
}

impl Client {
    /// For `https://` it trusts the system's certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn new(url: BaseUrl, credential: Credential) -> Result<Self, Failure> {
        let tls = tls_config(&url)?;
        let http = reqwest::Client::builder().tls_backend_preconfigured(tls.clone()).redirect(Policy::none());
        // Sockets cannot use a proxy, and both kinds of request must reach the same place.
        let http = http.no_proxy().build().map_err(|error| Failure::Tls(failure::root_cause(&error)))?;
        Ok(Self { url, credential, http, tls: Arc::new(tls) })
    }

    pub fn url(&self) -> &BaseUrl {
        &self.url
    }

    /// `GET /`. `None` when the directory still has this `etag`.
    pub async fn read(&self, etag: Option<&str>) -> Result<Option<Reading>, Failure> {
        self.authorized(|header| async move {
            let request = self.http.get(format!("{}/", self.url));
            let request = etag.into_iter().fold(request, |request, etag| request.header(IF_NONE_MATCH, etag));
            let response = match self.send(request, header).await {
                Err(failure) if etag.is_some() && failure.status() == Some(304) => return Ok(None),
                sent => sent?,
            };
            let etag = response.headers().get(ETAG).and_then(|etag| etag.to_str().ok()).map(str::to_owned);
            let body = String::from_utf8(self.body(response, MOST_DIRECTORY_BYTES).await?);
            Ok(Some(Reading { body: body.map_err(|_| Failure::Unreadable("it is not UTF-8".into()))?, etag }))
        })
        .await
    }

    /// `PUT /hosts/<name>` with this JSON.
    pub async fn publish(&self, host: &HostName, body: &str) -> Result<(), Failure> {
        self.call(Method::PUT, &format!("/hosts/{host}"), Some(body)).await.map(drop)
    }

    /// `DELETE /hosts/<name>`.
    pub async fn remove(&self, host: &HostName) -> Result<(), Failure> {
        self.call(Method::DELETE, &format!("/hosts/{host}"), None).await.map(drop)
    }

    /// `POST /revocations` with this JSON. It takes the administrator's secret.
    pub async fn revoke(&self, body: &str) -> Result<(), Failure> {
        self.call(Method::POST, "/revocations", Some(body)).await.map(drop)
    }

    /// Any route, such as an administrator's. `path` starts with a slash and is percent-encoded, and `body` is JSON.
    /// Returns the answer's JSON, which is empty after a 204.
    pub async fn call(&self, method: Method, path: &str, body: Option<&str>) -> Result<String, Failure> {
        self.authorized(|header| async {
            let request = self.http.request(method.clone(), format!("{}{path}", self.url));
            let request = body.into_iter().fold(request, |request, body| request.body(body.to_owned()));
            let answer = self.body(self.send(request, header).await?, MOST_DIRECTORY_BYTES).await?;
            String::from_utf8(answer).map_err(|_| Failure::Unreadable("it is not UTF-8".into()))
        })
        .await
    }

    /// Opens a socket to a project's lobby, with TCP_NODELAY.
    pub async fn open(&self, project: &ProjectId) -> Result<Socket, Failure> {
        self.authorized(|header| async move {
            let mut request = self.url.lobby(project).into_client_request().map_err(|error| self.lost(&error))?;
            request.headers_mut().insert(AUTHORIZATION, header);
            let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES);
            let tls = Connector::Rustls(self.tls.clone());
            match Box::pin(connect_async_tls_with_config(request, Some(config), true, Some(tls))).await {
                Ok((socket, _)) => Ok(socket),
                Err(tungstenite::Error::Http(answer)) => {
                    Err(Failure::refused(answer.status().as_u16(), answer.body().as_deref().unwrap_or_default()))
                }
                Err(error) => Err(self.lost(&error)),
            }
        })
        .await
    }

    /// Makes the next request ask for a fresh credential first.
    pub(crate) fn renew_credential(&self) {
        self.credential.expire();
    }

    async fn authorized<T, F>(&self, attempt: impl Fn(HeaderValue) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let attempts = async {
            let header = self.credential.header(None).await?;
            match attempt(header.clone()).await {
                Err(failure) if failure.status() == Some(StatusCode::UNAUTHORIZED.as_u16()) => {
                    let fresh = self.credential.header(Some(&header)).await?;
                    if fresh == header { Err(failure) } else { attempt(fresh).await }
                }
                outcome => outcome,
            }
        };
        let late = |_| Failure::Unreachable { url: self.url.to_string(), cause: "no answer in 10 s".into() };
        tokio::time::timeout(REQUEST_TIMEOUT, attempts).await.map_err(late)?
    }

    async fn send(&self, request: RequestBuilder, header: HeaderValue) -> Result<Response, Failure> {
        let response = request.header(AUTHORIZATION, header).send().await.map_err(|error| self.lost(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(Failure::refused(status.as_u16(), &self.body(response, MOST_REFUSAL_BYTES).await.unwrap_or_default()))
    }

    async fn body(&self, mut response: Response, most_bytes: usize) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.lost(&error))? {
            if body.len() + chunk.len() > most_bytes {
                return Err(Failure::Unreadable(format!("it has more than {most_bytes} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn lost(&self, error: &dyn Error) -> Failure {
        Failure::Unreachable { url: self.url.to_string(), cause: failure::root_cause(error) }
    }
}

/// Names its provider, so that a program need not install one.
fn tls_config(url: &BaseUrl) -> Result<ClientConfig, Failure> {
    let mut roots = RootCertStore::empty();
    if url.is_tls() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err(Failure::Tls("found no trusted certificate; install some, or set SSL_CERT_FILE".into()));
        }
    }
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the NATS and Redis clients share it")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| Failure::Tls(error.to_string()))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
