//! The same names for a blocking cache and an async one. A test ends each call with `.wait()`.

pub mod on_threads {
    pub use cache_std::LoadingCache as Handle;
    use cache_std::{Builder, DefaultHashBuilder, OnThreads, WithLoader};

    use crate::db::{Db, Down};

    pub type Loading =
        Builder<u64, u64, DefaultHashBuilder, WithLoader<u64, OnThreads<u64, u64, Down>>>;

    pub fn loading(builder: Builder<u64, u64>, db: &Db) -> Loading {
        builder.load_with(db.clone())
    }

    pub trait Wait: Sized {
        fn wait(self) -> Self {
            self
        }
    }

    impl<T, E> Wait for Result<T, E> {}
}

pub mod on_tasks {
    use std::pin::pin;
    use std::sync::Arc;
    use std::task::{Context, Poll, Wake};
    use std::thread;

    pub use cache_std::AsyncLoadingCache as Handle;
    use cache_std::{Builder, DefaultHashBuilder, OnTasks, WithLoader};

    use crate::db::{Db, Down};

    pub type Loading =
        Builder<u64, u64, DefaultHashBuilder, WithLoader<u64, OnTasks<u64, u64, Down>>>;

    /// Each task has a thread, so the database's hooks may block.
    pub fn loading(builder: Builder<u64, u64>, db: &Db) -> Loading {
        builder.async_load_with(|task| _ = thread::spawn(|| Wait::wait(task)), db.clone())
    }

    struct Unpark(thread::Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    pub trait Wait: Future + Sized {
        /// Unlike the `futures` crate's `block_on`, it can be nested.
        fn wait(self) -> Self::Output {
            let waker = Arc::new(Unpark(thread::current())).into();
            let (mut future, mut context) = (pin!(self), Context::from_waker(&waker));
            loop {
                match future.as_mut().poll(&mut context) {
                    Poll::Ready(output) => return output,
                    Poll::Pending => thread::park(),
                }
            }
        }
    }

    impl<F: Future> Wait for F {}
}
