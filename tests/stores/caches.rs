//! Flags and locks, with the queue or in a Laravel app's cache.

use crate::support::*;
use ::redis::Commands;
use claimtag::core::coord::cache::{FOREVER, Flag};
use claimtag::core::db::Access;
use claimtag::core::payload::Lock;
use claimtag::core::store::Store;

on_stores!(flags_and_locks_are_kept, locks_can_be_listed);

fn lock(key: &str, owner: Option<&str>) -> Lock {
    Lock { key: key.into(), owner: owner.map(Into::into) }
}

fn flags_and_locks_are_kept(site: &Site) {
    let Store { flags, locks, .. } = site.open();
    flags.put("paused", Flag::True, FOREVER).unwrap();
    [17, 7].into_iter().for_each(|number| flags.put("restart", Flag::Number(number), 60).unwrap());
    flags.put("gone", Flag::True, 60).unwrap();
    flags.forget("gone").unwrap();
    let found = flags.get(&["restart", "gone", "paused"].map(Into::into)).unwrap();
    assert_eq!(found, [Some(Flag::Number(7)), None, Some(Flag::True)]);

    assert_eq!([locks.lock("job", "me", 60).unwrap(), locks.lock("job", "me", 4).unwrap()], [None, None]);
    locks.extend(&lock("job", Some("me")), 600).unwrap();
    locks.lock("brief", "me", 4).unwrap();
    locks.extend(&lock("brief", Some("you")), 600).unwrap();
    eventually(|| locks.lock("brief", "you", 60).unwrap().is_none().then_some(()));
    locks.unlock(&lock("job", Some("you"))).unwrap();
    assert_eq!(locks.lock("job", "you", 60).unwrap().as_deref(), Some("me"));
    locks.unlock(&lock("job", Some("me"))).unwrap();
    locks.unlock(&lock("brief", None)).unwrap();
    assert_eq!([locks.holder("job").unwrap(), locks.holder("brief").unwrap()], [None, None]);
}

fn locks_can_be_listed(site: &Site) {
    let locks = site.open().locks;
    for key in [r"unique:App\Job[1]", "overlap:1"] {
        locks.lock(key, "me", 60).unwrap();
    }
    let found = Vec::from_iter(locks.locks(r"unique:App\").unwrap().into_iter().map(|lock| (lock.key, lock.owner)));
    assert_eq!(found, [(r"unique:App\Job[1]".into(), Some("me".into()))]);
}

/// A Laravel app whose tables exist.
fn app(env: &str) -> Site {
    let site = Site::new("sqlite");
    site.open();
    std::fs::write(site.folder.path().join("artisan"), "").unwrap();
    std::fs::write(site.folder.path().join(".env"), format!("DB_DATABASE=queue.sqlite\n{env}")).unwrap();
    site
}

#[test]
fn an_apps_file_cache_has_laravels_format() {
    let site = app("CACHE_STORE=file");
    let folder = site.folder.path().join("storage/framework/cache/data");
    let reader = Store::open(&site.project(), None, Access::Read).unwrap();
    assert!(reader.locks.holder("job").unwrap().is_none() && !folder.exists() && reader.committer.are_locks_apart);
    flags_and_locks_are_kept(&site);
    site.open().locks.lock("job", "me", FOREVER).unwrap();
    let read = |key: &str| {
        let hash = sha1_smol::Sha1::from(key).digest().to_string();
        std::fs::read_to_string(folder.join(format!("{}/{}/{hash}", &hash[..2], &hash[2..4]))).unwrap()
    };
    assert_eq!([read("paused"), read("file-store-lock:job")], ["9999999999b:1;", "9999999999s:2:\"me\";"]);
}

#[test]
fn an_unreachable_kind_of_cache_gives_way_to_our_tables() {
    let site = app("CACHE_STORE=memcached");
    let store = site.open();
    store.locks.lock("job", "me", 60).unwrap();
    assert_eq!(store.ledger.db().number("select count(*) from claimtag_cache_locks", &[]).unwrap(), Some(1));
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn an_apps_redis_cache_has_laravels_format() {
    let prefix = fastrand::u64(..);
    let site = app(&format!("CACHE_STORE=redis\nREDIS_URL='{}'\nREDIS_PREFIX={prefix}-", variable("redis")));
    flags_and_locks_are_kept(&site);
    site.open().locks.lock("job", "me", 60).unwrap();
    let (mut redis, key) = (site.redis(), |name: &str| format!("{prefix}-laravel-cache-{name}"));
    assert_eq!(redis.get::<_, String>(key("job")).unwrap(), "me");
    ::redis::cmd("SELECT").arg(1).exec(&mut redis).unwrap();
    assert_eq!(redis.mget::<_, Vec<String>>(&[key("restart"), key("paused")]).unwrap(), ["7", "b:1;"]);
    assert_eq!(redis.ttl::<_, i64>(key("paused")).unwrap(), -1);
}
