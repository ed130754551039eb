//! The overview, `--help`, completions and the man page.

use crate::site::Site;

fn commands(site: &Site) -> Vec<String> {
    serde_json::from_value(crate::support::pluck(&site.ok("--json").json(), "name")).unwrap()
}

#[test]
fn a_bare_claimtag_lists_commands_by_group_without_colour() {
    let ran = Site::new("sqlite").ok("").says(&["\n queue\n  queue:", "\n make\n  make:job", "-C DIR"]);
    assert!(!ran.stdout.contains('\x1b'));
}

#[test]
fn every_help_has_an_example() {
    let site = Site::new("sqlite");
    for name in commands(&site) {
        let help = site.ok(&format!("{name} --help")).stdout;
        let example = help.split_once("Example").map(|(_, example)| example);
        assert!(example.is_some_and(|example| example.contains(&format!("claimtag {name}"))), "{help}");
    }
}

#[test]
fn completions_and_the_man_page_know_every_command() {
    let site = Site::new("sqlite");
    for target in ["bash", "zsh", "fish", "man"] {
        let text = site.ok(&format!("completions {target}")).stdout;
        assert_eq!(commands(&site).iter().find(|name| !text.contains(*name)), None, "{target}");
    }
}

#[test]
fn bash_completes_commands_flags_and_jobs() {
    let site = Site::tour_shop();
    site.write("complete.bash", site.ok("completions bash").stdout);
    for (line, offered) in [("queue:wo", "work"), ("dispatch Ship", "ShipOrder"), ("queue:work --dra", "--drain")] {
        let typed = format!("COMP_LINE=\"claimtag {line}\"; COMP_POINT=${{#COMP_LINE}}; COMP_WORDBREAKS=:");
        let script = format!("bash -c '. ./complete.bash; {typed}; _claimtag_with_jobs claimtag; echo $COMPREPLY'");
        assert_eq!(site.shell(&script).stdout.trim(), offered, "{line}");
    }
}
