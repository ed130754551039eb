//! Opening a connection: TLS, the password, and telling a pooler from the server.

use super::messages::{self, ServerError};
use super::settings;
use crate::core::db::server::link::{DATABASE_CURE, LOGIN_CURE};
use crate::core::db::server::reader::{Reader, garbled};
use crate::core::db::server::{Target, Transport};
use crate::core::db::{TlsMode, Transient};
use anyhow::{Result, anyhow, bail, ensure};
use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;
use sha2::{Digest, Sha256};

/// What a request to cancel must quote. A pooler makes it up.
#[derive(Clone, Copy, Default)]
pub struct Key {
    pub pid: i32,
    secret: i32,
}

pub fn log_in(target: &Target) -> Result<(Transport, Key)> {
    try_to_log_in(target, target.tls.mode != TlsMode::Disable)
}

pub fn cancel(target: &Target, key: Key) -> Result<()> {
    let (mut transport, mut out) = (connect(target, target.tls.mode != TlsMode::Disable)?, BytesMut::new());
    frontend::cancel_request(key.pid, key.secret, &mut out);
    transport.write(&out)?;
    // The server's only answer is to hang up, once it has passed the request on.
    let _ = transport.peek(1);
    Ok(())
}

fn connect(target: &Target, asks_for_tls: bool) -> Result<Transport> {
    let mut transport = Transport::connect(target)?;
    let mut out = BytesMut::new();
    if asks_for_tls {
        frontend::ssl_request(&mut out);
        transport.write(&out.split())?;
        match transport.take(1)?[0] {
            answer @ (b'S' | b'N') => transport.secure(target, answer == b'S')?,
            _ => bail!(garbled()),
        }
    }
    Ok(transport)
}

fn try_to_log_in(target: &Target, asks_for_tls: bool) -> Result<(Transport, Key)> {
    let (mut transport, mut out) = (connect(target, asks_for_tls)?, BytesMut::new());
    let settings = settings::at_login(target);
    let database = if target.database.is_empty() { &target.user } else { &target.database };
    let parameters = [("user", target.user.as_str()), ("database", database)].into_iter();
    frontend::startup_message(parameters.chain(settings.iter().map(|(name, value)| (&**name, &**value))), &mut out)?;

    let mut login = Login::new(target, &transport)?;
    let mut key = Key::default();
    loop {
        transport.write(&out.split())?;
        match messages::next(&mut transport)? {
            (b'R', request) => login.answer(Reader(request), &mut out)?,
            (b'K', body) => {
                let mut reader = Reader(body);
                key = Key { pid: i32::from_be_bytes(reader.array()?), secret: i32::from_be_bytes(reader.array()?) };
            }
            (b'E', error) => {
                let error = ServerError::parse(error)?;
                // As libpq does, for a pg_hba.conf that lets this user in only without TLS.
                let may_do_without = target.tls.mode == TlsMode::Prefer && transport.server_certificate().is_some();
                let plain = (may_do_without && error.code == "28000").then(|| try_to_log_in(target, false));
                return plain.and_then(Result::ok).ok_or_else(|| explain(error));
            }
            (b'Z', _) if login.is_done => return Ok((transport, key)),
            (b'S' | b'N' | b'v', _) => {}
            _ => bail!(garbled()),
        }
    }
}

struct Login<'a> {
    target: &'a Target,
    /// The hash of the server's certificate, where the URL wants the login bound to it.
    binding: Option<Vec<u8>>,
    /// Present until the server has proved that it knows the password too.
    scram: Option<ScramSha256>,
    has_begun: bool,
    is_done: bool,
}

impl<'a> Login<'a> {
    fn new(target: &'a Target, transport: &Transport) -> Result<Self> {
        let mut binding = None;
        let wishes = target.stated("channel_binding");
        if let Some(wish) = wishes.iter().find(|wish| !matches!(&*wish.value, "require" | "prefer" | "disable")) {
            bail!("{wish} is unknown: use require, prefer or disable");
        }
        if wishes.iter().any(|wish| wish.value == "require") {
            // The handshake's signature was checked only if the certificate can be parsed.
            let certificate = transport.server_certificate();
            let certificate = certificate.filter(|der| rustls::server::ParsedCertificate::try_from(*der).is_ok());
            let certificate = certificate.ok_or_else(|| anyhow!(NO_BINDING))?;
            binding = Some(Sha256::digest(certificate).to_vec());
        }
        Ok(Self { target, binding, scram: None, has_begun: false, is_done: false })
    }

    /// Keeps the password from a server that asks for it in a way that `require_auth` rules out.
    fn check_method(&self, kind: i32) -> Result<()> {
        const METHODS: [(i32, &str); 7] =
            [(0, "none"), (3, "password"), (5, "md5"), (7, "gss"), (9, "sspi"), (10, "scram-sha-256"), (-1, "oauth")];
        let (_, asked) = METHODS.iter().find(|(known, _)| *known == kind).ok_or_else(|| anyhow!(UNKNOWN_METHOD))?;
        for rule in self.target.stated("require_auth").iter().filter(|rule| !rule.value.is_empty()) {
            let is_negated = rule.value.starts_with('!');
            let listed: Vec<_> = rule.value.split(',').map(|name| name.trim_start_matches('!')).collect();
            let is_valid = listed.iter().all(|name| METHODS.iter().any(|(_, known)| known == name));
            ensure!(is_valid, "{rule} is unknown: list some of none, password, md5 and scram-sha-256");
            let (is_allowed, cure) = (listed.contains(asked) != is_negated, "change that, or the server's pg_hba.conf");
            ensure!(is_allowed, "the server logs in by `{asked}`, which {rule} rules out: {cure}");
        }
        Ok(())
    }

    fn answer(&mut self, mut request: Reader, out: &mut BytesMut) -> Result<()> {
        let password = self.target.password.as_bytes();
        let kind = i32::from_be_bytes(request.array()?);
        if !std::mem::replace(&mut self.has_begun, true) {
            self.check_method(kind)?;
        }
        match (kind, &mut self.scram) {
            (0 | 3 | 5, None) if self.binding.is_some() => bail!(NO_BINDING),
            (0, None) => self.is_done = true,
            (3, None) => frontend::password_message(password, out)?,
            (5, None) => {
                let hash = md5_hash(self.target.user.as_bytes(), password, request.array()?);
                frontend::password_message(hash.as_bytes(), out)?;
            }
            (10, None) => {
                let (mechanism, binding) = match self.binding.take() {
                    Some(hash) => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
                    None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                };
                let is_offered = request.0.split(|byte| *byte == 0).any(|offered| offered == mechanism.as_bytes());
                ensure!(is_offered, if mechanism == SCRAM_SHA_256 { UNKNOWN_METHOD } else { NO_BINDING });
                let scram = self.scram.insert(ScramSha256::new(password, binding));
                frontend::sasl_initial_response(mechanism, scram.message(), out)?;
            }
            (11, Some(scram)) => {
                scram.update(request.0)?;
                frontend::sasl_response(scram.message(), out)?;
            }
            (12, Some(scram)) => {
                scram.finish(request.0)?;
                self.scram = None;
            }
            _ => bail!(UNKNOWN_METHOD),
        }
        Ok(())
    }
}

const UNKNOWN_METHOD: &str = "the server's way of logging in is not supported: use scram-sha-256 in its pg_hba.conf";
const NO_BINDING: &str = "channel binding needs TLS and scram-sha-256: set them up, or take it out of the URL";

fn explain(error: ServerError) -> anyhow::Error {
    let message = &error.message;
    // PgBouncer has one code for everything.
    let from_pooler = |words: &[&str]| error.code == "08P01" && words.iter().any(|word| message.contains(word));
    if error.code.starts_with("28") || from_pooler(&["authentication failed", "no such user"]) {
        anyhow!("{message}: {LOGIN_CURE}")
    } else if error.code == "3D000" || from_pooler(&["does not exist", "no such database"]) {
        anyhow!("{message}: {DATABASE_CURE}")
    } else if error.is_transient() || error.code == "08P01" {
        Transient(error.message).into()
    } else {
        anyhow!(error.message)
    }
}
