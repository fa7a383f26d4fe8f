//! Fills a request from the ready entries.

use std::time::Instant;

use super::buffer::{Buffer, Id, Node};
use crate::{OrderingMode, Qos, Write};

/// The most that one row's merged entry holds, so that it stays a small transaction.
const MERGED: Load = Load { writes: 1000, bytes: 1 << 20, operations: 10_000 };

#[derive(Clone, Copy, Default)]
struct Load {
    writes: usize,
    bytes: usize,
    operations: usize,
}

impl Load {
    #[inline]
    fn of(write: &impl Write) -> Self {
        Self { writes: 1, bytes: write.bytes(), operations: write.operations() }
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self {
            writes: self.writes + other.writes,
            bytes: self.bytes + other.bytes,
            operations: self.operations + other.operations,
        }
    }

    #[inline]
    fn fits(self, room: Self) -> bool {
        self.writes <= room.writes && self.bytes <= room.bytes && self.operations <= room.operations
    }
}

impl<W: Write, E: Clone> Buffer<W, E> {
    /// Moves ready entries of one lane into `heads`: at least one, however large. Returns how many
    /// writes they hold, and how many of those have been sent before.
    pub(super) fn fill(
        &mut self,
        now: Instant,
        qos: &Qos,
        entries: usize,
        writes: usize,
        heads: &mut Vec<Id>,
    ) -> (usize, usize) {
        let room =
            Load { writes, bytes: qos.batch_max_bytes(), operations: qos.batch_operations_limit };
        let merges = qos.ordering() == OrderingMode::PerKey;
        let (mut load, mut resent) = (Load::default(), 0);
        while heads.len() < entries
            && let Some(head) = self.ready.peek()
        {
            let node = self.node(head);
            let (first, was_sent) = (Load::of(&node.write), node.parts > 0);
            let entry = if was_sent {
                self.entry(head).fold(Load::default(), |sum, part| sum.plus(Load::of(&part.write)))
            } else if merges && node.next().is_some() {
                self.merge(now, node, |entry| entry.fits(MERGED) && load.plus(entry).fits(room))
            } else {
                first
            };
            if !heads.is_empty() && !load.plus(entry).fits(room) {
                break;
            }
            self.ready.pop(first.bytes);
            self.node_mut(head).parts = entry.writes as u32;
            heads.push(head);
            load = load.plus(entry);
            resent += if was_sent { entry.writes } else { 0 };
        }
        self.ready.next_lane();
        self.on_sent(now, heads);
        (load.writes, resent)
    }

    /// The longest run from `head` that may travel as one entry.
    fn merge(&self, now: Instant, head: &Node<W, E>, fits: impl Fn(Load) -> bool) -> Load {
        let (mut last, mut entry) = (head, Load::of(&head.write));
        while let Some(next) = last.next().map(|id| self.node(id)) {
            let longer = entry.plus(Load::of(&next.write));
            let joins = last.lands_until().is_none_or(|until| until <= now)
                && last.write.lane() == next.write.lane()
                && last.write.safety() == next.write.safety()
                && (next.doubt().is_none() || next.write.safety() == crate::Safety::Safe)
                && fits(longer)
                && last.write.merges_with(&next.write);
            if !joins {
                break;
            }
            (last, entry) = (next, longer);
        }
        entry
    }
}
