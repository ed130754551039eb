//! Opening a connection: capabilities, TLS and the password.

use super::errors::ServerError;
use super::packets::{EOF, ERROR, OK, Packets, QUERY, QUIT};
use crate::core::db::TlsMode;
use crate::core::db::server::reader::{Reader, garbled, lossy};
use crate::core::db::server::{Address, Target, Transport};
use anyhow::{Result, bail};
use sha2::{Digest, Sha256};
use std::io;

const FOUND_ROWS: u32 = 1 << 1;
const LONG_FLAG: u32 = 1 << 2;
const CONNECT_WITH_DB: u32 = 1 << 3;
const PROTOCOL_41: u32 = 1 << 9;
const SSL: u32 = 1 << 11;
const TRANSACTIONS: u32 = 1 << 13;
const SECURE_CONNECTION: u32 = 1 << 15;
const MULTI_STATEMENTS: u32 = 1 << 16;
const MULTI_RESULTS: u32 = 1 << 17;
const PLUGIN_AUTH: u32 = 1 << 19;
/// MariaDB clears this capability to say that it has a further set of its own.
const IS_MYSQL: u32 = 1;
/// In that set: columns say whether their text is JSON.
const EXTENDED_METADATA: u32 = 1 << 3;
const UTF8MB4_UNICODE_CI: u8 = 224;

const NATIVE: &str = "mysql_native_password";
const CACHING_SHA2: &str = "caching_sha2_password";
const MORE_DATA: u8 = 1;
const PASSWORD_IS_CACHED: u8 = 3;

pub struct Greeting {
    pub connection_id: u32,
    pub has_extended_metadata: bool,
    capabilities: u32,
    nonce: Vec<u8>,
    plugin: String,
}

impl Greeting {
    fn parse(packet: &[u8]) -> io::Result<Self> {
        let mut reader = Reader(packet);
        if reader.byte()? != 10 {
            return Err(garbled());
        }
        let (_version, connection_id) = (reader.until_nul()?, u32::from_le_bytes(reader.array()?));
        let nonce_start = reader.bytes(8)?;
        let [_, a, b, _charset, _, _status, c, d, nonce_length] = reader.array()?;
        let capabilities = u32::from_le_bytes([a, b, c, d]);
        let (_reserved, extended) = (reader.bytes(6)?, u32::from_le_bytes(reader.array()?));
        let nonce_end = reader.bytes(usize::from(nonce_length.saturating_sub(8)).max(13))?;
        Ok(Self {
            connection_id,
            has_extended_metadata: capabilities & IS_MYSQL == 0 && extended & EXTENDED_METADATA != 0,
            capabilities,
            nonce: [nonce_start, &nonce_end[..12]].concat(),
            plugin: lossy(reader.until_nul().unwrap_or_default()),
        })
    }
}

pub fn log_in(target: &Target) -> Result<(Packets, Greeting)> {
    let mut packets = Packets::new(Transport::connect(target)?);
    let greeting = Greeting::parse(read_unless_refused(&mut packets)?)?;
    let uses_tls = target.tls.mode != TlsMode::Disable && greeting.capabilities & SSL != 0;
    let mut response = response_header(&greeting, uses_tls);
    if uses_tls {
        packets.reply(&response)?;
    }
    packets.transport.secure(target, uses_tls)?;

    // The server asks again if the account has another plugin.
    let plugin = if greeting.plugin == CACHING_SHA2 { CACHING_SHA2 } else { NATIVE };
    let proof = prove(plugin, &greeting.nonce, target, uses_tls)?;
    let (user, database) = (target.user.as_bytes(), target.database.as_bytes());
    response.extend([user, &[0, proof.len() as u8], &proof, database, &[0], plugin.as_bytes(), &[0]].concat());
    packets.reply(&response)?;
    loop {
        let answer = match read_unless_refused(&mut packets)? {
            [OK, ..] => return Ok((packets, greeting)),
            [MORE_DATA, PASSWORD_IS_CACHED] => continue,
            [MORE_DATA, ..] => bare_password(target, uses_tls)?,
            [EOF, request @ ..] => {
                let mut request = Reader(request);
                let plugin = lossy(request.until_nul()?);
                prove(&plugin, request.0.get(..20).unwrap_or_default(), target, uses_tls)?
            }
            _ => bail!(garbled()),
        };
        packets.reply(&answer)?;
    }
}

pub fn kill_query(target: &Target, connection_id: u32) -> Result<()> {
    let (mut killer, _) = log_in(target)?;
    killer.command(QUERY, &format!("kill query {connection_id}"))?;
    // Its answer means that the kill cannot hit a later statement.
    killer.read()?;
    Ok(killer.command(QUIT, "")?)
}

fn read_unless_refused(packets: &mut Packets) -> Result<&[u8]> {
    match packets.read()? {
        packet @ [ERROR, ..] => Err(ServerError::parse(packet)?.into_login_error()),
        packet => Ok(packet),
    }
}

fn response_header(greeting: &Greeting, uses_tls: bool) -> Vec<u8> {
    let basics = LONG_FLAG | CONNECT_WITH_DB | PROTOCOL_41 | TRANSACTIONS | SECURE_CONNECTION | PLUGIN_AUTH;
    let wanted = basics | IS_MYSQL | FOUND_ROWS | MULTI_STATEMENTS | MULTI_RESULTS | if uses_tls { SSL } else { 0 };
    let extended = if greeting.has_extended_metadata { EXTENDED_METADATA } else { 0 };
    let (capabilities, longest_packet) = ((wanted & greeting.capabilities).to_le_bytes(), (1u32 << 30).to_le_bytes());
    [&capabilities[..], &longest_packet, &[UTF8MB4_UNICODE_CI], &[0; 19], &extended.to_le_bytes()].concat()
}

fn prove(plugin: &str, nonce: &[u8], target: &Target, uses_tls: bool) -> Result<Vec<u8>> {
    let sha1 = |bytes: &[u8]| sha1_smol::Sha1::from(bytes).digest().bytes();
    let xor = |left: &[u8], right: &[u8]| left.iter().zip(right).map(|(left, right)| left ^ right).collect();
    let password = target.password.as_bytes();
    Ok(match plugin {
        NATIVE | CACHING_SHA2 if password.is_empty() => Vec::new(),
        NATIVE => xor(&sha1(password), &sha1(&[nonce, &sha1(&sha1(password))].concat())),
        CACHING_SHA2 => {
            let hash = Sha256::digest(password);
            xor(&hash, &Sha256::digest([&Sha256::digest(hash), nonce].concat()))
        }
        "sha256_password" => bare_password(target, uses_tls)?,
        // Any server can ask for this, so only one whose certificate was checked gets it.
        "mysql_clear_password" if target.tls.mode >= TlsMode::VerifyCa => bare_password(target, uses_tls)?,
        "mysql_clear_password" => bail!("the server wants the password itself: set ssl-mode=VERIFY_CA in the URL"),
        _ => bail!("the account logs in with `{plugin}`, which is not supported: use {CACHING_SHA2} or {NATIVE}"),
    })
}

fn bare_password(target: &Target, uses_tls: bool) -> Result<Vec<u8>> {
    if !uses_tls && matches!(target.address, Address::Tcp { .. }) {
        bail!("this account can log in only over TLS or a socket: set ssl-mode=REQUIRED in the URL");
    }
    Ok([target.password.as_bytes(), &[0]].concat())
}
