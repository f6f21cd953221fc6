//! TLS with libpq's meanings of `sslmode`.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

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
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(versions)
        .map_err(Error::failed)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    // As in libpq, a certificate file that is not there means no certificate.
    let mut config = match info.file("sslcert", ".postgresql/postgresql.crt").filter(|path| in_use && path.exists()) {
        Some(path) => builder.with_client_cert_resolver(Arc::new(client_identity(info, &path, &provider)?)),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = info.get("sslsni") != Some("0");
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

/// Matches the key itself, since rustls does that only for version 3 certificates.
fn client_identity(info: &ConnInfo, certificate: &Path, provider: &CryptoProvider) -> Result<SingleCertAndKey> {
    let path = info.file("sslkey", ".postgresql/postgresql.key").unwrap_or_else(|| certificate.to_owned());
    let key = PrivateKeyDer::from_pem_file(&path).map_err(|error| unreadable("an unencrypted key", &path, error))?;
    let key = provider.key_provider.load_private_key(key).map_err(|error| unreadable("a key", &path, error))?;
    let chain: Vec<CertificateDer<'_>> = read_pem("a certificate", certificate)?;
    let own = chain.first().and_then(|own| X509Certificate::from_der(own).ok());
    if own.zip(key.public_key()).is_some_and(|((_, own), public)| own.public_key().raw != public.as_ref()) {
        return Err(Error::failed("sslkey is not the key of sslcert"));
    }
    Ok(CertifiedKey::new(chain, key).into())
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
    revokes: bool,
}

impl Trust {
    /// `require` verifies the chain too when there is a root certificate, as libpq does.
    fn load(info: &ConnInfo, provider: &Arc<CryptoProvider>) -> Result<Option<Self>> {
        let must_verify = info.sslmode().starts_with("verify");
        let roots = match info.file("sslrootcert", ".postgresql/root.crt") {
            // Anyone can get a certificate from a public authority, so only its name proves anything.
            Some(path) if path == Path::new("system") && info.sslmode() != "verify-full" => {
                return Err(Error::failed("sslrootcert=system needs sslmode=verify-full"));
            }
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
        let revokes = revoked.is_some();
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), Arc::clone(provider))
            .with_crls(revoked.transpose()?.unwrap_or_default())
            .build()
            .map_err(|error| Error::failed(error).context("sslrootcert"))?;
        Ok(Some(Self { roots, chains, revokes }))
    }

    /// For the version 1 certificates that `openssl x509 -req` makes, and rustls cannot parse.
    fn signed_directly(&self, certificate: &X509Certificate<'_>, provider: &CryptoProvider) -> bool {
        let algorithms = provider.signature_verification_algorithms.all;
        let (signed, signature) = (certificate.tbs_certificate.as_ref(), &certificate.signature_value.data);
        self.roots.iter().filter_map(|root| X509Certificate::from_der(root).ok()).any(|(_, root)| {
            root.subject().as_raw() == certificate.issuer().as_raw()
                && (root.is_ca() || root.subject().as_raw() == root.issuer().as_raw())
                && matches!(root.name_constraints(), Ok(None))
                && has_signed(&root, algorithms, signed, signature)
        })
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
        let verdict = if parsed.version() == X509Version::V1 && !trust.revokes {
            Err(match trust.signed_directly(&parsed, &self.provider) {
                false => CertificateError::UnknownIssuer,
                true if !parsed.validity().is_valid() => CertificateError::Expired,
                // It has only a common name, which is checked below.
                true => CertificateError::NotValidForName,
            }
            .into())
        } else if trust.roots.contains(certificate) && parsed.validity().is_valid() {
            // A self-signed certificate given as its own root is not a chain to rustls; it is to libpq.
            rustls::client::verify_server_name(&certificate.try_into()?, name)
        } else {
            trust.chains.verify_server_cert(certificate, intermediates, name, ocsp, now).map(drop)
        };
        match verdict {
            // The name is checked last, so the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.check_name || common_name_matches(&parsed, name) => Ok(()),
            Err(rustls::Error::InvalidCertificate(CertificateError::NotValidForName)) => {
                Err(rustls::Error::General(format!("the certificate is not valid for the name {}", name.to_str())))
            }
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
        let (_, parsed) = X509Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let supported = &self.provider.signature_verification_algorithms;
        if parsed.version() != X509Version::V1 {
            return crypto::verify_tls12_signature(message, certificate, signature, supported);
        }
        let mut schemes = supported.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        match schemes.any(|(_, algorithms)| has_signed(&parsed, algorithms, message, signature.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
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

fn has_signed(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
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
