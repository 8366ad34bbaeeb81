use std::{io, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// The contents of PEM files.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Tls {
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl Tls {
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// `ca` alone when there is one, and else the system's roots.
    pub fn roots(&self) -> io::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(ca) => certificates("CA", ca)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        Ok(roots)
    }

    pub fn client_config(&self) -> io::Result<ClientConfig> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the NATS and Redis clients share it")]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(self.roots()?);
        match (&self.cert, &self.key) {
            (None, None) => Ok(config.with_no_client_auth()),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes());
                let key = key.map_err(|_| io::Error::other("the key file holds no PEM private key"))?;
                config.with_client_auth_cert(certificates("cert", cert)?, key).map_err(io::Error::other)
            }
            _ => Err(io::Error::other("a client certificate needs both its cert and its key")),
        }
    }
}

fn certificates(what: &str, pem: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| io::Error::other(format!("the {what} file holds no PEM certificate")))
}
