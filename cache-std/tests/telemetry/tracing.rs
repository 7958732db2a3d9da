//! What a `tracing` subscriber would print.

use std::io::{self, Write};
use std::sync::{Mutex, Once};

use cache_std::{Builder, Cache};
use futures_executor::block_on;
use test_support::{eventually, explode};

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct ToLog;

impl Write for ToLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn named(name: &str) -> Builder<String, String> {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        let format = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false);
        format.with_max_level(tracing::Level::TRACE).with_writer(|| ToLog).init();
    });
    Cache::builder().max_entries(10).name(name)
}

/// The lines about `cache`, with its name cut out.
fn lines(cache: &str) -> Vec<String> {
    let (log, field) = (LOG.lock().unwrap().clone(), format!("cache={cache:?}"));
    let log = String::from_utf8(log).unwrap();
    let own = log.lines().filter(|line| line.contains(&field));
    own.map(|line| line.trim().replace(&field, "_")).collect()
}

#[test]
fn loads_have_spans_that_hold_no_key_value_or_error_and_hits_are_silent() {
    let cache = named("loads").build().unwrap();
    for _ in 0..2 {
        cache.get_or_insert_with("secret", || {
            tracing::info!("querying");
            "secret".to_owned()
        });
    }
    cache.get_or_load_many(["a", "b"], |_| Err::<Vec<_>, _>("secret")).unwrap_err();
    let expected = [
        "INFO load{_ keys=1}: querying",
        "DEBUG load{_ keys=1}: loaded _",
        "DEBUG load{_ keys=2}: the load failed _",
    ];
    assert_eq!(lines("loads"), expected);
}

#[test]
fn an_async_load_is_in_its_span_only_while_it_is_polled() {
    let (cache, (sender, receiver)) =
        (named("async").build().unwrap(), tokio::sync::oneshot::channel());
    let load = cache.get_or_load_async("key", async || {
        let value = receiver.await;
        tracing::info!("resumed");
        value
    });
    let bystander = async {
        tracing::info!("unrelated");
        sender.send(String::new())
    };
    assert_eq!(block_on(async { tokio::join!(load, bystander) }), (Ok(String::new()), Ok(())));
    assert_eq!(lines("async"), ["INFO load{_ keys=1}: resumed", "DEBUG load{_ keys=1}: loaded _"]);
}

#[test]
fn a_failed_refresh_is_a_warning() {
    let cache = named("refresh").loader(|_| Err("secret")).build().unwrap();
    assert!(cache.refresh("key"));
    eventually(|| !lines("refresh").is_empty());
    assert_eq!(lines("refresh"), ["WARN refresh{_}: the refresh failed _"]);
}

#[test]
fn a_callback_that_panics_is_an_error_that_names_it() {
    let builder = named("panics").on_removal(|_, _, _| explode());
    let cache = builder.loader(|_| -> Result<_, ()> { explode() }).build().unwrap();
    cache.load("key").unwrap_err();
    cache.insert("key".to_owned(), String::new());
    cache.invalidate("key");
    let expected = [
        r#"ERROR load{_ keys=1}: a callback panicked _ callback="loader""#,
        r#"ERROR a callback panicked _ callback="listener""#,
    ];
    assert_eq!(lines("panics"), expected);
}

#[test]
fn a_loader_is_in_its_callers_span_on_any_thread_or_task() {
    let querying = |cache: &'static str| {
        tracing::info!(cache, "querying");
        Ok::<_, ()>(Some(String::new()))
    };
    let threads = named("threads").loader(move |_| querying("threads"));
    let threads = threads.wait_timeout(std::time::Duration::MAX).build().unwrap();
    let spawner = |task| _ = std::thread::spawn(|| block_on(task));
    let tasks = named("tasks").async_loader(spawner, move |_| async move { querying("tasks") });
    let tasks = tasks.build().unwrap();
    tracing::info_span!("request").in_scope(|| {
        threads.load("key").unwrap();
        block_on(tasks.load("key")).unwrap();
        assert!(threads.refresh("other") && tasks.refresh("other"));
        let keys = (0..8).map(|key| key.to_string());
        threads.warm_up(keys, cache_std::WarmUp::new().batch_size(1)).unwrap();
    });
    for (cache, loads) in [("threads", 10), ("tasks", 2)] {
        let queries =
            || Vec::from_iter(lines(cache).into_iter().filter(|it| it.contains("querying")));
        eventually(|| queries().len() == loads);
        assert!(queries().iter().all(|line| line.starts_with("INFO request:")), "{:?}", queries());
    }
}
