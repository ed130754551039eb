//! Reading a queue in pages while ending some of its jobs.

use crate::support::*;
use ::redis::Commands;
use claimtag::core::broker::{Pages, Search};
use claimtag::core::rules::End;
use claimtag::core::store::Store;

on_brokers!(every_job_is_shown_once_to_a_reader_that_ends_none, chosen_jobs_are_ended_wherever_they_wait);

mod lists {
    use super::*;

    on_stores!([redis]:
        workers_keep_their_order_while_jobs_are_aside,
        what_a_killed_command_left_aside_is_handed_back_by_the_next,
        jobs_stay_in_sight_of_artisan_unless_they_may_be_hidden,
        a_job_that_is_put_back_elsewhere_is_found_again,
        jobs_that_workers_move_between_pages_are_not_missed,
        a_job_that_is_set_aside_during_a_search_is_found,
    );
}

fn sweep(store: &Store, may_hide: bool) -> Box<dyn Pages + '_> {
    store.broker.pages(Search { may_hide, ..Search::default() }).unwrap()
}

/// Ends the next page of jobs named `doomed…`, running `meddle` once it has read them. Returns whether more may follow.
fn end_page(store: &Store, pages: &mut dyn Pages, meddle: impl FnOnce()) -> bool {
    let Some(mut page) = pages.next().unwrap() else { return false };
    page.retain(|job| name(job).starts_with("doomed"));
    meddle();
    if !page.is_empty() {
        pages.note_ended(page.len(), !end_waiting(store, &removing(&page)).is_empty()).unwrap();
    }
    true
}

fn in_laravels_list(site: &Site) -> usize {
    site.redis().llen(key(site, "")).unwrap()
}

fn backlog(site: &Site) -> Store {
    site.with_many(&[numbered("early", 5000), numbered("doomed", 3000), numbered("late", 10)].concat())
}

fn every_job_is_shown_once_to_a_reader_that_ends_none(site: &Site) {
    let store = site.with_many(&numbered("job", 700));
    push(&store, numbered("later", 100).iter().zip(600..).map(|(name, delay)| new_job(&store, "other", name, delay)));
    assert_eq!(names(&all(&store)), [numbered("job", 700), numbered("later", 100)].concat());
}

fn chosen_jobs_are_ended_wherever_they_wait(site: &Site) {
    let mixed = (1..=6000).flat_map(|number| [format!("doomed-m{number}"), format!("mixed-{number}")]).collect();
    let store = site.with_many(&[numbered("early", 5000), numbered("doomed", 700), mixed].concat());
    push(&store, numbered("doomed-later", 20).iter().map(|name| new_job(&store, "default", name, 600)));
    let mut pages = sweep(&store, true);
    while end_page(&store, &mut *pages, || ()) {}
    assert_eq!(names(&all(&store)), [numbered("early", 5000), numbered("mixed", 6000)].concat());
    if site.kind == "redis" {
        assert_eq!(in_laravels_list(site), 11_000);
        assert_eq!(site.redis().llen::<_, usize>(key(site, ":notify")).unwrap(), 11_000);
    }
}

fn workers_keep_their_order_while_jobs_are_aside(site: &Site) {
    let store = backlog(site);
    let mut pages = sweep(&store, true);
    while in_laravels_list(site) > 5000 {
        assert!(end_page(&store, &mut *pages, || ()), "no job was set aside");
    }
    let (waiting, mut worker) = (names(&all(&store)), site.worker());
    assert_eq!((&waiting[..5000], waiting.len()), (&numbered("early", 5000)[..], 5000 + in_laravels_list(site)));
    let taken = worker.take(3);
    assert_eq!(names(&taken), numbered("early", 3));
    worker.end(&removing(&taken));
    // As after an error.
    drop(pages);
    assert_eq!((&names(&all(&store))[..], in_laravels_list(site)), (&waiting[3..], waiting.len() - 3));
}

fn what_a_killed_command_left_aside_is_handed_back_by_the_next(site: &Site) {
    let store = backlog(site);
    let mut pages = sweep(&store, true);
    while in_laravels_list(site) > 5000 {
        assert!(end_page(&store, &mut *pages, || ()), "no job was set aside");
    }
    std::mem::forget(pages);
    let waiting = names(&all(&store));
    site.ok("queue:clear --model Order:1");
    assert_eq!((in_laravels_list(site), names(&all(&store))), (waiting.len(), waiting));
}

fn jobs_stay_in_sight_of_artisan_unless_they_may_be_hidden(site: &Site) {
    let store = backlog(site);
    let mut pages = sweep(&store, false);
    while end_page(&store, &mut *pages, || assert!(in_laravels_list(site) >= 5010)) {}
    assert_eq!(in_laravels_list(site), 5010);
}

fn a_job_that_is_put_back_elsewhere_is_found_again(site: &Site) {
    let store = site.with_jobs(&["doomed", "kept"]);
    let (mut pages, mut worker) = (sweep(&store, true), site.worker());
    let retry = || {
        let end = End::Requeue { delay: 600, attempts: 1, keep_created_at: false };
        let job = worker.take(1).remove(0);
        worker.end(&[ending(&job, end)]);
    };
    assert!(end_page(&store, &mut *pages, retry));
    assert_eq!(names(&all(&store)), ["kept", "doomed"]);
    while end_page(&store, &mut *pages, || ()) {}
    assert_eq!(names(&all(&store)), ["kept"]);
}

fn jobs_that_workers_move_between_pages_are_not_missed(site: &Site) {
    let store = site.with_many(&[numbered("kept", 2000), numbered("doomed", 900)].concat());
    push(&store, numbered("doomed-later", 900).iter().map(|name| new_job(&store, "default", name, 600)));
    let (mut pages, mut redis) = (sweep(&store, true), site.redis());
    let [list, delayed] = ["", ":delayed"].map(|suffix| key(site, suffix));
    // As workers do: some jobs leave the head, and some fall due.
    let mut work = || {
        redis.ltrim::<_, ()>(&list, 40, -1).unwrap();
        let due: Vec<(String, f64)> = redis.zpopmax(&delayed, 5).unwrap();
        due.into_iter().for_each(|(payload, _)| redis.rpush(&list, payload).unwrap());
    };
    while end_page(&store, &mut *pages, || ()) {
        work();
    }
    assert_eq!(names(&all(&store)).iter().find(|name| name.starts_with("doomed")), None);
}

fn a_job_that_is_set_aside_during_a_search_is_found(site: &Site) {
    let (store, other) = (backlog(site), site.open());
    let (mut pages, mut found) = (sweep(&other, true), Vec::new());
    let note = |job| {
        while in_laravels_list(site) > 5000 {
            end_page(&other, &mut *pages, || ());
        }
        found.push(name(&job));
        Ok(true)
    };
    store.broker.each(Search { containing: Some("early"), ..Search::default() }, note).unwrap();
    assert!(found.ends_with(&numbered("early", 5000)));
}
