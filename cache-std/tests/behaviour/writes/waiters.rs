//! Many callers that wait at once are each woken once, in the order they came.

use std::pin::Pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use cache_std::{Cache, ManualClock, WriteError};
use test_support::AsyncSettings;
use test_support::origin::{Down, Origin};
use test_support::tasks::{Tasks, at_once};

type Call<'a> = Pin<Box<dyn Future<Output = Result<(), WriteError<Down>>> + 'a>>;

struct Numbered(usize, Mutex<Sender<usize>>);

impl Wake for Numbered {
    fn wake(self: Arc<Self>) {
        _ = self.1.lock().unwrap().send(self.0);
    }
}

/// Starts all calls, and then runs `tasks` whenever none is woken. Each must succeed, in order and
/// within `polls`.
fn serve(tasks: &Tasks, mut calls: Vec<Call<'_>>, polls: usize) {
    let (wake, woken) = channel();
    (0..calls.len()).for_each(|number| wake.send(number).unwrap());
    let (mut served, mut left) = (0, polls * calls.len());
    while served < calls.len() {
        let number = woken.try_recv().unwrap_or_else(|_| {
            tasks.run();
            woken.try_recv().expect("a wake-up was lost")
        });
        let waker = Waker::from(Arc::new(Numbered(number, wake.clone().into())));
        left = left.checked_sub(1).expect("too many polls");
        if let std::task::Poll::Ready(result) =
            calls[number].as_mut().poll(&mut Context::from_waker(&waker))
        {
            assert_eq!((number, result), (served, Ok(())));
            served += 1;
        }
    }
}

fn builder(db: &Arc<Origin>, tasks: &Tasks) -> AsyncSettings {
    Cache::builder()
        .max_entries(10)
        .clock(ManualClock::new())
        .async_load_with(tasks.clone(), db.clone())
}

#[test]
fn writers_at_a_full_queue() {
    for writers in [100, 1000] {
        let (db, tasks) = (Origin::empty(), Tasks::default());
        let cache = builder(&db, &tasks)
            .write_behind(db.clone(), db.on_lost())
            .write_queue(2)
            .build()
            .unwrap();
        serve(
            &tasks,
            (0..writers).map(|key| Box::pin(cache.write(key, 0)) as Call<'_>).collect(),
            2,
        );
        tasks.run();
        assert_eq!(db.rows().len() as u64, writers);
    }
}

#[test]
fn blocked_writers_of_one_key_merge() {
    let (db, tasks) = (Origin::empty(), Tasks::default());
    let cache =
        builder(&db, &tasks).write_behind(db.clone(), db.on_lost()).write_queue(1).build().unwrap();
    at_once(cache.write(0, 0)).unwrap();
    serve(&tasks, (0..1000).map(|value| Box::pin(cache.write(1, value)) as Call<'_>).collect(), 2);
    tasks.run();
    assert_eq!((db.row(1), db.calls().len()), (Some(999), 2));
}

#[test]
fn a_newcomer_does_not_take_a_blocked_writers_room_and_a_cancelled_one_passes_it_on() {
    let (db, tasks) = (Origin::empty(), Tasks::default());
    let cache =
        builder(&db, &tasks).write_behind(db.clone(), db.on_lost()).write_queue(1).build().unwrap();
    at_once(cache.write(0, 0)).unwrap();
    let [first, second] = [1, 2].map(|key| test_support::tasks::start(cache.write(key, 0)));
    tasks.run();
    let newcomer = test_support::tasks::start(cache.write(3, 0));
    drop(first);
    let newcomer = newcomer.waits();
    assert_eq!(second.finish(), Ok(()));
    tasks.run();
    assert_eq!(newcomer.finish(), Ok(()));
}

#[test]
fn writers_in_one_keys_line() {
    for writers in [100, 1000] {
        let (db, tasks) = (Origin::empty(), Tasks::default());
        let cache = builder(&db, &tasks).write_through(db.clone()).build().unwrap();
        serve(
            &tasks,
            (0..writers).map(|value| Box::pin(cache.write(1, value)) as Call<'_>).collect(),
            3,
        );
        assert_eq!(db.row(1), Some(writers - 1));
    }
}

#[test]
fn flushes() {
    for flushes in [100, 1000] {
        let (db, tasks) = (Origin::empty(), Tasks::default());
        let cache = &builder(&db, &tasks)
            .write_behind(db.clone(), db.on_lost())
            .flush_size(1)
            .build()
            .unwrap();
        let flush = |key| {
            Box::pin(async move { cache.write(key, 0).await.and(cache.flush().await) }) as Call<'_>
        };
        serve(&tasks, (0..flushes).map(flush).collect(), 2);
    }
}
