//! The real binary in a real Laravel app, beside artisan. These need PHP: see `fixtures/laravel-app/README.md`.

mod controls;
mod crashes;
mod models;
mod moved;
mod php_jobs;
mod porting;
mod settings;
mod sharing;
#[path = "../site/mod.rs"]
mod site;
mod support;
mod unique;
mod wire;
