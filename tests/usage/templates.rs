//! The handlers that `make:job` writes keep every digit, and their failures are summarised by the error's own line.

use crate::site::Site;

/// `failures` are lines for the start of `handle`, each with the summary that it must give.
fn check(language: &str, ending: &str, start_of_handle: &str, failures: &[(&str, &str)]) {
    for flag in ["", "--serve"].into_iter().filter(|flag| language != "sh" || !flag.is_empty()) {
        let site = Site::new("sqlite");
        site.ok(&format!("make:job Job --arg id:int --arg note:string --lang {language} {flag}"));
        let dispatch = "dispatch Job id=9007199254740993 'note=a\u{2028}b' --sync";
        site.ok(dispatch).says(&["9007199254740993"]);
        let (script, template) = (format!("jobs/Job.{ending}"), site.read(&format!("jobs/Job.{ending}")));
        assert!(template.contains(start_of_handle));
        for (code, summary) in failures {
            site.write(&script, template.replace(start_of_handle, &format!("{start_of_handle}\n    {code}")));
            site.dispatch("Job id=1 note=x");
            site.run("queue:work --once").exits(1);
            let error = site.errors().pop().unwrap();
            assert!(error.lines().next().unwrap().contains(&format!(": {summary}")), "{code} {flag}: {error}");
        }
    }
}

#[test]
fn in_sh() {
    check("sh", "sh", "handle() {", &[("echo noise >&2; echo 'no \"such\" order' >&2; false", "no \"such\" order")]);
}

#[test]
#[ignore = "needs python3"]
fn in_python() {
    let failures = [
        ("raise ValueError('no such order')", "ValueError: no such order"),
        ("raise ValueError('no such order\\nsee the manual') from KeyError(1)", "ValueError: no such order"),
        ("raise ExceptionGroup('two failed', [KeyError(1), KeyError(2)])", "ExceptionGroup: two failed"),
        ("sys.exit('no such order')", "no such order"),
    ];
    check("python", "py", "def handle(job: dict[str, Any]) -> None:", &failures);
}

#[test]
#[ignore = "needs node"]
fn in_node() {
    let failures = [
        (
            "throw new RangeError('no such order\\nsee the manual', { cause: new Error('x') });",
            "RangeError: no such order",
        ),
        ("throw 'no such order';", "no such order"),
        ("(await import('node:fs')).readFileSync('absent');", "Error: ENOENT"),
        ("await new Promise(() => setTimeout(() => { throw new Error('late'); }));", "Error: late"),
        ("console.error(Object.assign(new Error('logged'), { code: 1 })); process.exit(1);", "Error: logged"),
    ];
    check("node", "mjs", "async function handle(job) {", &failures);
}

#[test]
#[ignore = "needs php"]
fn in_php() {
    let failures = [
        ("throw new RangeException('no such order');", "RangeException: no such order"),
        ("throw new RangeException('no such order', 0, new Exception('x'));", "RangeException: no such order"),
        ("ini_set('memory_limit', '8M'); str_repeat('x', 1 << 30);", "PHP Fatal error:  Allowed memory size"),
    ];
    check("php", "php", "function handle(array $job): void\n{", &failures);
}
