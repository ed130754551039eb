//! TLS settings as URLs spell them, and the client configuration that follows from them.

use super::Dialect;
use super::options::{Stated, all_stated, is_security_option, stated, stated_once};
use anyhow::{Result, anyhow, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use std::{path::Path, path::PathBuf, sync::Arc};
use url::Url;

const AUTHORITY: &[&str] = &["sslrootcert", "ssl-ca", "ssl_ca", "sslca", "ssl_ca_certs", "cacert"];
const MODE: &[&str] = &["sslmode", "ssl-mode", "ssl_mode", "ssl", "tls", "requiressl", "ssl_cert_reqs"];
const CERTIFICATE: &[&str] = &["sslcert", "ssl-cert", "ssl_cert", "ssl_certfile"];
const KEY: &[&str] = &["sslkey", "ssl-key", "ssl_key", "ssl_keyfile"];
const OLDEST_VERSION: &[&str] = &["ssl_min_protocol_version"];
/// libpq's, which make a connection no safer.
const HARMLESS: &[&str] = &["sslsni", "sslcompression", "sslnegotiation"];
/// PostgreSQL's login sees to these.
const LOGIN: &[&str] = &["channel_binding", "require_auth"];
static ONLY_1_3: [&rustls::SupportedProtocolVersion; 1] = [&rustls::version::TLS13];

/// From the laxest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug)]
pub struct Tls {
    pub mode: TlsMode,
    /// The authorities to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub needs_version_1_3: bool,
}

impl Tls {
    /// The strictest mode that the URL or libpq's variables state, or else `default`.
    pub fn from_url(url: &Url, default: TlsMode) -> Result<Self> {
        refuse_unknown(url)?;
        let modes = stated(url, MODE).into_iter().map(|stated| Ok((parse_mode(&stated)?, stated)));
        let modes = modes.collect::<Result<Vec<_>>>()?;
        let ca = stated_once(url, AUTHORITY)?;
        // As in libpq, the variable may name a certificate that does not exist.
        let certificate =
            stated_once(url, CERTIFICATE)?.filter(|it| it.variable.is_none() || Path::new(&it.value).exists());
        let files_in_url = || [&ca, &certificate].into_iter().flatten().filter(|it| it.variable.is_none());

        if let Some((_, off)) = modes.iter().find(|(mode, it)| *mode == TlsMode::Disable && it.variable.is_none()) {
            ensure!(default < TlsMode::Require, "{off} turns TLS off, but its scheme asks for it: change one of them");
            let demands = modes.iter().filter(|(mode, _)| *mode >= TlsMode::Require).map(|(_, stated)| stated);
            if let Some(demand) = demands.chain(files_in_url()).next() {
                bail!("{off} turns TLS off, but {demand} asks for it: take one of them out");
            }
        }
        let mode = match modes.iter().map(|(mode, _)| *mode).max() {
            Some(TlsMode::Disable) if files_in_url().next().is_none() => TlsMode::Disable,
            None | Some(TlsMode::Disable | TlsMode::Prefer) => default,
            Some(mode) => mode,
        };
        // Whoever names an authority expects it to be checked, as libpq does.
        let (mode, ca) = match ca.map(|ca| PathBuf::from(ca.value)).or_else(|| libpq_authority(url, mode)) {
            _ if mode == TlsMode::Disable => (mode, None),
            Some(path) if path == Path::new("system") => (TlsMode::VerifyFull, None),
            Some(path) => (mode.max(TlsMode::VerifyCa), Some(path)),
            // The system's authorities will sign for anybody's host.
            None if mode == TlsMode::VerifyCa => (TlsMode::VerifyFull, None),
            None => (mode, None),
        };
        let key = stated_once(url, KEY)?.map(|key| key.value);
        let identity = certificate.map(|it| (PathBuf::from(&it.value), key.unwrap_or(it.value).into()));
        let mut needs_version_1_3 = false;
        for oldest in stated(url, OLDEST_VERSION) {
            match &*oldest.value.to_ascii_lowercase() {
                "tlsv1.3" => needs_version_1_3 = true,
                "" | "tlsv1" | "tlsv1.1" | "tlsv1.2" => {}
                _ => bail!("{oldest} is unknown: use TLSv1.2 or TLSv1.3"),
            }
        }
        Ok(Self { mode, ca, identity, needs_version_1_3 })
    }

    /// Reads the files anew, so that a reconnection sees renewed certificates.
    pub fn client_config(&self) -> Result<Arc<ClientConfig>> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and builds anywhere")]
        let provider = Arc::new(crypto::ring::default_provider());
        let trusted = match &self.ca {
            _ if self.mode < TlsMode::VerifyCa => Vec::new(),
            Some(path) if path.is_dir() => rustls_native_certs::load_certs_from_paths(None, Some(path)).certs,
            Some(path) => read_certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(if self.needs_version_1_3 { &ONLY_1_3 } else { rustls::DEFAULT_VERSIONS })?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { mode: self.mode, trusted, roots, algorithms }));
        Ok(Arc::new(match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, path)) => {
                let key = PrivateKeyDer::from_pem_file(path)
                    .map_err(|_| anyhow!("cannot read a key from {}: name an unencrypted PEM file", path.display()))?;
                builder.with_client_auth_cert(read_certificates(certificate)?, key)?
            }
        }))
    }
}

pub(super) fn names_a_file(option: &str) -> bool {
    [AUTHORITY, CERTIFICATE, KEY].iter().any(|names| names.contains(&&*option.to_ascii_lowercase()))
}

/// The file that libpq checks a server against unasked, if it exists.
fn libpq_authority(url: &Url, mode: TlsMode) -> Option<PathBuf> {
    let applies = mode >= TlsMode::Require && Dialect::of_scheme(url.scheme()) == Some(Dialect::Postgres);
    applies.then(std::env::home_dir)?.map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists())
}

/// To ignore one could leave the connection less safe than its author believes.
fn refuse_unknown(url: &Url) -> Result<()> {
    let is_postgres = Dialect::of_scheme(url.scheme()) == Some(Dialect::Postgres);
    let known = [AUTHORITY, MODE, CERTIFICATE, KEY, OLDEST_VERSION, HARMLESS, if is_postgres { LOGIN } else { &[] }];
    for stated in all_stated(url) {
        let is_refused = match (&*stated.option, &*stated.value) {
            ("gssencmode", "disable" | "prefer") | ("sslcertmode", "allow") => false,
            // Its file may set any of the others.
            ("service", _) => is_postgres,
            (name, _) => is_security_option(name) && !known.iter().any(|names| names.contains(&name)),
        };
        let cure = "say it with sslmode, sslrootcert, sslcert and sslkey, or take it out";
        ensure!(!is_refused, "{stated} is not supported: {cure}");
    }
    Ok(())
}

fn parse_mode(stated: &Stated) -> Result<TlsMode> {
    Ok(match (&*stated.option, &*stated.value.to_ascii_lowercase().replace('_', "-")) {
        ("requiressl", "0" | "false") => TlsMode::Prefer,
        ("requiressl", "1" | "true") | ("ssl_cert_reqs", "none" | "cert-none") => TlsMode::Require,
        ("ssl_cert_reqs", "required" | "cert-required" | "optional" | "cert-optional") => TlsMode::VerifyFull,
        (_, "disable" | "disabled" | "false" | "0") => TlsMode::Disable,
        (_, "allow" | "prefer" | "preferred") => TlsMode::Prefer,
        (_, "require" | "required" | "no-verify") => TlsMode::Require,
        (_, "verify-ca") => TlsMode::VerifyCa,
        (_, "verify-full" | "verify-identity" | "true" | "1") => TlsMode::VerifyFull,
        _ => bail!("{stated} is unknown: use disable, prefer, require, verify-ca or verify-full"),
    })
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let shown = path.display();
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| anyhow!("cannot read the certificates in {shown} ({error}): name a readable PEM file"))?;
    ensure!(!certificates.is_empty(), "{shown} holds no certificate: name a PEM file");
    Ok(certificates)
}

/// Checks as much as the mode asks for. That of rustls has no setting short of `VerifyFull`.
#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signature = Result<HandshakeSignatureValid, rustls::Error>;

impl Verifier {
    /// rustls cannot parse the version 1 certificates that many servers made for themselves. Where any certificate
    /// will do, its signature proves nothing.
    fn excuse(&self, certificate: &CertificateDer, error: rustls::Error) -> Signature {
        let is_excused = self.mode < TlsMode::VerifyCa && ParsedCertificate::try_from(certificate).is_err();
        if is_excused { Ok(HandshakeSignatureValid::assertion()) } else { Err(error) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= TlsMode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate can be its own authority, which no chain allows.
            if !self.trusted.iter().any(|trusted| trusted == certificate) {
                verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
            }
            if self.mode == TlsMode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, text: &[u8], signer: &CertificateDer, with: &DigitallySignedStruct) -> Signature {
        crypto::verify_tls12_signature(text, signer, with, &self.algorithms).or_else(|error| self.excuse(signer, error))
    }

    fn verify_tls13_signature(&self, text: &[u8], signer: &CertificateDer, with: &DigitallySignedStruct) -> Signature {
        crypto::verify_tls13_signature(text, signer, with, &self.algorithms).or_else(|error| self.excuse(signer, error))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
