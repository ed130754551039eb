//! A `.env` that was written for another tool.

use crate::site::Site;

const FOREIGN: &str = r#"# was: TITLE="old
GREETING=hello wide world
WINDOWS="C:\Users\app"
my-app.name=shop
YAML: style
set -a
UNCLOSED="hunter2
FILE=my shop.sqlite # the queue
KEY='-----BEGIN
FILE=inside a key
-----END'
COPY=${UNCLOSED}
"#;

fn site(database: &str) -> Site {
    let site = Site::new("sqlite");
    site.job("Greet", "run = ['true']").write(".env", FOREIGN).configure(&format!("database = '{database}'"));
    site
}

#[test]
fn lines_that_are_not_needed_do_no_harm() {
    let utf16: Vec<_> = "\u{feff}".encode_utf16().chain(FOREIGN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [FOREIGN.into(), utf16] {
        let site = site("${FILE}");
        site.write(".env", bytes).dispatch("Greet");
        assert!(site.path("my shop.sqlite").exists());
    }
}

#[test]
fn a_needed_line_that_cannot_be_read_is_named() {
    for (name, line) in [("UNCLOSED", ".env:7: "), ("YAML", ".env:5: "), ("COPY", ".env:12: ")] {
        let ran = site(&format!("${{{name}}}")).run("dispatch Greet").exits(2).says(&[name, line]);
        assert!(!ran.stderr.contains("hunter2"));
    }
    site("db.sqlite").write(".env", "PGSSLMODE='require").run("dispatch Greet").exits(2).says(&[".env:1: "]);
}

#[test]
fn a_laravel_app_is_as_strict_as_laravel() {
    site("db.sqlite").write("artisan", "").write(".env", "A=b c").run("dispatch Greet").exits(2).says(&[".env:1: "]);
}
