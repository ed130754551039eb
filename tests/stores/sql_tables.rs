//! The tables that we create, and those that others did.

use crate::support::*;
use claimtag::core::db::{Access, Db};
use claimtag::core::rules::NewJob;
use claimtag::core::store::Store;

on_stores!([sqlite, postgres, mysql]: our_tables_are_laravels, reading_creates_nothing, an_older_table_blocks_nothing);

mod row_locks {
    use super::*;

    on_stores!([postgres, mysql]: a_turn_does_not_wait_for_a_row_that_it_has_no_business_with);
}

mod narrow {
    use super::*;

    on_stores!([mysql]: nothing_is_cut_to_fit_a_column);
}

fn database(site: &Site) -> Db {
    let project = site.project();
    project.open(&project.main_database().unwrap().location, Access::Create).unwrap()
}

fn migrate(site: &Site, edit: impl Fn(&str) -> String) {
    let path = format!(
        "{}/fixtures/laravel/schema/{}.sql",
        env!("CARGO_MANIFEST_DIR"),
        site.kind.replace("postgres", "pgsql")
    );
    let db = database(site);
    for statement in std::fs::read_to_string(path).unwrap().lines().skip(1) {
        db.execute(&edit(statement.trim_end_matches(';')), &[]).unwrap();
    }
}

fn describe(site: &Site) -> Vec<String> {
    let queries = match site.kind {
        "sqlite" => [
            "select m.name, c.* from sqlite_master m, pragma_table_info(m.name) c",
            "select m.name, i.name, i.`unique`, c.* from sqlite_master m, pragma_index_list(m.name) i, pragma_index_info(i.name) c",
        ],
        "postgres" => [
            "select table_name, ordinal_position, column_name, data_type, character_maximum_length, datetime_precision, \
             is_nullable, column_default from information_schema.columns where table_schema = 'public'",
            "select indexdef from pg_indexes where schemaname = 'public'",
        ],
        _ => [
            "select table_name, ordinal_position, column_name, column_type, collation_name, is_nullable, column_default, \
             extra from information_schema.columns where table_schema = database()",
            "select table_name, index_name, non_unique, seq_in_index, column_name from information_schema.statistics \
             where table_schema = database()",
        ],
    };
    let db = database(site);
    let lines =
        |sql| db.rows(sql, &[], |row| (0..row.width()).map(|at| row.text(at) + " ").collect::<String>()).unwrap();
    let mut lines = queries.map(lines).concat();
    lines.retain(|line| !line.contains("claimtag_"));
    lines.sort();
    lines
}

fn our_tables_are_laravels(site: &Site) {
    let theirs = Site::new(site.kind);
    let key = "`cache_locks` (`key` varchar(255)";
    migrate(&theirs, |statement| statement.replace(key, &format!("{key} collate utf8mb4_bin")));
    site.open();
    assert_eq!(describe(site), describe(&theirs));
}

fn reading_creates_nothing(site: &Site) {
    let db = database(site);
    let store = Store::open(&site.project(), None, Access::Read).unwrap();
    assert!(all(&store).is_empty() && store.roster.workers().unwrap().is_empty());
    assert!(store.ledger.batches.find("none").unwrap().is_none() && store.locks.holder("none").unwrap().is_none());
    assert!(db.table_names().unwrap().is_empty());
}

fn an_older_table_blocks_nothing(site: &Site) {
    migrate(site, |sql| sql.replace("bigserial", "serial").replace("smallint unsigned", "tinyint unsigned"));
    site.job("Say", "run = 'echo $ARG_WORD'\ntries = 0\n[args]\nword = 'string'").dispatch("Say word=worn");
    site.sql(&format!("update jobs set attempts = {}", if site.kind == "mysql" { 255 } else { 32_767 }));
    site.dispatch("Say word=new");
    let is_narrow = usize::from(site.kind != "sqlite");
    assert_eq!(site.run("queue:work --drain").output(), ["worn", "new"][is_narrow..]);
    assert_eq!((site.errors().len(), site.waiting().len()), (is_narrow, 0));
}

fn nothing_is_cut_to_fit_a_column(site: &Site) {
    migrate(site, |sql| sql.replace("varchar(255)", "varchar(191)"));
    let store = site.sql("alter table failed_jobs modify payload text not null").open();
    let lock = |length| store.locks.lock(&"k".repeat(length), "me", 60).map_err(|error| error.to_string());
    assert_eq!(lock(150), Ok(None));
    assert!(lock(200).unwrap_err().contains("widen its `key` column"));

    let payload = format!(r#"{{"uuid":"large","data":"{}"}}"#, "x".repeat(70_000));
    push(&store, [NewJob::new("default", payload, store.broker.now(), 0)]);
    let error = store.committer.end_waiting(&[failing(&all(&store)[0])]).unwrap_err();
    assert!(error.to_string().contains("too long for column 'payload'"), "{error}");
    assert_eq!((all(&store).len(), site.errors().len()), (1, 0));
}

fn a_turn_does_not_wait_for_a_row_that_it_has_no_business_with(site: &Site) {
    let store = site.with_jobs(&["a", "b", "c", "d", "e", "f", "locked"]);
    let app = database(site);
    app.begin(Access::Write).unwrap();
    assert_eq!(app.number("select id from jobs where id = 7 for update", &[]).unwrap(), Some(7));
    let mut worker = site.worker();
    let jobs = worker.take(6);
    assert!(worker.end(&removing(&jobs)).is_empty());
    assert_eq!(names(&all(&store)), ["locked"]);
}
