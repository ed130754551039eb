//! The dashboard in a real browser.

use crate::support::*;
use crate::webdriver::Browser;

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_failure_is_seen_opened_retried_and_watched_to_its_end() {
    let site = Site::new("sqlite");
    site.with_job_files().dispatch("Charge order=2");
    site.dispatch("Ship --each order --batch nightly");
    site.job("Odd", "run = 'echo \"$ARG_NOTE\" >&2; false'\n[args]\nnote = 'string'")
        .dispatch(&format!("Odd 'note={MARKUP}'"));
    let worker = site.push(MARKUP, 1, 600).start("queue:work");
    worker.prints("FAIL", 2);
    let (dashboard, browser) = (site.dashboard(""), Browser::start());
    let go = |page: &str| browser.click(&format!("//nav/a[.='{page}']"));
    let sees_as_text = |tag: &str| {
        browser.sees(&format!("//{tag}[contains(., '{MARKUP}')]"));
        assert!(!browser.has("//*[@id='markup']"));
    };

    browser.open(&dashboard.url);
    sees_as_text("td");
    go("Failures");
    browser.sees("//a[contains(., 'card * declined')]");
    browser.click("//a[.='Charge']");
    browser.sees("//pre[contains(., 'card 2 declined')]");
    browser.sees("//tr[contains(., 'Order 2') and contains(., 'found')]");

    site.ok("queue:pause default");
    site.write("mended", "");
    browser.enter("//button[.='Retry']", "");
    browser.sees("//*[@id='state'][.='ready']");
    site.ok("queue:resume default");
    browser.sees("//*[@id='state'][.='done']");

    go("Failures");
    browser.click("//a[.='Odd']");
    sees_as_text("pre");
    browser.click("//button[.='Forget']");
    browser.click("//dialog//button[.='Cancel']");
    assert_eq!(site.errors().len(), 1);
    browser.click("//main//button[.='Forget']");
    browser.click("//dialog//button[.='Forget']");
    wait_until("it is forgotten", || site.errors().is_empty());

    go("History");
    sees_as_text("small");
    browser.enter("//input[@name='model']", "Order:2");
    browser.sees("//tbody[count(tr) = 3]");
    go("Jobs");
    sees_as_text("a");
    go("Batches");
    browser.sees("//tr[contains(., 'nightly') and contains(., '5 of 5 done')]");
    go("Workers");
    browser.sees(&format!("//small[contains(., 'process {}')]", worker.child.id()));
    go("Overview");
    browser.click("//tr[td/a[.='default']]//button[.='Pause']");
    browser.sees("//tr[td/a[.='default']]//span[.='paused']");

    let read_only = site.dashboard("--read-only");
    browser.open(&read_only.url);
    browser.sees("//span[.='paused']");
    assert!(!browser.has("//main//button"));
    assert_eq!(browser.complaints(), serde_json::json!([]));
}
