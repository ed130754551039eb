//! Speaks HTTP. Requests are answered one at a time, and a client that stalls holds up nobody else.

use super::reply::Reply;
use anyhow::{Result, anyhow, bail};
use hyper::{Request, http::request::Parts, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::{convert::Infallible, time::Duration};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

type Requests = mpsc::UnboundedSender<(Parts, oneshot::Sender<Reply>)>;

pub fn serve(listener: std::net::TcpListener, mut answer: impl FnMut(&Parts) -> Reply) -> Result<Infallible> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (requests, mut waiting) = mpsc::unbounded_channel();
        tokio::spawn(accept(TcpListener::from_std(listener)?, requests));
        while let Some((request, client)) = waiting.recv().await {
            // A browser that has moved on no longer wants it.
            let _ = client.send(answer(&request));
            // Sends it before the next one is worked out.
            tokio::task::yield_now().await;
        }
        bail!("the dashboard can take no more connections: start it again")
    })
}

async fn accept(listener: TcpListener, requests: Requests) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(converse(stream, requests.clone()))),
            // Descriptors have run out, and come back as idle connections are closed.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(stream: TcpStream, requests: Requests) -> Result<()> {
    stream.set_nodelay(true)?;
    let service = service_fn(|request: Request<_>| {
        let (client, reply) = oneshot::channel();
        let _ = requests.send((request.into_parts().0, client));
        async { reply.await.map_err(|_| anyhow!("the dashboard is stopping"))?.into_response() }
    });
    let mut http = http1::Builder::new();
    // With a timer, a client has 30 seconds to send its headers.
    http.timer(TokioTimer::new()).half_close(true).title_case_headers(true);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}
