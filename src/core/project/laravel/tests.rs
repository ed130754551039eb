use super::{CacheStore, Laravel};
use crate::core::db::Location;
use crate::core::project::Env;
use anyhow::Result;
use serde_json::json;
use std::{collections::HashMap, fs};

fn try_app(major: u32, env: &str, files: &[(&str, &str)]) -> Result<Laravel> {
    let root = tempfile::tempdir()?;
    let composer = format!(r#"{{"require": {{"php": "^8.2", "laravel/framework": "^{major}.0"}}}}"#);
    for (name, text) in
        [("artisan", ""), ("composer.json", composer.as_str()), (".env", &env.replace(' ', "\n"))].iter().chain(files)
    {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, text)?;
    }
    Laravel::read(root.path(), &Env::load_under(root.path(), HashMap::new())?)
}

fn app(major: u32, env: &str, files: &[(&str, &str)]) -> Laravel {
    try_app(major, env, files).unwrap()
}

#[test]
fn defaults_follow_the_major_version() {
    let old = app(10, "DB_QUEUE_TABLE=ignored", &[]);
    assert_eq!(old.database.to_secret_string(), "mysql://forge@127.0.0.1:3306/forge");
    assert_eq!([&old.queue_connection, &old.queue_table, &old.cache_prefix], ["sync", "jobs", ""]);
    assert!(matches!(old.cache, CacheStore::File { .. }));

    let new = app(13, "DB_QUEUE_TABLE=work", &[]);
    assert_eq!(new.database, Location::File(new.root.join("database/database.sqlite")));
    assert_eq!([&new.queue_connection, &new.queue_table, &new.cache_prefix], ["database", "work", "laravel-cache-"]);
    assert_eq!(new.cache, CacheStore::Database { table: "cache".into(), lock_table: "cache_locks".into() });
}

#[test]
fn the_installed_version_beats_the_required_one() {
    let file = "vendor/laravel/framework/src/Illuminate/Foundation/Application.php";
    assert_eq!(app(11, "", &[(file, "class Application {\n    const VERSION = '12.4.1';")]).major, 12);
}

#[test]
fn prefixes_come_in_three_generations() {
    for (major, cache, redis) in [
        (8, "my_shop_cache:", "my_shop_database_"),
        (10, "my_shop_cache_:", "my_shop_database_"),
        (12, "my_shop_cache_", "my_shop_database_"),
        (13, "my-shop-cache-", "my-shop-database-"),
    ] {
        let app = app(major, "APP_NAME=My-Shop CACHE_DRIVER=redis CACHE_STORE=redis", &[]);
        assert_eq!([app.cache_prefix, app.redis_prefix], [cache, redis]);
    }
}

#[test]
fn an_upgraded_app_keeps_what_its_files_say() {
    let cache = "<?php return ['default' => env('CACHE_DRIVER', 'file'),
        'prefix' => env('CACHE_PREFIX', Str::slug(env('APP_NAME', 'laravel'), '_').'_cache')];";
    let queue = "<?php return ['default' => 'slow', 'connections' => [
        'slow' => ['driver' => 'database', 'table' => table_name(), 'retry_after' => 600]]];";
    let app = app(13, "CACHE_DRIVER=database", &[("config/cache.php", cache), ("config/queue.php", queue)]);
    assert_eq!([&app.cache_prefix, &app.queue_driver, &app.queue_table], ["laravel_cache", "database", "jobs"]);
    assert_eq!(app.database_retry_after, 600);
}

#[test]
fn a_cached_configuration_beats_the_environment() {
    let cached = "<?php return array ('view' => array (0 => 1), 'app' => array ('timezone' => 'Asia/Tokyo',),
        'queue' => array ('default' => 'redis',),);";
    let app = app(13, "QUEUE_CONNECTION=database", &[("bootstrap/cache/config.php", cached)]);
    assert_eq!([app.queue_connection, app.timezone], ["redis", "Asia/Tokyo"]);
}

#[test]
fn databases_come_from_a_url_or_from_parts() {
    for (env, expected) in [
        ("DB_CONNECTION=pgsql DB_PASSWORD='p@$s/%41'", "postgres://root:p%40%24s%2F%2541@127.0.0.1:5432/laravel"),
        ("DB_CONNECTION=pgsql DB_HOST=/run/pg", "postgres://root@localhost:5432/laravel?host=%2Frun%2Fpg"),
        ("DB_CONNECTION=pgsql DB_HOST=::1 DB_SSLMODE=require", "postgres://root@[::1]:5432/laravel?sslmode=require"),
        ("DB_CONNECTION=mariadb DB_SOCKET=/run/my", "mysql://root@127.0.0.1:3306/laravel?socket=%2Frun%2Fmy"),
        ("DB_CONNECTION=pgsql DB_URL=postgresql://u@db/shop DB_PASSWORD=p", "postgres://u:p@db:5432/shop"),
        ("DB_URL=sqlite:////data/shop.sqlite", "/data/shop.sqlite"),
    ] {
        assert_eq!(app(13, env, &[]).database.to_secret_string(), expected);
    }
}

#[test]
fn redis_comes_from_a_url_or_from_parts() {
    for (env, expected) in [
        ("REDIS_PASSWORD=null", "redis://127.0.0.1:6379/0"),
        ("REDIS_HOST=tls://cache REDIS_PASSWORD=p REDIS_DB=2", "rediss://:p@cache:6379/2"),
        ("REDIS_URL=rediss://u:p@cache:6380", "rediss://u:p@cache:6380/0"),
        ("REDIS_HOST=/run/redis.sock", "redis+unix:///run/redis.sock?db=0"),
    ] {
        assert_eq!(app(13, env, &[]).redis.to_secret_string(), expected);
    }
}

#[test]
fn bad_settings_are_refused_without_showing_passwords() {
    for env in ["DB_CONNECTION=sqlsrv", "DB_URL=mysql://u:hunter2/@db", "QUEUE_CONNECTION=redis REDIS_PORT=x"] {
        let error = try_app(13, &format!("{env} REDIS_PASSWORD=hunter2"), &[]).err().unwrap().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
    assert!(try_app(13, "REDIS_PORT=unused", &[]).is_ok());
}

#[test]
fn disagreements_give_both_values() {
    let ours = app(13, "DB_CONNECTION=pgsql DB_HOST=localhost DB_PASSWORD=hunter2", &[]);
    let report = |database: &str, table: &str| {
        json!({"ready": {
            "version": "13.0.0",
            "queue": {"default": "database", "connections": {
                "database": {"driver": "database", "table": table, "queue": "default", "retry_after": 90}}},
            "database": {"default": "pgsql", "connections": {
                "pgsql": {"driver": "pgsql", "host": "127.0.0.1", "port": 5432, "database": database}}},
        }})
    };
    assert_eq!(ours.disagreements(&report("laravel", "jobs")), [""; 0]);
    assert_eq!(
        ours.disagreements(&report("shop", "work")),
        [
            "the app's database is `postgres://127.0.0.1:5432/shop`, but claimtag's is `postgres://127.0.0.1:5432/laravel`",
            "the app's jobs table is `work`, but claimtag's is `jobs`",
        ]
    );
}

#[test]
fn pdo_options_are_known_by_name_or_by_the_number_of_any_php() {
    for (options, expected) in [
        ("$unknown", "ssl-mode=VERIFY_IDENTITY&ssl-ca=/stock"),
        ("[PDO::ATTR_TIMEOUT => 5]", ""),
        (
            "extension_loaded('pdo_mysql') ? array_filter([
                (PHP_VERSION_ID >= 80500 ? \\Pdo\\Mysql::ATTR_SSL_CA : \\PDO::MYSQL_ATTR_SSL_CA) => '/ca',
                PDO::MYSQL_ATTR_SSL_VERIFY_SERVER_CERT => false]) : []",
            "ssl-mode=VERIFY_IDENTITY&ssl-ca=/ca",
        ),
        ("[PDO::MYSQL_ATTR_SSL_CA => true, PDO::MYSQL_ATTR_SSL_VERIFY_SERVER_CERT => false]", "ssl-mode=REQUIRED"),
        ("[1007 => '/k', 1008 => '/c', 1009 => '/ca']", "ssl-mode=VERIFY_IDENTITY&ssl-ca=/ca&ssl-cert=/c&ssl-key=/k"),
        ("[1006 => '/k', 1007 => '/c', 1008 => '/ca']", "ssl-mode=VERIFY_IDENTITY&ssl-ca=/ca&ssl-cert=/c&ssl-key=/k"),
        ("[1009 => '/ca', 1013 => false]", "ssl-mode=VERIFY_IDENTITY&ssl-ca=/ca"),
        ("[1008 => '/ca', 1013 => false]", "ssl-mode=REQUIRED"),
    ] {
        let config = format!("return ['connections' => ['mysql' => ['driver' => 'mysql', 'options' => {options}]]];");
        let app = app(13, "DB_CONNECTION=mysql MYSQL_ATTR_SSL_CA=/stock", &[("config/database.php", &config)]);
        let url = app.database.to_secret_string().replace("%2F", "/");
        assert_eq!(url.split_once('?').unwrap_or_default().1, expected, "{options}");
    }
}

#[test]
fn file_locks_have_a_prefix_from_12_36() {
    let file = "vendor/laravel/framework/src/Illuminate/Foundation/Application.php";
    for (version, has_prefix) in [("11.56.0", false), ("12.35.1", false), ("12.36.0", true), ("13.0.0", true)] {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
        fs::write(root.path().join(file), format!("const VERSION = '{version}';")).unwrap();
        let app = Laravel::read(root.path(), &Env::default()).unwrap();
        assert_eq!(app.file_lock_prefix() == "file-store-lock:", has_prefix, "{version}");
    }
}
