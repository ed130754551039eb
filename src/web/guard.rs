//! Who may ask, and who may change anything.

use super::reply::Reply;
use hyper::{Method, http::request::Parts};
use sha2::{Digest, Sha256};

const WRONG_TOKEN: &str = "the token is missing or old: open the whole address that `claimtag queue:dashboard` printed";

pub struct Guard {
    /// The first part of every path. A cookie would also go to every other server on this machine.
    pub token: String,
    pub is_read_only: bool,
}

fn header<'r>(request: &'r Parts, name: &'static str) -> Option<&'r str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// On any port, since a tunnel may use another.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

impl Guard {
    /// Returns the part of the path that follows the token.
    pub fn admit<'r>(&self, request: &'r Parts) -> Result<&'r str, Reply> {
        // Any site can point a name of its own at this machine.
        if !header(request, "Host").is_some_and(is_loopback) {
            return Err(Reply::refusal(403, "this host name is not the dashboard's: use 127.0.0.1 or localhost"));
        }
        match request.uri.path().strip_prefix('/').and_then(|path| path.split_once('/')) {
            // Comparing digests takes a time that says nothing of the token.
            Some((token, rest)) if Sha256::digest(token) == Sha256::digest(&self.token) => Ok(rest),
            _ => Err(Reply::refusal(403, WRONG_TOKEN)),
        }
    }

    pub fn admit_change(&self, request: &Parts) -> Result<(), Reply> {
        let is_own_origin = |origin: &str| origin.strip_prefix("http://") == header(request, "Host");
        // No form can send our header, nor another site's script without a leave that we never give.
        let is_from_page = header(request, "X-Claimtag").is_some()
            && header(request, "Origin").is_none_or(is_own_origin)
            && header(request, "Sec-Fetch-Site").is_none_or(|site| site == "same-origin");
        if request.method != Method::POST {
            Err(Reply::refusal(405, "this changes the queue: use POST"))
        } else if !is_from_page {
            Err(Reply::refusal(403, "this post comes from another site: use the dashboard's own page"))
        } else if self.is_read_only {
            Err(Reply::refusal(403, "the dashboard is read-only: start it without --read-only"))
        } else {
            Ok(())
        }
    }
}
