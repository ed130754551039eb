use crate::site::{Site, on_stores};
use crate::support::*;

on_stores!(a_link_redeems_when_it_runs_and_resumes_when_retried, waiting_follows_every_link);

fn a_link_redeems_when_it_runs_and_resumes_when_retried(site: &Site) {
    add_jobs(site).with_orders().dispatch("Step n=1 + Ship order=2 + Step n=3 --queue post");
    site.sql("delete from orders where id = 2");
    let ran = site.run("queue:work --drain --queue post").exits(1);
    assert_eq!(ran.statuses(), ["RUNNING", "DONE", "RUNNING", "FAIL"]);
    assert_eq!(list(site, "queue:failed")[0]["class"], r"App\Jobs\Ship");
    site.sql("insert into orders (id, total) values (2, 999)").ok("queue:retry all");
    site.ok("queue:work --drain --queue post");
    assert_eq!(log(site), ["1", "total 999", "3"]);
}

fn waiting_follows_every_link(site: &Site) {
    add_jobs(site).ok("migrate");
    let _worker = site.start("queue:work");
    site.ok("dispatch Step n=1 + Step n=2 + Step n=3 --wait");
    assert_eq!(log(site), ["1", "2", "3"]);
    site.write("bad-2", "").run("dispatch Step n=1 + Step n=2 + Step n=3 --wait").exits(1).says(&["status 7"]);
    assert_eq!(log(site).len(), 4);
}
