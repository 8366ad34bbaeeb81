//! Whom a client trusts, and what to do when a handshake fails.

use std::{error::Error, io, sync::Arc};

use rustls::{CertificateError, ClientConfig, RootCertStore};

use super::Failure;
use crate::BaseUrl;

/// Names its provider, so that a program need not install one.
pub(super) fn config(url: &BaseUrl) -> Result<ClientConfig, Failure> {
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

/// What to do about an error, if TLS caused it and another try cannot help.
pub(super) fn remedy(error: &(dyn Error + 'static)) -> Option<&'static str> {
    match error.downcast_ref() {
        Some(rustls::Error::InvalidCertificate(fault)) => Some(certificate_remedy(fault)),
        Some(rustls::Error::InvalidMessage(_)) => Some("the server does not speak TLS; try http://, or another port"),
        Some(rustls::Error::PeerIncompatible(_)) => Some("let the server offer TLS 1.2 or 1.3"),
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired)) => {
            Some("hosts have no client certificate; let the server accept them without one")
        }
        Some(_) => None,
        // An `io::Error` skips what it wraps when asked for its source.
        None => match error.downcast_ref::<io::Error>() {
            Some(error) => remedy(error.get_ref()?),
            None => remedy(error.source()?),
        },
    }
}

fn certificate_remedy(fault: &CertificateError) -> &'static str {
    use CertificateError::*;
    match fault {
        UnknownIssuer | BadSignature => {
            "set SSL_CERT_FILE to the certificate of the authority that signed it, and let the server send its whole chain"
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "use a name that it lists in the URL, or make it again with this one in its subjectAltName"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "check this machine's clock, or renew the certificate"
        }
        InvalidPurpose | InvalidPurposeContext { .. } => "make it again with extendedKeyUsage=serverAuth",
        // rustls passes this one on without a type of its own.
        Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
            "it is an authority's, so make it again with -addext basicConstraints=critical,CA:FALSE"
        }
        _ => {
            "make it again as X.509 version 3, with a subjectAltName and an ECDSA key or an RSA key of 2,048 bits or more"
        }
    }
}
