//! Stands between a site and its server, and hangs up when told to.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

pub enum Chunk<'c> {
    Request,
    Answer(&'c [u8]),
}

/// Returns the URL to use in place of this one. A chunk that `passes` refuses ends its connection.
pub fn relay(url: &str, passes: impl Fn(Chunk) -> bool + Send + Sync + 'static) -> String {
    let (listener, mut url) = (TcpListener::bind("127.0.0.1:0").unwrap(), url::Url::parse(url).unwrap());
    let (server_port, passes) = (url.port().unwrap(), Arc::new(passes));
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, passes) = (TcpStream::connect(("127.0.0.1", server_port)).unwrap(), passes.clone());
            std::thread::spawn(move || {
                std::thread::scope(|scope| {
                    scope.spawn(|| copy(&client, &server, |_| passes(Chunk::Request)));
                    copy(&server, &client, |bytes| passes(Chunk::Answer(bytes)));
                })
            });
        }
    });
    url.into()
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&[u8]) -> bool) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && passes(&buffer[..count])
        && to.write_all(&buffer[..count]).is_ok()
    {}
    let _ = to.shutdown(Shutdown::Both);
}
