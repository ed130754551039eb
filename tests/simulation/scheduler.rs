//! Simulated time and threads. A thread is a coroutine, so real code that blocks can be suspended at any store call.

use claimtag::core::payload::Name;
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

pub type Millis = u64;

const STACK_BYTES: usize = 512 << 10;

thread_local! {
    /// To map new ones would take most of a run's time.
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = RefCell::default();
}

#[derive(Default)]
pub struct Process {
    pub name: Name,
    /// Its threads still run, but every wait and store call fails at once, so they return having changed nothing.
    pub is_dead: Cell<bool>,
    pub frozen_until: Cell<Millis>,
    pub cut_off_until: Cell<Millis>,
    pub signals: Cell<u32>,
    /// It was frozen, or a store call of its own failed or was slow.
    pub has_had_trouble: Cell<bool>,
    pub was_reaped: Cell<bool>,
}

/// Lets one thread end another's wait.
#[derive(Default)]
pub struct Bell(Cell<bool>);

struct Thread {
    process: Rc<Process>,
    wake_at: Millis,
    bell: Option<Rc<Bell>>,
    body: Option<Coroutine<(), (), ()>>,
}

#[derive(Default)]
pub struct Scheduler {
    now: Cell<Millis>,
    threads: RefCell<Vec<Thread>>,
    /// The index of the running thread.
    current: Cell<usize>,
    yielder: Rc<Cell<*const Yielder<(), ()>>>,
}

impl Process {
    pub fn new(name: impl Into<Name>) -> Rc<Self> {
        Rc::new(Self { name: name.into(), ..Self::default() })
    }
}

impl Bell {
    pub fn ring(&self) {
        self.0.set(true);
    }
}

impl Thread {
    fn due_at(&self) -> Millis {
        match &self.bell {
            _ if self.process.is_dead.get() => 0,
            Some(bell) if bell.0.get() => self.process.frozen_until.get(),
            _ => self.wake_at.max(self.process.frozen_until.get()),
        }
    }
}

impl Scheduler {
    pub fn now(&self) -> Millis {
        self.now.get()
    }

    pub fn monotonic(&self) -> Duration {
        Duration::from_millis(self.now())
    }

    /// Whether the running thread is the last.
    pub fn is_alone(&self) -> bool {
        self.threads.borrow().len() == 1
    }

    pub fn spawn(&self, process: &Rc<Process>, work: impl FnOnce() + 'static) {
        let stack = SPARE_STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| DefaultStack::new(STACK_BYTES).unwrap());
        let current = self.yielder.clone();
        let body = Coroutine::with_stack(stack, move |yielder, ()| {
            current.set(yielder);
            work();
        });
        let thread = Thread { process: process.clone(), wake_at: self.now(), bell: None, body: Some(body) };
        self.threads.borrow_mut().push(thread);
    }

    /// Runs the thread that is due first until it waits. Returns whether there was one.
    pub fn step(&self, set_clocks: impl FnOnce(Millis)) -> bool {
        let mut threads = self.threads.borrow_mut();
        let Some((due_at, index)) = threads.iter().map(Thread::due_at).zip(0..).min() else { return false };
        let mut body = threads[index].body.take().expect("no thread is running");
        drop(threads);
        self.now.set(self.now().max(due_at));
        self.current.set(index);
        set_clocks(self.now());
        match body.resume(()) {
            CoroutineResult::Yield(()) => self.threads.borrow_mut()[index].body = Some(body),
            CoroutineResult::Return(()) => {
                self.threads.borrow_mut().remove(index);
                SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(body.into_stack()));
            }
        }
        true
    }

    /// Returns whether the process is still alive.
    pub fn sleep(&self, length: Millis) -> bool {
        self.suspend(self.now() + length, None)
    }

    /// The same until that time, or until the bell has rung.
    pub fn wait(&self, bell: &Rc<Bell>, until: Millis) -> bool {
        let is_alive = self.suspend(until, Some(bell.clone()));
        bell.0.set(false);
        is_alive
    }

    fn suspend(&self, until: Millis, bell: Option<Rc<Bell>>) -> bool {
        let mut threads = self.threads.borrow_mut();
        let thread = &mut threads[self.current.get()];
        (thread.wake_at, thread.bell) = (until, bell);
        drop(threads);
        let yielder = self.yielder.get();
        // SAFETY: each thread sets this as it starts or resumes, so it points into the stack that we are running on.
        unsafe { &*yielder }.suspend(());
        self.yielder.set(yielder);
        !self.threads.borrow()[self.current.get()].process.is_dead.get()
    }
}
