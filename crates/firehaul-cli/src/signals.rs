//! Requests to stop.

/// Ctrl-C and, where there is such a thing, SIGTERM. They are caught from the moment that this is made.
pub(crate) struct Signals {
    #[cfg(unix)]
    kinds: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    pub(crate) fn new() -> Self {
        use tokio::signal::unix::{SignalKind, signal};
        let catch = |kind| signal(kind).expect("the signal can be caught");
        Self { kinds: [SignalKind::interrupt(), SignalKind::terminate()].map(catch) }
    }

    #[cfg(unix)]
    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.kinds;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    }

    #[cfg(not(unix))]
    pub(crate) fn new() -> Self {
        Self {}
    }

    #[cfg(not(unix))]
    pub(crate) async fn next(&mut self) {
        tokio::signal::ctrl_c().await.expect("Ctrl-C can be caught");
    }
}
