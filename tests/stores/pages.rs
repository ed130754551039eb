//! Reading a queue in pages while ending some of its jobs.

use crate::support::*;
use crate::worker::Worker;
use ::redis::Commands;
use claimtag::core::queue::{Cursor, End, Purpose, Search, Store};

on_stores!(every_job_is_shown_once_to_a_reader_that_ends_none, chosen_jobs_are_ended_wherever_they_wait);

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

fn sweep(store: &Store, may_hide: bool) -> Box<dyn Cursor + '_> {
    store.queue.cursor(Search::default(), Purpose::Ending { may_hide }).unwrap()
}

/// Ends the next page of jobs named `doomed…`, running `meddle` once it has read them. Returns whether more may follow.
fn end_page(store: &Store, cursor: &mut dyn Cursor, meddle: impl FnOnce()) -> bool {
    let mut ends = Vec::new();
    let has_more = cursor.read(&mut |job| {
        let is_doomed = name(&job).starts_with("doomed");
        ends.extend(is_doomed.then(|| ending(&job, End::Remove)));
        is_doomed
    });
    meddle();
    if !ends.is_empty() {
        cursor.note_settled(&store.queue.settle(&ends).unwrap()).unwrap();
    }
    has_more.unwrap()
}

fn in_laravels_list(site: &Site) -> usize {
    site.redis().llen(key(site, "")).unwrap()
}

fn backlog(site: &Site) -> Store {
    site.with_many(&[numbered("early", 5000), numbered("doomed", 3000), numbered("late", 10)].concat())
}

fn every_job_is_shown_once_to_a_reader_that_ends_none(site: &Site) {
    let store = site.with_many(&numbered("job", 700));
    push(&store, numbered("later", 100).iter().map(|name| new_job(&store, "other", name, 600)));
    let (mut cursor, mut shown) = (store.queue.cursor(Search::default(), Purpose::Reading).unwrap(), Vec::new());
    while cursor.read(&mut |job| !shown.push_mut(name(&job)).is_empty()).unwrap() {}
    assert_eq!((shown.len(), shown), (800, names(&all(&store))));
}

fn chosen_jobs_are_ended_wherever_they_wait(site: &Site) {
    let mixed = (1..=6000).flat_map(|number| [format!("doomed-m{number}"), format!("mixed-{number}")]).collect();
    let store = site.with_many(&[numbered("early", 5000), numbered("doomed", 700), mixed].concat());
    push(&store, numbered("doomed-later", 20).iter().map(|name| new_job(&store, "default", name, 600)));
    let mut cursor = sweep(&store, true);
    while end_page(&store, &mut *cursor, || ()) {}
    assert_eq!(names(&all(&store)), [numbered("early", 5000), numbered("mixed", 6000)].concat());
    if site.kind == "redis" {
        assert_eq!(in_laravels_list(site), 11_000);
        assert_eq!(site.redis().llen::<_, usize>(key(site, ":notify")).unwrap(), 11_000);
    }
}

fn workers_keep_their_order_while_jobs_are_aside(site: &Site) {
    let store = backlog(site);
    let mut cursor = sweep(&store, true);
    while in_laravels_list(site) > 5000 {
        assert!(end_page(&store, &mut *cursor, || ()), "no job was set aside");
    }
    let (waiting, mut worker) = (names(&all(&store)), Worker::new(&store, false));
    assert_eq!((&waiting[..5000], waiting.len()), (&numbered("early", 5000)[..], 5000 + in_laravels_list(site)));
    let taken = worker.take(3);
    assert_eq!(names(&taken), numbered("early", 3));
    worker.settle(&removing(&taken));
    // As after an error.
    drop(cursor);
    assert_eq!((&names(&all(&store))[..], in_laravels_list(site)), (&waiting[3..], waiting.len() - 3));
}

fn what_a_killed_command_left_aside_is_handed_back_by_the_next(site: &Site) {
    let store = backlog(site);
    let mut cursor = sweep(&store, true);
    while in_laravels_list(site) > 5000 {
        assert!(end_page(&store, &mut *cursor, || ()), "no job was set aside");
    }
    std::mem::forget(cursor);
    let waiting = names(&all(&store));
    site.ok("queue:clear --model Order:1");
    assert_eq!((in_laravels_list(site), names(&all(&store))), (waiting.len(), waiting));
}

fn jobs_stay_in_sight_of_artisan_unless_they_may_be_hidden(site: &Site) {
    let store = backlog(site);
    let mut cursor = sweep(&store, false);
    while end_page(&store, &mut *cursor, || assert!(in_laravels_list(site) >= 5010)) {}
    assert_eq!(in_laravels_list(site), 5010);
}

fn a_job_that_is_put_back_elsewhere_is_found_again(site: &Site) {
    let store = site.with_jobs(&["doomed", "kept"]);
    let (mut cursor, mut worker) = (sweep(&store, true), Worker::new(&store, false));
    let retry = || {
        let end = End::Requeue { delay: 600, attempts: 1, keep_created_at: false };
        let job = worker.take(1).remove(0);
        worker.settle(&[ending(&job, end)]);
    };
    assert!(end_page(&store, &mut *cursor, retry));
    assert_eq!(names(&all(&store)), ["kept", "doomed"]);
    while end_page(&store, &mut *cursor, || ()) {}
    assert_eq!(names(&all(&store)), ["kept"]);
}

fn jobs_that_workers_move_between_pages_are_not_missed(site: &Site) {
    let store = site.with_many(&[numbered("kept", 2000), numbered("doomed", 900)].concat());
    push(&store, numbered("doomed-later", 900).iter().map(|name| new_job(&store, "default", name, 600)));
    let (mut cursor, mut redis) = (sweep(&store, true), site.redis());
    let [list, delayed] = ["", ":delayed"].map(|suffix| key(site, suffix));
    // As workers do: some jobs leave the head, and some fall due.
    let mut work = || {
        redis.ltrim::<_, ()>(&list, 40, -1).unwrap();
        let due: Vec<(String, f64)> = redis.zpopmax(&delayed, 5).unwrap();
        due.into_iter().for_each(|(payload, _)| redis.rpush(&list, payload).unwrap());
    };
    while end_page(&store, &mut *cursor, || ()) {
        work();
    }
    assert_eq!(names(&all(&store)).iter().find(|name| name.starts_with("doomed")), None);
}

fn a_job_that_is_set_aside_during_a_search_is_found(site: &Site) {
    let (store, other) = (backlog(site), site.open());
    let (mut cursor, mut found) = (sweep(&other, true), Vec::new());
    let mut note = |job| {
        while in_laravels_list(site) > 5000 {
            end_page(&other, &mut *cursor, || ());
        }
        found.push(name(&job));
        Ok(true)
    };
    store.queue.each(&Search { containing: Some("early"), ..Search::default() }, &mut note).unwrap();
    assert!(found.ends_with(&numbered("early", 5000)));
}
