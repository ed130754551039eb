use claimtag::cli;
use claimtag::core::handler::warden;
use std::io::{self, ErrorKind};

fn main() {
    let is_warden = std::env::args_os().next().is_some_and(|name| name == warden::NAME);
    let result = if is_warden { warden::main().map(|()| cli::Exit::Success) } else { cli::run() };
    let exit = result.unwrap_or_else(|error| {
        // The reader, such as `head`, has all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return cli::Exit::Success;
        }
        tracing::error!("{error:#}");
        cli::Exit::Error
    });
    std::process::exit(exit as i32)
}
