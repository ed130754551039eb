//! Buffered bytes to and from a server, over TCP, TLS or a Unix socket.

use super::{Address, Target};
use crate::core::db::TlsMode;
use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::{ClientConnection, pki_types::CertificateDer, pki_types::ServerName};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const BUFFER: usize = 64 * 1024;
/// How long a host may ignore our packets before it counts as gone.
const SILENCE: Duration = Duration::from_secs(20);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// Reports a closed connection as an error, whatever the process does with SIGPIPE.
struct Stream(Arc<Socket>);

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Transport {
    stream: Stream,
    tls: Option<Box<ClientConnection>>,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// When reads start to fail with `TimedOut`. One that does can be repeated.
    pub deadline: Option<Instant>,
    has_read_timeout: bool,
    last_used: Instant,
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.peek(1)?;
        self.take(self.unread.len().min(buffer.len()))?.read(buffer)
    }
}

impl Transport {
    /// Leaves the connect timeout as the deadline, for the login that follows.
    pub fn connect(target: &Target) -> io::Result<Self> {
        let socket = match &target.address {
            Address::Tcp { host, port } => connect_tcp(host, *port, target.connect_timeout)?,
            Address::Socket(path) => {
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                socket.connect_timeout(&SockAddr::unix(path)?, target.connect_timeout)?;
                socket
            }
        };
        Ok(Self {
            stream: Stream(socket.into()),
            tls: None,
            buffer: vec![0; BUFFER],
            unread: 0..0,
            deadline: Some(Instant::now() + target.connect_timeout),
            has_read_timeout: false,
            last_used: Instant::now(),
        })
    }

    /// Starts TLS if the server has agreed to it, and otherwise checks that the URL can do without.
    pub fn secure(&mut self, target: &Target, server_agrees: bool) -> Result<()> {
        let (true, Address::Tcp { host, .. }) = (server_agrees, &target.address) else {
            if target.tls.mode >= TlsMode::Require {
                bail!("the server offers no TLS: turn it on there, or lower the sslmode");
            }
            return Ok(());
        };
        // Anybody could have sent them, and they would pass for the server's.
        if !self.unread.is_empty() {
            bail!("the server sent unencrypted data after agreeing to TLS");
        }
        // TLS cannot name every host that DNS can, which matters only where the name is checked.
        let name = ServerName::try_from(host.clone()).or_else(|error| match target.tls.mode {
            TlsMode::VerifyFull => Err(error),
            _ => Ok(ServerName::from(std::net::Ipv4Addr::UNSPECIFIED)),
        });
        let name = name.context("no certificate can have this host's name")?;
        let mut tls = ClientConnection::new(target.tls.client_config()?, name)?;
        self.apply_deadline()?;
        while tls.is_handshaking() {
            tls.complete_io(&mut self.stream).map_err(explain_handshake)?;
        }
        self.tls = Some(Box::new(tls));
        Ok(())
    }

    /// `None` without TLS.
    pub fn server_certificate(&self) -> Option<&CertificateDer<'static>> {
        self.tls.as_ref()?.peer_certificates()?.first()
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.last_used = Instant::now();
        let Some(tls) = &mut self.tls else { return self.stream.write_all(bytes) };
        let mut stream = rustls::Stream::new(&mut **tls, &mut self.stream);
        stream.write_all(bytes)?;
        stream.flush()
    }

    /// Waits for the next `length` bytes, and leaves them unread.
    pub fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        while self.unread.len() < length {
            self.make_room(length);
            self.apply_deadline()?;
            let room = &mut self.buffer[self.unread.end..];
            let read = match &mut self.tls {
                Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).read(room),
                None => self.stream.read(room),
            };
            match read.map_err(|error| (error.kind(), error)) {
                Ok(0) | Err((ErrorKind::UnexpectedEof, _)) => {
                    return Err(io::Error::other("the server closed the connection"));
                }
                Ok(count) => {
                    self.unread.end += count;
                    self.last_used = Instant::now();
                }
                Err((ErrorKind::Interrupted | ErrorKind::WouldBlock, _)) => {}
                Err((_, error)) => return Err(error),
            }
        }
        Ok(&self.buffer[self.unread.start..][..length])
    }

    pub fn take(&mut self, length: usize) -> io::Result<&[u8]> {
        self.peek(length)?;
        self.unread.start += length;
        Ok(&self.buffer[self.unread.start - length..self.unread.start])
    }

    /// Whether the server has said something unasked, which is how it hangs up.
    pub fn has_input(&self) -> bool {
        !self.unread.is_empty()
            || poll(&mut [PollFd::new(&self.stream.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// The time since the last read or write.
    pub fn rest(&self) -> Duration {
        self.last_used.elapsed()
    }

    /// For another thread to shut down.
    pub fn socket(&self) -> Weak<Socket> {
        Arc::downgrade(&self.stream.0)
    }

    /// Also gives back the memory of a large row once a small one follows.
    fn make_room(&mut self, length: usize) {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // A declared length is believed only as far as its bytes have come.
        let believed = (self.unread.len() + 1).next_power_of_two().max(16 * BUFFER);
        self.buffer.resize(length.min(believed).max(BUFFER), 0);
        self.buffer.shrink_to(16 * BUFFER);
    }

    fn apply_deadline(&mut self) -> io::Result<()> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left < Duration::from_millis(1)) {
            return Err(no_answer());
        }
        if std::mem::replace(&mut self.has_read_timeout, left.is_some()) || left.is_some() {
            self.stream.0.set_read_timeout(left)?;
        }
        Ok(())
    }
}

fn no_answer() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "no answer in time")
}

fn connect_tcp(host: &str, port: u16, timeout: Duration) -> io::Result<Socket> {
    let mut connected = Err(io::Error::other("the host has no address"));
    for address in (host, port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let socket = Socket::from(connected?);
    socket.set_tcp_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL).with_retries(3);
    socket.set_tcp_keepalive(&keepalive)?;
    socket.set_write_timeout(Some(SILENCE))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(SILENCE))?;
    Ok(socket)
}

fn explain_handshake(error: io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(reason)) => anyhow!(
            "its certificate is not trusted ({reason}): name its authority with sslrootcert=FILE, and use a host \
             name that its subjectAltName lists"
        ),
        Some(reason) => anyhow!("TLS failed ({reason}): allow TLS 1.2 or later on the server, or use sslmode=disable"),
        None if error.kind() == ErrorKind::WouldBlock => no_answer().into(),
        None => error.into(),
    }
}
