//! TLS with libpq's meanings of `sslmode`.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::ConnInfo;
use crate::error::{Error, Result};

/// With `in_use` false the driver only needs a connector to exist, and no file is read.
pub fn connector(info: &ConnInfo, in_use: bool) -> Result<MakeRustlsConnect> {
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let trust = if in_use { Trust::load(info, &provider)? } else { None };
    let verifier = Verifier { trust, check_name: info.sslmode() == "verify-full", provider: Arc::clone(&provider) };
    let versions = match info.get("ssl_min_protocol_version") {
        Some("TLSv1.3") => &[&rustls::version::TLS13],
        _ => rustls::DEFAULT_VERSIONS,
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_protocol_versions(versions).map_err(Error::failed)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match info.file("sslcert", ".postgresql/postgresql.crt").filter(|_| in_use) {
        Some(certificate) => {
            let key = info.file("sslkey", ".postgresql/postgresql.key").unwrap_or_else(|| certificate.clone());
            let key =
                PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable("an unencrypted key", &key, error))?;
            let chain = read_pem("a certificate", &certificate)?;
            builder.with_client_auth_cert(chain, key).map_err(|error| Error::failed(error).context("sslcert"))?
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = info.get("sslsni") != Some("0");
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn read_pem<T: PemObject>(what: &str, path: &Path) -> Result<Vec<T>> {
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(items) if items.is_empty() => Err(unreadable(what, path, "it holds none in PEM form")),
        Ok(items) => Ok(items),
        Err(error) => Err(unreadable(what, path, error)),
    }
}

fn unreadable(what: &str, path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read {what} from {}: {cause}", path.display()))
}

#[derive(Debug)]
struct Trust {
    roots: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Trust {
    /// `require` verifies the chain too when there is a root certificate, as libpq does.
    fn load(info: &ConnInfo, provider: &Arc<CryptoProvider>) -> Result<Option<Self>> {
        let must_verify = info.sslmode().starts_with("verify");
        let roots = match info.file("sslrootcert", ".postgresql/root.crt") {
            Some(path) if path == Path::new("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) if must_verify || path.exists() => read_pem("a root certificate", &path)?,
            None if must_verify => {
                return Err(Error::failed(
                    "this sslmode needs a root certificate: set sslrootcert to a file, or to system",
                ));
            }
            _ => return Ok(None),
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let revoked = info.file("sslcrl", ".postgresql/root.crl").map(|path| read_pem("a revocation list", &path));
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), Arc::clone(provider))
            .with_crls(revoked.transpose()?.unwrap_or_default())
            .build()
            .map_err(|error| Error::failed(error).context("sslrootcert"))?;
        Ok(Some(Self { roots, chains }))
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    check_name: bool,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let (_, parsed) = X509Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
        // A self-signed certificate given as its own root is not a chain to rustls; it is to libpq.
        let verdict = if trust.roots.contains(certificate) && parsed.validity().is_valid() {
            rustls::client::verify_server_name(&certificate.try_into()?, name)
        } else {
            trust.chains.verify_server_cert(certificate, intermediates, name, ocsp, now).map(drop)
        };
        match verdict {
            // The name is checked last, so the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.check_name || common_name_matches(&parsed, name) => Ok(()),
            other => other,
        }
        .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // By the bare key, which also serves the version 1 certificates that rustls cannot parse.
        let (_, parsed) = X509Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &parsed.public_key().raw.into(), signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// libpq falls back to the common name when a certificate lists no other name.
fn common_name_matches(certificate: &X509Certificate<'_>, name: &ServerName<'_>) -> bool {
    let host = name.to_str();
    let matches = |common: &str| match (common.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, host_domain))) => domain.eq_ignore_ascii_case(host_domain),
        _ => common.eq_ignore_ascii_case(&host),
    };
    matches!(certificate.subject_alternative_name(), Ok(None))
        && certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok()).is_some_and(matches)
}
