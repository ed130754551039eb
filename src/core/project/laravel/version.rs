//! Which major version of Laravel an app runs.

use super::evaluate::to_number;
use std::{fs, io::Read, path::Path};

const NEWEST: u32 = 13;

/// The installed version, else the one that `composer.json` asks for, else a guess from the app's layout.
pub fn major(root: &Path) -> u32 {
    let installed = || number_after(&application_source(root)?, " VERSION = ");
    let required = || number_after(&fs::read_to_string(root.join("composer.json")).ok()?, "\"laravel/framework\"");
    let guessed = || if root.join("app/Console/Kernel.php").exists() { 10 } else { NEWEST };
    installed().or_else(required).unwrap_or_else(guessed)
}

/// What precedes a lock's key in the `file` store, which changed in 12.36.
pub fn file_lock_prefix(root: &Path, major: u32) -> &'static str {
    let minor = || number_after(&application_source(root)?, " VERSION = '12.");
    if major < 12 || minor().is_some_and(|minor| minor < 36) { "" } else { "file-store-lock:" }
}

/// The file is long, and its version comes early.
fn application_source(root: &Path) -> Option<String> {
    let file = fs::File::open(root.join("vendor/laravel/framework/src/Illuminate/Foundation/Application.php"));
    let mut start = Vec::with_capacity(4096);
    file.ok()?.take(4096).read_to_end(&mut start).ok()?;
    Some(String::from_utf8_lossy(&start).into_owned())
}

fn number_after(text: &str, marker: &str) -> Option<u32> {
    let value = text.split_once(marker)?.1.split([',', '\n', '}']).next()?;
    to_number(&value[value.find(|character: char| character.is_ascii_digit())?..]).try_into().ok()
}
