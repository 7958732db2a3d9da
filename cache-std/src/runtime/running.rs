//! Knows which loads the code on this thread runs under.
//!
//! A *call* is some code that loads cannot end without: a loader, or the storing of its answer. Each
//! thread has a stack of them. A call of one load is only a frame on that stack, until something must
//! refer to it: a call within it, another task or a wait. Then it becomes a shared [`Node`], which
//! points to the call around it. A node enters the [wait graph](super::wait_graph), with those around
//! it, only when it must wait for somebody else's load or for a permit, and leaves as it is dropped.
//!
//! | To | Use |
//! | --- | --- |
//! | Run code, or a future, under loads | [`Running::with`], or [`inside`] |
//! | Go on with the same call on another thread | [`running`], then [`Caller::enter`] |
//! | Give loads to a task, and wait for them | [`HandOff`], then [`Caller::inside`] |
//! | Wait for somebody else's load | [`wait_on`] |

use std::cell::RefCell;
use std::collections::HashSet;
use std::iter::successors;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, forget, take};
use std::sync::Arc;
use std::task::{Context, Poll};

use cache_core::internal::LoadId;
use smallvec::SmallVec;

use super::callbacks;
use super::wait_graph::{self, Alarm, Graph, LimitId, PermitId, Unseeded, Vertex};
use crate::sync::{Mutex, MutexGuard, poll_with, thread_local, unpoisoned};

/// How many calls outwards a load looks for a permit to borrow, before it asks the graph.
const NEARBY: usize = 16;

type Stack = SmallVec<[Frame; 4]>;

thread_local! {
    /// Has no destructor, so that it still works in those of others. It is freed as it empties.
    static STACK: RefCell<ManuallyDrop<Stack>> = const { RefCell::new(ManuallyDrop::new(Stack::new_const())) };
}

#[inline]
fn stack<R: Default>(act: impl FnOnce(&mut Stack) -> R) -> R {
    STACK.try_with(|stack| act(&mut stack.borrow_mut())).unwrap_or_default()
}

enum Frame {
    Inline { load: Option<LoadId>, permit: Option<PermitId> },
    Shared(Arc<Node>),
}

impl Default for Frame {
    fn default() -> Self {
        Self::Inline { load: None, permit: None }
    }
}

impl Frame {
    fn node(&self) -> Option<&Arc<Node>> {
        if let Self::Shared(node) = self { Some(node) } else { None }
    }
}

struct Node(Mutex<Call>);

#[derive(Default)]
struct Call {
    loads: HashSet<LoadId, Unseeded>,
    permit: Option<PermitId>,
    /// The call that waits for this one.
    parent: Option<Arc<Node>>,
    awaited: Awaited,
    vertex: Option<Vertex>,
}

/// For how long a call's parent waits for it.
#[derive(Default, PartialEq)]
enum Awaited {
    #[default]
    ToItsEnd,
    /// It is a task, which may go on to run a listener.
    UntilItsLoadsEnd,
}

impl Node {
    fn new(call: Call) -> Arc<Self> {
        Arc::new(Self(Mutex::new(call)))
    }

    fn lock(&self) -> MutexGuard<'_, Call> {
        unpoisoned(self.0.lock())
    }

    /// Unlocks a call that has changed, and repeats the change in the graph if it is there.
    fn publish(call: MutexGuard<'_, Call>, change: impl FnOnce(&mut Graph, Vertex)) {
        let vertex = call.vertex;
        drop(call);
        if let Some(vertex) = vertex {
            wait_graph::change(|graph| change(graph, vertex));
        }
    }

    /// Takes `load` off this call, and says whether it was there.
    fn end_load(&self, load: LoadId) -> bool {
        let mut call = self.lock();
        if !call.loads.remove(&load) {
            return false;
        }
        let done = call.loads.is_empty() && call.awaited == Awaited::UntilItsLoadsEnd;
        Self::publish(call, |graph, vertex| graph.end_load(vertex, load));
        if done {
            self.detach();
        }
        true
    }

    fn detach(&self) {
        let mut call = self.lock();
        let _parent = call.parent.take();
        Self::publish(call, Graph::detach);
    }
}

impl Drop for Node {
    /// Takes the call out of the graph, and any around it that it alone kept. It loops, since
    /// tasks nest deeper than a stack does.
    fn drop(&mut self) {
        let mut next = Some(take(&mut *self.lock()));
        while let Some(Call { loads, parent, vertex, .. }) = next {
            if let Some(vertex) = vertex {
                wait_graph::change(|graph| {
                    loads.into_iter().for_each(|load| graph.end_load(vertex, load));
                    graph.set_permit(vertex, None);
                    graph.detach(vertex);
                });
            }
            next = parent.and_then(Arc::into_inner).map(|parent| take(&mut *parent.lock()));
        }
    }
}

/// A call that this thread is in until it is dropped, so it must not be held across an `await`.
pub(crate) struct Running(PhantomData<*const ()>);

impl Running {
    #[inline]
    pub(crate) fn with<'a>(loads: impl IntoIterator<Item = &'a LoadId>) -> Self {
        let mut loads = loads.into_iter().copied();
        let mut running = Self::push(Frame::Inline { load: loads.next(), permit: None });
        loads.for_each(|load| running.add(load));
        running
    }

    /// Adds a load to this call, which must be the innermost.
    pub(crate) fn add(&mut self, new: LoadId) {
        let inline = stack(|stack| match stack.last_mut() {
            Some(Frame::Inline { load: load @ None, .. }) => load.replace(new).is_none(),
            _ => false,
        });
        if !inline && let Caller(Some(node)) = running() {
            let mut call = node.lock();
            if call.loads.insert(new) {
                Node::publish(call, |graph, vertex| graph.begin_load(vertex, new));
            }
        }
    }

    #[inline]
    fn push(frame: Frame) -> Self {
        stack(|stack| stack.push(frame));
        Self(PhantomData)
    }

    #[cold]
    fn pop_and_drop() {
        Self::pop();
    }

    #[inline]
    fn pop() -> Frame {
        stack(|stack| {
            let frame = stack.pop();
            if stack.spilled() && stack.is_empty() {
                stack.shrink_to_fit();
            }
            frame.unwrap_or_default()
        })
    }
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        // Most calls leave nothing to drop or free.
        let is_plain =
            |stack: &Stack| !stack.spilled() && matches!(stack.last(), Some(Frame::Inline { .. }));
        if stack(|stack| is_plain(stack).then(|| forget(stack.pop()))).is_none() {
            Self::pop_and_drop();
        }
    }
}

/// A call that is entered many times, as a future's is. Only the first costs more for a batch.
pub(crate) struct Scope<'a> {
    loads: &'a [LoadId],
    frame: Option<Frame>,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(loads: &'a [LoadId]) -> Self {
        Self { loads, frame: None }
    }

    fn around<F: Future>(mut self, future: F) -> impl Future<Output = F::Output> {
        poll_with(future, move |future, context| self.run(|| future.poll(context)))
    }

    #[inline]
    pub(crate) fn run<R>(&mut self, act: impl FnOnce() -> R) -> R {
        let running = self.frame.take().map_or_else(|| Running::with(self.loads), Running::push);
        let result = act();
        forget(running);
        self.frame = Some(Running::pop());
        result
    }
}

/// Runs `future` as one call, under `loads`.
pub(crate) fn inside<F: Future>(loads: &[LoadId], future: F) -> impl Future<Output = F::Output> {
    Scope::new(loads).around(future)
}

/// Whether this thread's calls, or those that wait for them, run under `id`.
pub(crate) fn is_inside(id: LoadId) -> bool {
    let mut innermost_shared = None;
    let inline = stack(|stack| {
        innermost_shared = stack.iter().rev().find_map(Frame::node).cloned();
        stack.iter().any(|frame| matches!(frame, Frame::Inline { load, .. } if *load == Some(id)))
    });
    let mut outwards = successors(innermost_shared, |node| node.lock().parent.clone());
    inline || outwards.any(|node| node.lock().loads.contains(&id))
}

/// Takes a load off this thread's calls as it ends, or waits in the listener could be taken for its own.
#[inline]
pub(crate) fn end_load(ended: LoadId) {
    stack(|stack| {
        // No user code runs here: the graph wakes nobody for an edge that goes.
        stack.iter_mut().rev().all(|frame| match frame {
            Frame::Inline { load, .. } => load.take_if(|load| *load == ended).is_some(),
            Frame::Shared(node) => node.end_load(ended),
        })
    });
}

/// Records that the innermost call holds `held`.
pub(crate) fn record_permit(held: PermitId) {
    let node = stack(|stack| match stack.last_mut()? {
        Frame::Inline { permit, .. } => permit.replace(held).and(None),
        Frame::Shared(node) => Some(Arc::clone(node)),
    });
    if let Some(node) = node {
        let mut call = node.lock();
        call.permit = Some(held);
        Node::publish(call, |graph, vertex| graph.set_permit(vertex, Some(held)));
    }
}

/// The permit of `limit` that the nearest call around the innermost took, if one is nearby.
pub(crate) fn nearest_permit(limit: LimitId) -> Option<PermitId> {
    let plain = |frame: &Frame| matches!(frame, Frame::Inline { permit: None, .. });
    if stack(|stack| stack.iter().rev().take(NEARBY).all(plain)) {
        return None;
    }
    let mut outwards = successors(running().0, |node| node.lock().parent.clone()).take(NEARBY);
    outwards.next();
    outwards.find_map(|node| node.lock().permit.filter(|permit| permit.limit == limit))
}

/// A handle on a call, or on none, for other threads and tasks.
#[derive(Clone, Default)]
pub(crate) struct Caller(Option<Arc<Node>>);

/// This thread's innermost call.
pub(crate) fn running() -> Caller {
    stack(|stack| {
        let shared = stack.iter().rposition(|frame| frame.node().is_some());
        let mut parent = shared.and_then(|index| stack[index].node().cloned());
        for frame in &mut stack[shared.map_or(0, |index| index + 1)..] {
            if let Frame::Inline { load, permit } = *frame {
                let loads = HashSet::from_iter(load);
                let node = Node::new(Call { loads, permit, parent, ..Call::default() });
                (*frame, parent) = (Frame::Shared(Arc::clone(&node)), Some(node));
            }
        }
        Caller(parent)
    })
}

/// The innermost call, for a wait. A thread that is in a callback may owe notices, and whoever waits for
/// those then waits for this call too.
pub(crate) fn waiter() -> Caller {
    let Caller(parent) = running();
    if !callbacks::is_inside() {
        return Caller(parent);
    }
    let loads = HashSet::from_iter([LoadId::of_thread(callbacks::thread())]);
    Caller(Some(Node::new(Call { loads, parent, ..Call::default() })))
}

impl Caller {
    /// Goes on with the call on this thread.
    pub(crate) fn enter(self) -> Running {
        Running::push(self.0.map(Frame::Shared).unwrap_or_default())
    }

    /// [`inside`] for a task. This caller waits for it until `loads` have ended.
    pub(crate) fn inside<F: Future>(
        self,
        loads: &[LoadId],
        future: F,
    ) -> impl Future<Output = F::Output> {
        let frame = self.0.map(|parent| {
            Frame::Shared(Node::new(Call {
                loads: loads.iter().copied().collect(),
                parent: Some(parent),
                awaited: Awaited::UntilItsLoadsEnd,
                ..Call::default()
            }))
        });
        Scope { loads, frame }.around(future)
    }

    /// The call's vertex, which it keeps while this handle lives. Those around it get theirs first.
    pub(crate) fn vertex(&self, graph: &mut Graph) -> Option<Vertex> {
        let (mut new, mut next, mut outer) = (Vec::new(), self.0.clone(), None);
        while let Some(node) = next.take() {
            let call = node.lock();
            outer = call.vertex;
            next = call.parent.clone().filter(|_| outer.is_none());
            drop(call);
            new.push(node);
        }
        for node in new.iter().rev() {
            let mut call = node.lock();
            if call.vertex.is_none() {
                let vertex = graph.add_child(outer.filter(|_| call.parent.is_some()));
                // A load of its parent's reaches it through the parent, and past any permit there.
                let parent = call.parent.as_deref().map(Node::lock);
                let is_own =
                    |load: &&LoadId| !parent.as_ref().is_some_and(|it| it.loads.contains(load));
                call.loads.iter().filter(is_own).for_each(|&load| graph.begin_load(vertex, load));
                drop(parent);
                graph.set_permit(vertex, call.permit);
                call.vertex = Some(vertex);
            }
            outer = call.vertex;
        }
        // One that was detached meanwhile may have no other owner, and its drop locks the graph.
        graph.drop_later(new);
        outer
    }
}

/// While it lives, the call that made it waits for the tasks that run [inside](Caller::inside) its
/// [caller](Self::caller). Their loads are then awaited directly, with no [`wait_on`] and no shared lock.
pub(crate) struct HandOff(Caller);

impl HandOff {
    pub(crate) fn new() -> Self {
        let link = |parent| Node::new(Call { parent: Some(parent), ..Call::default() });
        Self(Caller(waiter().0.map(link)))
    }

    pub(crate) fn caller(&self) -> Caller {
        self.0.clone()
    }
}

impl Drop for HandOff {
    fn drop(&mut self) {
        if let Caller(Some(node)) = &self.0 {
            node.detach();
        }
    }
}

/// Awaits `end`, which comes from whatever runs under `id`. `None` if that is waiting for the caller, or
/// if it is the listener and comes to do so.
pub(crate) async fn wait_on<T>(id: LoadId, end: impl Future<Output = T>) -> Option<T> {
    let caller = waiter();
    let mut waiting = scopeguard::guard(None, |call| {
        if let Some(call) = call {
            wait_graph::change(|graph| graph.end_wait(call, id));
        }
    });
    // Nobody can be waiting for code that is outside all calls.
    if caller.0.is_some() {
        if id.is_notice() {
            return Box::pin(wait_on_listener(caller, id, end)).await;
        }
        wait_graph::change(|graph| {
            *waiting = caller.vertex(graph).filter(|&call| graph.begin_wait(call, id));
        });
        (*waiting)?;
    }
    Some(end.await)
}

/// A wait for the listener, which is in the graph only from a poll until its [`Alarm`] rings.
async fn wait_on_listener<T>(
    caller: Caller,
    id: LoadId,
    end: impl Future<Output = T>,
) -> Option<T> {
    let leave = |(serial, alarm): (Vertex, Arc<Alarm>)| {
        wait_graph::change(|graph| graph.end_notice_wait(serial));
        alarm
    };
    let mut waiting = scopeguard::guard(None, |wait: Option<_>| drop(wait.map(leave)));
    poll_with(end, |end, context| {
        let is_released = waiting.take().map(leave).is_some_and(|alarm| alarm.is_released());
        let alarm = Alarm::new(context.waker().clone());
        let poll = end.poll(&mut Context::from_waker(&Arc::clone(&alarm).into()));
        if poll.is_pending() && !is_released {
            let begin = |graph: &mut Graph| {
                caller.vertex(graph).and_then(|call| graph.begin_notice_wait(call, id, &alarm))
            };
            *waiting = wait_graph::change(begin).map(|serial| (serial, alarm));
        }
        match poll {
            Poll::Pending if waiting.is_none() => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}
