//! Ends a filter that is stopped, that passes a limit, or that makes a comparison with no right answer.
//!
//! jaq evaluates by recursion and has no way to be interrupted. But it calls into this crate for each term that it
//! evaluates and for each value that it makes, and both call [`check`]. Most of those calls cannot return an error,
//! so [`abort`] unwinds to [`catch`] instead. A filter's own `try` cannot catch that.
//!
//! A filter runs on a stack of its own, so its limits do not depend on the thread that calls it.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use corosensei::stack::DefaultStack;
use scoped_tls::scoped_thread_local;
use tokio_util::sync::CancellationToken;

use crate::record::Invalid;

/// The most levels in a value, in a path, and in a filter's text.
pub(super) const MAX_DEPTH: usize = 1_000;

/// The stack that a filter's calls may use.
const STACK_LIMIT: usize = 8 << 20;

/// What lies past the limit is for recursion that makes no checks, such as dropping a value or a chain of calls.
/// Pages that are never reached take no memory.
const STACK_SIZE: usize = 4 * STACK_LIMIT;

/// Reading the token takes a lock that all workers share.
const CHECKS_PER_POLL: usize = 1_024;

struct Progress {
    stack_start: usize,
    checks: Cell<usize>,
}

scoped_thread_local!(static PROGRESS: Progress);
scoped_thread_local!(static STOP: CancellationToken);

thread_local! {
    /// Mapping a stack costs more than most filters do, so each thread keeps one.
    static SPARE_STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// Runs `work` on the filters' stack. Only inside it may [`check`] be called.
pub(super) fn watch(
    stop: &CancellationToken,
    work: impl FnOnce() -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let mut stack = match SPARE_STACK.take() {
        Some(stack) => stack,
        None => DefaultStack::new(STACK_SIZE)
            .map_err(|cause| Invalid::new(format!("no memory for the filter's stack: {cause}")))?,
    };
    let result = corosensei::on_stack(&mut stack, || {
        let progress = Progress { stack_start: stack_position(), checks: Cell::new(0) };
        PROGRESS.set(&progress, || STOP.set(stop, work))
    });
    SPARE_STACK.set(Some(stack));
    result
}

/// Runs `work` on a new stack with `extra` bytes more than a filter has.
pub(super) fn on_larger_stack<T>(extra: usize, work: impl FnOnce() -> T) -> io::Result<T> {
    Ok(corosensei::on_stack(DefaultStack::new(STACK_SIZE + extra)?, work))
}

/// Aborts if the filter is to stop or has used up its stack.
#[inline]
pub(super) fn check() {
    PROGRESS.with(|progress| {
        if progress.stack_start.abs_diff(stack_position()) > STACK_LIMIT {
            abort(format_args!(
                "its calls are nested too deep for {} MiB of stack; check that its recursion ends",
                STACK_LIMIT >> 20
            ));
        }
        progress.checks.update(|checks| checks + 1);
        if progress.checks.get() % CHECKS_PER_POLL == 0 && STOP.with(|stop| stop.is_cancelled()) {
            abort("it was stopped");
        }
    });
}

#[inline]
fn stack_position() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}

/// Fails the record. Unlike a panic, it prints nothing.
#[cold]
pub(super) fn abort(cause: impl Display) -> ! {
    resume_unwind(Box::new(Invalid::new(format!("the filter failed: {cause}"))))
}

/// Aborts because `what`, such as "a value", is past [`MAX_DEPTH`].
#[cold]
pub(super) fn too_deep(what: &str) -> ! {
    abort(format_args!("{what} is nested more than {MAX_DEPTH} levels deep"))
}

/// Turns an [`abort`] into an error. A panic in jaq also costs only this record.
pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Invalid> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| match payload.downcast::<Invalid>() {
        Ok(invalid) => *invalid,
        Err(_) => Invalid::new("the filter failed: the jq engine panicked"),
    })
}

/// A writer that makes a [`check`] at each write. A value that holds the same parts many times over is small in
/// memory and can take any time to print.
pub(super) struct Checked<W>(pub(super) W);

impl<W: fmt::Write> fmt::Write for Checked<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        check();
        self.0.write_str(text)
    }
}

impl<W: io::Write> io::Write for Checked<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
