//! The files of the page.

macro_rules! embedded {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),+] };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "app.js",
    "batches.js",
    "chart.js",
    "dom.js",
    "failures.js",
    "format.js",
    "history.js",
    "job.js",
    "jobs.js",
    "overview.js",
    "parts.js",
    "workers.js",
];

/// The media type and the text.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path.is_empty() { "index.html" } else { path };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        _ => "text/javascript",
    };
    Some((kind, text))
}
