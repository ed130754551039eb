//! The `run` handler, as a string and as an array.

use crate::site::Site;

const HOSTILE: &str = "$(touch ran) `touch ran` 'single' \"double\" {order.id} *\nsecond line; touch ran";

fn site_with_a_hostile_column() -> Site {
    let site = Site::tour_shop();
    site.sqlite().execute("update orders set customer = ?", [HOSTILE]).unwrap();
    site
}

#[test]
fn a_column_reaches_a_script_as_text() {
    let site = site_with_a_hostile_column();
    site.job("Save", "run = 'printf %s \"$ARG_ORDER_CUSTOMER\" > saved'\nargs.order = { model = 'Order' }");
    site.ok("dispatch Save order=1 --sync");
    assert_eq!((site.read("saved"), site.path("ran").exists()), (HOSTILE.into(), false));
}

#[test]
fn an_array_replaces_only_what_names_an_argument() {
    let site = site_with_a_hostile_column();
    let words = "['printf', '%s|', 'to {order.customer}', '{other}', '$HOME']";
    site.job("Save", &format!("run = {words}\nargs.order = {{ model = 'Order' }}"));
    site.ok("dispatch Save order=1 --sync").says(&[&format!("to {HOSTILE}|{{other}}|$HOME|")]);
    assert!(!site.path("ran").exists());
}

#[test]
fn a_script_fails_at_its_first_error() {
    let site = Site::new("sqlite");
    for script in ["false | true; touch ran", "echo $NEVER_SET; touch ran", "exit 3"] {
        site.job("Stop", &format!("run = '{script}'")).run("dispatch Stop --sync").exits(1);
    }
    assert!(!site.path("ran").exists());
    site.job("Stop", "run = ['no-such-program']").run("dispatch Stop --sync").exits(2).says(&["no-such-program"]);
}

#[test]
fn a_handler_runs_at_the_root_with_its_job_in_the_environment() {
    let site = Site::tour_shop();
    let script = "echo \"$JOB_UUID $JOB_QUEUE $JOB_ATTEMPT $ARG_COUNT [$ARG_ORDER_DELETED_AT] $EXTRA\" > saved";
    site.job("Save", &format!("run = '{script}'\nenv.EXTRA = 'x'\nargs = {{ count = 'int', order.model = 'Order' }}"));
    let uuid = site.dispatch("Save count=3 order=1 --queue mail -C jobs");
    site.ok("queue:work --once --queue=urgent,mail -C jobs");
    assert_eq!(site.read("saved"), format!("{uuid} mail 1 3 [] x\n"));
}

#[test]
fn a_handler_that_ignores_stdin_and_floods_cannot_hang_the_worker() {
    let site = Site::tour_shop();
    site.sql("update orders set customer = hex(zeroblob(1000000))");
    let script = "test -z \"${ARG_ORDER_CUSTOMER+set}\"; head -c 3000000 /dev/zero; head -c 3000000 /dev/zero >&2";
    site.job("Flood", &format!("run = '{script}'\nargs.order = {{ model = 'Order' }}")).dispatch("Flood order=1");
    site.ok("queue:work --once -q");
    assert_eq!(site.number("select count(*) from jobs"), 0);
}

#[test]
fn a_delayed_job_waits() {
    let site = Site::tour_shop();
    site.dispatch("ShipOrder order=1 --delay 1h");
    assert_eq!(site.ok("queue:work --once").statuses(), [""; 0]);
    assert_eq!(site.number("select available_at - created_at from jobs"), 3600);
}
