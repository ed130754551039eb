//! Databases that go away. These tests kill servers, so each has servers of its own.

use crate::site::{Daemon, Site, wait_until};
use rustix::process::Signal;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

#[test]
fn an_outage_of_the_rows_database_is_not_a_missing_row() {
    let site = Site::new("sqlite");
    let rows = rusqlite::Connection::open(site.path("rows.sqlite")).unwrap();
    rows.execute_batch("create table orders (id integer primary key autoincrement); insert into orders values (1)")
        .unwrap();
    site.set("[databases]\nrows = 'rows.sqlite'\n[models.Order]\ndatabase = 'rows'");
    site.job(
        "Ship",
        "run = 'echo $JOB_ATTEMPT'\ndelete_when_missing_models = true\n[args]\norder = { model = 'Order' }",
    )
    .dispatch("Ship order=1");
    std::fs::rename(site.path("rows.sqlite"), site.path("away")).unwrap();
    let worker = site.start("queue:work --drain");
    worker.prints("put back at no cost in tries", 1);
    std::fs::rename(site.path("away"), site.path("rows.sqlite")).unwrap();
    assert_eq!(worker.finish().exits(0).output(), ["1"]);
}

#[test]
fn a_server_that_is_down_at_the_start_is_named_without_its_password() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for scheme in ["postgres", "mysql", "redis"] {
        let site = Site::new("sqlite");
        site.job("Job", "run = 'true'").ok("migrate");
        site.set(&format!("[connections.database]\nurl = '{scheme}://app:hunter2@127.0.0.1:{port}/0'"));
        for line in ["dispatch Job", "queue:work", "queue:list"] {
            assert!(!site.run(line).exits(2).says(&[&format!("127.0.0.1:{port}")]).stderr.contains("hunter2"));
        }
    }
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn a_worker_that_is_frozen_while_it_logs_in_carries_on() {
    for kind in ["postgres", "mysql", "redis"] {
        let site = Site::new(kind);
        site.job("Job", "run = 'true'").dispatch("Job");
        let (relay, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), url::Url::parse(&site.url).unwrap());
        let [port, relay_port] = [server.port().unwrap(), relay.local_addr().unwrap().port()];
        site.configure(&site.read("claimtag.toml").replace(&format!(":{port}"), &format!(":{relay_port}")));
        let worker = site.start("queue:work --drain");
        let first = relay.accept().unwrap().0;
        for signal in [Signal::STOP, Signal::CONT] {
            crate::support::pause(0.3);
            worker.signal(signal);
        }
        std::thread::spawn(move || {
            for client in std::iter::once(first).chain(relay.incoming().flatten()) {
                let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
                for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    std::thread::spawn(move || {
                        std::io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both))
                    });
                }
            }
        });
        assert_eq!(worker.finish().exits(0).statuses(), ["RUNNING", "DONE"], "{kind}");
    }
}

fn servers(arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers.sh")).args(arguments);
    command
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn each_server_is_killed_in_mid_drain_with_nothing_lost() {
    const NAME: &str = "outages::each_server_is_killed_in_mid_drain_with_nothing_lost";
    if std::env::var_os("CLAIMTAG_TEST_ALONE").is_none() {
        let this = std::env::current_exe().unwrap();
        let ran = servers(&[this.to_str().unwrap(), "--ignored", "--exact", NAME])
            .env("CLAIMTAG_TEST_ALONE", "1")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
        return assert!(said.contains("1 passed"), "{said}");
    }
    for kind in ["postgres", "mysql", "redis"] {
        let site = Site::new(kind);
        let log = "until [ -e go ]; do sleep 0.02; done; echo $ARG_N $JOB_ATTEMPT >> log";
        site.with_orders().job("Log", &format!("run = '{log}'\n[args]\nn = 'int'\norder = {{ model = 'Order' }}"));
        site.job("Add", "sql = 'update orders set total = total + 1 where id = 2'\n[args]\nn = 'int'");
        site.dispatch_many("Log order=1 + Add", 600);
        let workers = [(); 3].map(|()| site.start("queue:work --drain -j2"));
        workers.iter().for_each(|worker| _ = worker.prints("RUNNING", 1));
        site.go();
        for lines in [100, 300] {
            site.logs(lines);
            assert!(servers(&["--kill", kind]).status().unwrap().success());
            assert!(servers(&["--start", kind]).status().unwrap().success());
        }
        workers.into_iter().for_each(|worker| drop(worker.finish().exits(0)));
        let mut lines = site.log();
        lines.sort_by_key(|line| line.split(' ').next().unwrap().parse::<u32>().unwrap());
        assert_eq!(lines, Vec::from_iter((1..=600).map(|n| format!("{n} 1"))), "{kind}");
        assert_eq!((site.number("select total from orders where id = 2"), site.errors()), (800, vec![]), "{kind}");
    }
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn ten_workers_drain_mariadb_with_no_deadlock_surfacing() {
    let site = Site::new("mysql");
    let handler = r#"while read -r job; do uuid=${job#*uuid\":\"}; echo "{\"uuid\":\"${uuid%%\"*}\",\"status\":\"done\"}" >&3; done"#;
    site.job("Job", &format!("serve = '{handler}'\n[args]\nn = 'int'")).dispatch_many("Job --batch all", 3000);
    let workers = [(); 10].map(|()| site.start("queue:work --drain"));
    for left in (0..15).rev().map(|step| step * 200) {
        wait_until("more are done", || {
            crate::support::pause(0.1);
            site.number("select count(*) from jobs") <= left
        });
    }
    let ran = workers.map(|worker| worker.finish().exits(0));
    assert_eq!(ran.iter().map(|ran| ran.stdout.matches("DONE").count()).sum::<usize>(), 3000);
    assert!(ran.iter().all(|ran| ran.stderr.is_empty()), "{ran:?}");
    assert_eq!(site.number("select pending_jobs from job_batches"), 0);
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn it_all_works_behind_pgbouncer() {
    let site = Site::new("pgbouncer");
    site.with_orders().job("Show", "run = 'echo $ARG_ORDER_TOTAL'\nunique = true\n[args]\norder = { model = 'Order' }");
    site.job("Add", "sql = 'update orders set total = total + :n where id = 1'\n[args]\nn = 'int'")
        .dispatch_many("Add --batch sums --then 'Show order=1'", 100);
    let ran = [(); 3].map(|()| site.start("queue:work --drain")).map(|worker| worker.finish().exits(0));
    assert_eq!(ran.iter().flat_map(|ran| ran.output()).collect::<Vec<_>>(), ["5150"]);
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn jobs_left_on_sqlite_run_after_the_move_to_a_server() {
    let site = Site::new("postgres");
    let old = rusqlite::Connection::open(site.path("old.sqlite")).unwrap();
    old.execute_batch("create table orders (id integer primary key autoincrement); insert into orders values (3)")
        .unwrap();
    site.with_orders().job("Show", "run = 'echo $ARG_ORDER_TOTAL'\n[args]\norder = { model = 'Order' }");
    site.dispatch("Show order=3 --database old.sqlite");
    site.set(&format!("[databases]\nsqlite = '{}'\n[connections.old]\nurl = 'old.sqlite'", site.url)).ok("migrate");
    assert_eq!(site.ok("queue:work old --drain").output(), ["300"]);
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn a_handlers_exit_does_not_cost_the_connection_to_a_distant_redis() {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    let site = Site::new("redis");
    site.job("Job", "run = 'sleep 0.0$((ARG_N % 7))'\n[args]\nn = 'int'").dispatch_many("Job", 100);
    let (proxy, (connected, connections)) = (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let (login, server) = site.url.rsplit_once('@').map(|(login, server)| (login, server.to_owned())).unwrap();
    site.keep_queue_at(&format!("{login}@{}", proxy.local_addr().unwrap()));
    std::thread::spawn(move || {
        for client in proxy.incoming().flatten().take_while(|_| connected.send(()).is_ok()) {
            let server = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || {
                    let mut bytes = vec![0; 1 << 16];
                    while let Ok(count @ 1..) = from.read(&mut bytes) {
                        crate::support::pause(0.005);
                        let _ = to.write_all(&bytes[..count]);
                    }
                });
            }
        }
    });
    assert_eq!(site.ok("queue:work --drain -j8").stdout.matches("DONE").count(), 100);
    // One to work, one to renew and one to listen.
    assert!(matches!(connections.try_iter().count(), 1..=3));
}

#[test]
#[ignore = "needs tests/servers.sh"]
fn a_redis_that_is_full_refuses_new_jobs_and_can_still_be_emptied() {
    let site = Site::new("sqlite");
    let (program, socket) = (std::env::var("CLAIMTAG_TEST_REDIS_SERVER"), site.path("redis.sock"));
    let mut server = Command::new(program.as_deref().unwrap_or("/usr/bin/redis-server"));
    let server = Daemon::start(server.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket));
    let url = format!("redis+unix://{}", socket.display());
    wait_until("Redis listens", || socket.exists());
    site.keep_queue_at(&url);
    site.job("Plain", "run = ['true']\n[args]\nn = 'int'").dispatch_many("Plain", 60);
    site.job("Guarded", "run = ['true']\nwithout_overlapping = true").dispatch("Guarded");
    site.job("Unwanted", "").dispatch("Unwanted --queue other");
    let mut redis = redis::Client::open(url).unwrap().get_connection().unwrap();
    redis::cmd("CONFIG").arg(("SET", "maxmemory", 1)).exec(&mut redis).unwrap();

    site.run("dispatch Guarded").exits(2).says(&["maxmemory"]);
    assert_eq!(site.ok("queue:work --drain").stdout.matches("DONE").count(), 61);
    assert_eq!(site.ok("queue:clear --queue other --json").json()["cleared"], 1);
    drop(server);
}
