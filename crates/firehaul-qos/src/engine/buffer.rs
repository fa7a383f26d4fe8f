//! Holds every write from submission to collection, and gives each key's writes their turns.
//!
//! A key's writes form a chain, and only its head is ready, backing off or in flight. An *entry* is
//! a head and the writes merged behind it. Under `per-key` a head leaves the chain when it ends;
//! under `none` it leaves when it is sent, so the chain only keeps a key out of one batch twice.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Instant;

use slab::Slab;

use super::ready::Ready;
use crate::{OrderingMode, Outcome, Safety, Write};

pub(super) type Id = u32;
const NONE: Id = Id::MAX;

/// Keys are hashes already.
#[derive(Default)]
struct Identity(u64);

impl Hasher for Identity {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are u64");
    }

    #[inline]
    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// What only a write that has failed needs, kept out of line.
pub(super) struct History<E> {
    pub(super) attempts: u8,
    pub(super) setbacks: u32,
    pub(super) failing_since: Option<Instant>,
    /// Why an earlier attempt may have been applied.
    pub(super) doubt: Option<E>,
    /// Until when an earlier attempt may still land.
    pub(super) lands_until: Option<Instant>,
}

impl<E> Default for History<E> {
    fn default() -> Self {
        Self { attempts: 0, setbacks: 0, failing_since: None, doubt: None, lands_until: None }
    }
}

pub(super) struct Node<W, E> {
    pub(super) write: W,
    pub(super) history: Option<Box<History<E>>>,
    /// Its place in the order of submission.
    pub(super) number: u64,
    next: Id,
    /// In a head, the writes in its entry. Zero until it is first sent; it never grows after that.
    pub(super) parts: u32,
}

impl<W, E> Node<W, E> {
    pub(super) fn next(&self) -> Option<Id> {
        (self.next != NONE).then_some(self.next)
    }

    pub(super) fn doubt(&self) -> Option<&E> {
        self.history.as_ref()?.doubt.as_ref()
    }

    pub(super) fn lands_until(&self) -> Option<Instant> {
        self.history.as_ref()?.lands_until
    }
}

#[derive(Clone, Copy)]
struct Chain {
    /// The first write, while the key waits for a late attempt and so has no head.
    held: Id,
    tail: Id,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// With the write's number. Each goes to the front of the queue, so the youngest fires first.
    Retry(Reverse<u64>, Id),
    Hold {
        key: u64,
    },
}

pub(super) struct Buffer<W, E> {
    is_ordered: bool,
    is_closed: bool,
    nodes: Slab<Node<W, E>>,
    chains: HashMap<u64, Chain, BuildHasherDefault<Identity>>,
    timers: BinaryHeap<Reverse<(Instant, Timer)>>,
    ended: VecDeque<(W, Outcome<E>)>,
    pub(super) ready: Ready,
    pub(super) submitted: u64,
    /// Writes that are not [`Safety::Safe`] and have not ended.
    pub(super) risky: usize,
    pub(super) backing_off: usize,
    bytes: usize,
}

impl<W: Write, E: Clone> Buffer<W, E> {
    /// What a write costs beyond its bytes: a node, a chain in a half-empty table, and queue slots.
    const OVERHEAD: usize = size_of::<Node<W, E>>() + 48;

    pub(super) fn new(ordering: OrderingMode) -> Self {
        Self {
            is_ordered: ordering == OrderingMode::PerKey,
            is_closed: false,
            nodes: Slab::new(),
            chains: HashMap::default(),
            timers: BinaryHeap::new(),
            ended: VecDeque::new(),
            ready: Ready::default(),
            submitted: 0,
            risky: 0,
            backing_off: 0,
            bytes: 0,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.nodes.len() + self.ended.len()
    }

    pub(super) fn unended(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn node(&self, id: Id) -> &Node<W, E> {
        &self.nodes[id as usize]
    }

    pub(super) fn node_mut(&mut self, id: Id) -> &mut Node<W, E> {
        &mut self.nodes[id as usize]
    }

    /// The writes of an entry that has been sent.
    pub(super) fn entry(&self, head: Id) -> impl Iterator<Item = &Node<W, E>> {
        let (mut next, parts) = (head, self.node(head).parts);
        (0..parts).map(move |_| {
            let node = self.node(next);
            next = node.next;
            node
        })
    }

    pub(super) fn for_each_part(&mut self, head: Id, mut change: impl FnMut(&mut Node<W, E>)) {
        let mut id = head;
        for _ in 0..self.node(head).parts {
            let node = self.node_mut(id);
            change(node);
            id = node.next;
        }
    }

    #[inline]
    pub(super) fn submit(&mut self, now: Instant, write: W, history: Option<Box<History<E>>>) {
        self.bytes += write.bytes() + Self::OVERHEAD;
        self.risky += usize::from(write.safety() != Safety::Safe);
        let node = Node { write, history, number: self.submitted, next: NONE, parts: 0 };
        self.submitted += 1;
        let id = self.nodes.insert(node) as Id;
        self.join_chain(now, id);
    }

    #[inline]
    fn join_chain(&mut self, now: Instant, id: Id) {
        if self.is_closed && !self.is_ordered {
            return self.give_turn(now, id);
        }
        match self.chains.entry(self.nodes[id as usize].write.key()) {
            Entry::Vacant(vacant) => {
                vacant.insert(Chain { held: NONE, tail: id });
                self.give_turn(now, id);
            }
            Entry::Occupied(mut chain) => match std::mem::replace(&mut chain.get_mut().tail, id) {
                NONE => chain.get_mut().held = id,
                tail => self.nodes[tail as usize].next = id,
            },
        }
    }

    /// Makes a new head ready, or ends it and those behind it that must not be sent.
    #[inline]
    fn give_turn(&mut self, now: Instant, mut head: Id) {
        while head != NONE {
            let node = self.node(head);
            let outcome = match node.doubt() {
                Some(cause) if node.write.safety() == Safety::Unsafe => {
                    Outcome::InDoubt(cause.clone())
                }
                _ if self.is_closed => unsent(node),
                _ => {
                    // Retries and released writes do not queue behind younger ones: a hot key
                    // would fill the buffer meanwhile, and a checkpoint waits for the oldest.
                    let is_older = |first| node.number < self.node(first).number;
                    let is_new = node.number + 1 == self.submitted;
                    let goes_first =
                        node.parts > 0 || (!is_new && self.ready.peek().is_some_and(is_older));
                    return self.ready.push(
                        node.write.lane(),
                        head,
                        node.write.bytes(),
                        goes_first,
                    );
                }
            };
            let (key, next, lands_until) = self.remove(head, outcome);
            head = self.pass_turn(now, key, next, lands_until);
        }
    }

    #[inline]
    fn remove(&mut self, id: Id, outcome: Outcome<E>) -> (u64, Id, Option<Instant>) {
        let node = self.nodes.remove(id as usize);
        let left = (node.write.key(), node.next, node.lands_until());
        self.risky -= usize::from(node.write.safety() != Safety::Safe);
        self.ended.push_back((node.write, outcome));
        left
    }

    /// A head has left its chain. Returns the next one, unless a late attempt could overtake it.
    #[inline]
    fn pass_turn(&mut self, now: Instant, key: u64, next: Id, lands_until: Option<Instant>) -> Id {
        if let Some(until) = lands_until
            && until > now
            && self.is_ordered
            && !self.is_closed
        {
            let chain = self.chains.get_mut(&key).expect("a head has a chain");
            *chain = Chain { held: next, tail: if next == NONE { NONE } else { chain.tail } };
            self.timers.push(Reverse((until, Timer::Hold { key })));
            return NONE;
        }
        if next == NONE {
            self.chains.remove(&key);
        }
        next
    }

    pub(super) fn hold(&mut self, key: u64, until: Instant) {
        if let (true, Entry::Vacant(idle)) = (self.is_ordered, self.chains.entry(key)) {
            idle.insert(Chain { held: NONE, tail: NONE });
            self.timers.push(Reverse((until, Timer::Hold { key })));
        }
    }

    /// The entries of a batch have left the ready queue.
    pub(super) fn on_sent(&mut self, now: Instant, heads: &[Id]) {
        if self.is_ordered {
            return;
        }
        for &head in heads {
            let node = self.node_mut(head);
            let (key, next) = (node.write.key(), std::mem::replace(&mut node.next, NONE));
            let next = self.pass_turn(now, key, next, None);
            self.give_turn(now, next);
        }
    }

    /// Ends every write of an entry that has been sent.
    #[inline]
    pub(super) fn end(
        &mut self,
        now: Instant,
        head: Id,
        outcome: impl Fn(&Node<W, E>) -> Outcome<E>,
    ) {
        let (mut key, mut next, mut lands_until) = (0, head, None);
        for _ in 0..self.node(head).parts {
            let until;
            (key, next, until) = self.remove(next, outcome(self.node(next)));
            lands_until = lands_until.max(until);
        }
        if self.is_ordered {
            let next = self.pass_turn(now, key, next, lands_until);
            self.give_turn(now, next);
        }
    }

    /// Sends an entry again, as it was, at `due`.
    pub(super) fn retry(&mut self, now: Instant, head: Id, due: Instant) {
        if self.is_closed {
            return self.end(now, head, unsent);
        }
        self.backing_off += self.node(head).parts as usize;
        let timer = Timer::Retry(Reverse(self.node(head).number), head);
        self.timers.push(Reverse((due, timer)));
    }

    /// Backoffs, and keys that wait for a late attempt.
    pub(super) fn timer_count(&self) -> usize {
        self.timers.len()
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|Reverse((due, _))| *due)
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        while self.next_timer().is_some_and(|due| due <= now || self.is_closed) {
            match self.timers.pop().expect("a timer was seen").0.1 {
                Timer::Retry(_, head) => {
                    self.backing_off -= self.node(head).parts as usize;
                    if self.is_ordered {
                        self.give_turn(now, head)
                    } else {
                        self.join_chain(now, head)
                    }
                }
                Timer::Hold { key } => {
                    let held = self.chains[&key].held;
                    let next = self.pass_turn(now, key, held, None);
                    self.give_turn(now, next);
                }
            }
        }
    }

    /// Ends everything that is neither in flight nor behind a write that is.
    pub(super) fn close(&mut self, now: Instant) {
        self.is_closed = true;
        for head in self.ready.take_all() {
            self.give_turn(now, head);
        }
        self.fire_timers(now);
    }

    #[inline]
    pub(super) fn collect(&mut self) -> Option<(W, Outcome<E>)> {
        let (write, outcome) = self.ended.pop_front()?;
        self.bytes -= write.bytes() + Self::OVERHEAD;
        Some((write, outcome))
    }
}

/// The outcome of a write that the engine will not send again.
pub(super) fn unsent<W: Write, E: Clone>(node: &Node<W, E>) -> Outcome<E> {
    match node.doubt() {
        Some(cause) if node.write.safety() != Safety::Safe => Outcome::InDoubt(cause.clone()),
        _ => Outcome::Unsent,
    }
}
