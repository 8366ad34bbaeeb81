//! Which name a Redis server's certificate must have.
//!
//! Clusters and sentinels give their nodes as IP addresses, which certificates seldom list. Such a node may instead
//! show a certificate for a host that the operator wrote in the address.

use std::{io, sync::Arc};

use fred::types::config::Server;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::engines::tls::Tls;

pub(super) fn client_config(tls: &Tls, listed: &[Server]) -> io::Result<ClientConfig> {
    let mut config = tls.client_config()?;
    let usual = WebPkiServerVerifier::builder_with_provider(tls.roots()?.into(), config.crypto_provider().clone());
    let listed = listed.iter().filter_map(|server| ServerName::try_from(server.host.to_string()).ok());
    let listed = listed.filter(|name| matches!(name, ServerName::DnsName(_))).collect();
    let verifier = ListedNames { usual: usual.build().map_err(io::Error::other)?, listed };
    config.dangerous().set_certificate_verifier(Arc::new(verifier));
    Ok(config)
}

#[derive(Debug)]
struct ListedNames {
    usual: Arc<WebPkiServerVerifier>,
    listed: Vec<ServerName<'static>>,
}

impl ServerCertVerifier for ListedNames {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify = |name: &ServerName<'_>| self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now);
        verify(dialled).or_else(|error| match dialled {
            ServerName::IpAddress(_) => self.listed.iter().find_map(|name| verify(name).ok()).ok_or(error),
            _ => Err(error),
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
